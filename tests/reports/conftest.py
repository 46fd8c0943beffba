import json
import os
from pathlib import Path

import jsonschema
import pytest


@pytest.fixture(scope="session")
def sarif_schema():
    beside = Path(__file__).parents[3] / "shared/data/sarif-schema-2.1.0.json"
    path = Path(os.environ.get("CELLBLOCK_SARIF_SCHEMA") or beside)
    if not path.is_file():
        pytest.skip("OASIS's SARIF schema is not shipped; name a copy in CELLBLOCK_SARIF_SCHEMA")
    schema = json.loads(path.read_bytes())
    return jsonschema.Draft4Validator(schema, format_checker=jsonschema.FormatChecker())
