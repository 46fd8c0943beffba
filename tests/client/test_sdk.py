"""The SDK, the same over a direct backend and over HTTP."""

import json
import subprocess
import sys
from contextlib import ExitStack

import pytest

import cellblock
from cellblock import Client
from tests.support.providers import hang
from tests.support.repos import Repo

SCRIPT = """
open("/artifacts/copy.txt", "w").write(open("a.txt").read())
# %%
await findings.add(path="a.txt", line=1, severity="low", title="A remark", detail="")
print("done")
"""


@pytest.fixture(params=["direct", "http"])
def connected(request):
    """A client, and the mock provider behind its fleet."""
    with ExitStack() as stack:
        if request.param == "direct":
            fleet = request.getfixturevalue("fleet")
            stack.enter_context(fleet.environment())
            yield stack.enter_context(Client(home=fleet.home)), fleet.provider
        else:
            served = request.getfixturevalue("served")
            client = Client(url=served.url, token=served.caller().secret)
            yield stack.enter_context(client), served.provider


def test_a_job_gives_its_result_events_report_and_artifacts(connected, tmp_path):
    client, _ = connected
    (tmp_path / "a.txt").write_text("hello")
    overrides = {"limits.steps": 5, "grants.skills": [], "tests.env": {"A B": 'it\'s "\U0001f600"'}}
    job = client.run(script=SCRIPT, source=tmp_path, overrides=overrides)
    result = job.wait()
    assert (result.status, result.answer) == ("completed", "done")
    assert isinstance(result.findings[0], cellblock.Finding)
    events = list(job.events())
    assert (events[-1].type, events[-1].data) == ("job_ended", {"status": "completed"})
    assert list(job.events(after=events[-2].seq, follow=False)) == events[-1:]
    assert "A remark" in job.report()
    assert json.loads(job.report("json"))["id"] == job.id
    (artifact,) = job.artifacts()
    artifact.save(tmp_path / "saved")
    assert (artifact.name, artifact.size, artifact.read()) == ("copy.txt", 5, b"hello")
    assert (tmp_path / "saved").read_bytes() == b"hello"
    assert client.job(job.id[-7:]).wait(timeout=0) == result
    assert [summary.id for summary in client.jobs(limit=1)] == [job.id]


def test_a_job_is_waited_for_in_vain_cancelled_and_continued(connected):
    client, provider = connected
    model = provider.model(lambda talk: "Carried on." if "Go on." in talk.last else hang())
    job = client.run("Wait.", model=model)
    next(event for event in job.events() if event.type == "model_called")
    with pytest.raises(TimeoutError):
        job.wait(timeout=0.05)
    assert job.send("Hello.") is job
    assert job.cancel()
    assert job.wait(timeout=300).status == "cancelled"
    later = job.send("Go on.")
    assert later.id != job.id and later.wait().answer == "Carried on."


def test_a_review_and_an_audit_take_their_own_arguments(served, tmp_path):
    repo = Repo(served.git.root / "sdk.git", bare=True)
    commit = repo.commit({"a.txt": "one\n"})
    repo.commit({"a.txt": "two\n"})
    url = f"{served.git.url}/sdk.git"
    with Client(url=served.url, token=served.caller().secret) as client:
        audit = client.audit([f"{url}@{commit}"], script="print(1)")
        assert client.review(url, base="main").wait().answer.startswith("The change is empty")
        assert [(row.commit, row.status) for row in audit.wait().repositories] == [
            (commit, "completed")
        ]


def test_bad_arguments_are_usage_errors(tmp_path):
    with Client(home=tmp_path) as client:
        for call in (
            lambda: client.run(),
            lambda: client.run(script="1", thinking="a lot"),
            lambda: client.run(script="1", overrides={"limits.steps": None}),
            lambda: client.audit("acme/shop"),
            lambda: client.job("absent"),
        ):
            with pytest.raises(cellblock.UsageError):
                call()
        assert client.jobs() == []


def test_importing_the_package_imports_nothing_else():
    code = "import sys, typing; m = sys.modules; o = {*m}; import cellblock; print(*{*m} - o)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["cellblock"]
