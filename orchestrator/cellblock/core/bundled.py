"""Folders that ship beside the code: inside the wheel, or at the top of a checkout."""

from pathlib import Path

PACKAGE = Path(__file__).parent.parent


def bundled(name: str) -> Path:
    installed = PACKAGE / "bundled" / name
    return installed if installed.is_dir() else PACKAGE.parent.parent / name
