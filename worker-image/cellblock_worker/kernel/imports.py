"""Late imports, for what most sessions never need."""

import importlib
import sys
from typing import Any

_INSTALLED = tuple(sys.path)


def import_installed(name: str) -> Any:
    """From the image, whatever cells have since put on `sys.path`."""
    path, sys.path = sys.path, list(_INSTALLED)
    try:
        return importlib.import_module(name)
    finally:
        sys.path = path
