import sys

import pytest

from cellblock.core.abort import Abort
from cellblock.core.errors import RequestFailed, UsageError
from cellblock.core.policy import Grants

PLUGIN = '''
from __future__ import annotations
import datetime, os, threading
from typing import Literal

release = threading.Event()

def due(day: datetime.date, unit: Literal["days", "weeks"] = "days"):
    """When a ticket is due."""
    return {"due": day + datetime.timedelta(**{unit: 1})}

async def shout(text: str) -> str:
    return text.upper()

def careless():
    raise ValueError("refused " + os.environ["TRACKER_TOKEN"])

def stuck():
    release.wait()

async def leave():
    raise SystemExit(3)

def huge():
    return "x" * 2**25

def positional(a, /): ...
'''
ENTRIES = ["due", "shout", "careless", "stuck", "leave", "huge", "positional", "absent"]


@pytest.fixture(autouse=True)
def plugin(tmp_path, monkeypatch):
    """A package laid out as pip installs one."""
    info = tmp_path / "site" / "tracker-1.0.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Name: tracker\nVersion: 1.0\n")
    lines = [f"{name} = tracker:{name}" for name in ENTRIES]
    lines += ["import = tracker:shout", "2-loud = tracker:shout", "fetch = tracker:shout"]
    (info / "entry_points.txt").write_text("\n".join(["[cellblock.tools]", *lines]))
    (info.parent / "tracker.py").write_text(PLUGIN)
    monkeypatch.syspath_prepend(info.parent)
    yield
    if module := sys.modules.pop("tracker", None):
        module.release.set()


def call(tools, name, **arguments):
    return tools.call(name, arguments, Grants(tools=(name,)), Abort())


def test_the_signature_and_docstring_become_the_schema(tools):
    (spec,) = tools.describe(Grants(tools=("due",)))
    assert spec.description == "When a ticket is due."
    assert spec.parameters["required"] == ["day"]
    assert spec.parameters["properties"]["unit"]["enum"] == ["days", "weeks"]


def test_sync_and_async_functions_get_typed_arguments_and_give_json(tools):
    assert call(tools, "due", day="2030-01-31", unit="weeks") == {"due": "2030-02-07"}
    assert call(tools, "shout", text="é") == "É"
    with pytest.raises(RequestFailed, match="'txt' was unexpected"):
        call(tools, "shout", text="a", txt="b")


def test_names_are_made_fit_to_follow_a_dot(tools):
    specs = tools.describe(Grants(tools=("import", "2-loud")))
    assert [spec.name for spec in specs] == ["import_", "tool_2_loud"]


def test_an_exception_is_reported_with_listed_secrets_masked(tools, tmp_path, monkeypatch):
    monkeypatch.setenv("TRACKER_TOKEN", "tracker-credential")
    (tmp_path / "tools.toml").write_text('version = 1\nsecrets = ["TRACKER_TOKEN"]')
    with pytest.raises(RequestFailed, match=r"^tools.careless: ValueError: refused \[masked\]$"):
        call(tools, "careless")


def test_a_stuck_function_times_out(tools, tmp_path):
    (tmp_path / "tools.toml").write_text("version = 1\nseconds = 0.1")
    with pytest.raises(RequestFailed, match=r"no result in 0\.1 s"):
        call(tools, "stuck")


def test_a_function_that_exits_takes_nothing_with_it(tools):
    with pytest.raises(RequestFailed, match="SystemExit: 3"):
        call(tools, "leave")
    assert call(tools, "shout", text="a") == "A"


def test_an_oversize_result_is_refused(tools):
    with pytest.raises(RequestFailed, match="over 32 MiB"):
        call(tools, "huge")


@pytest.mark.parametrize(
    ("grants", "message"),
    [
        (Grants(tools=("absent",)), "cannot be loaded from the entry point tracker:absent"),
        (Grants(tools=("positional",)), "parameter a cannot be given by name"),
        (Grants(tools=("fetch",), fetch=("localhost",)), "tracker:shout and from grants.fetch"),
    ],
)
def test_an_unusable_function_is_refused_at_the_start(tools, grants, message):
    with pytest.raises(UsageError, match=message):
        tools.describe(grants)
