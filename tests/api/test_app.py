"""The application as a whole: its description, its settings and the web view's folder."""

import subprocess
import sys

import pytest
from fastapi.testclient import TestClient

from cellblock.api import app
from cellblock.api.privacy import HIDDEN, Privacy
from cellblock.core import events
from cellblock.core.errors import UsageError
from cellblock.core.results import JobResult, Repository, Session
from cellblock.core.settings import Settings


def test_schemathesis_finds_no_server_error_and_no_undocumented_answer(idle, tmp_path):
    caller = idle.caller()
    assert caller.get("/policies").json()["clone_hosts"] == []
    job = caller.submit(kind="run", script="1")
    # Most generated ids name nothing, and would reach no more than the check for an owner.
    (tmp_path / "schemathesis.toml").write_text(f'[parameters]\n"path.job" = "{job}"\n')
    checks = "not_a_server_error,status_code_conformance,response_schema_conformance"
    options = f"--seed 1 --max-examples 12 --phases coverage,fuzzing --checks {checks}"
    # On a fleet with no node, these wait for the job.
    waiting = "--exclude-operation-id stream_events --exclude-operation-id message_job"
    command = [sys.executable, "-c", "from schemathesis.cli import schemathesis as run; run()"]
    command += ["run", f"{idle.url}/openapi.json", *options.split(), *waiting.split()]
    command += ["--header", f"Authorization: Bearer {caller.secret}", "--request-timeout", "120"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Traceback" not in idle.log.read_text()


def test_the_web_view_is_served_under_a_strict_policy_and_nothing_loads_from_elsewhere(
    tmp_path, monkeypatch
):
    (tmp_path / "web").mkdir()
    (tmp_path / "web" / "index.html").write_text("<h1>View</h1>")
    monkeypatch.setattr(app, "WEB", tmp_path / "web")
    with TestClient(app.create_app(Settings(home=tmp_path))) as browser:
        page = browser.get("/")
        policy = page.headers["Content-Security-Policy"]
        assert (page.text, page.headers["X-Content-Type-Options"]) == ("<h1>View</h1>", "nosniff")
        assert "default-src 'none'; script-src 'self';" in policy and "unsafe" not in policy
        for path in ("/docs", "/redoc", "/v1/absent", "/%00"):
            assert browser.get(path).json()["kind"] == "not_found"
        assert browser.put("/v1/jobs").status_code == 405


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ({"api_policies": "offline,absent"}, "CELLBLOCK_API_POLICIES names absent"),
        ({"clone_hosts": "*.example.invalid"}, "CELLBLOCK_CLONE_HOSTS takes whole hosts"),
        ({"model": "house"}, "not a model's name"),
    ],
)
def test_a_wrong_setting_stops_the_server_from_starting(tmp_path, setting, words):
    with pytest.raises(UsageError, match=words):
        app.create_app(Settings(home=tmp_path, **setting))


def test_a_port_that_is_taken_is_one_line(idle):
    done = idle.fleet.cli("serve", "--port", idle.port)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "Give another --host or --port" in done.stderr


def test_paths_are_hidden_in_the_hosts_words_and_kept_in_a_cells(tmp_path):
    privacy, job = Privacy(Settings(home=tmp_path)), "a" * 18
    said = f"Cannot use {tmp_path}/store/x.json: full; nor '/mnt/other/jobs/{job}/blobs'."
    hidden = f"Cannot use {HIDDEN}: full; nor '{HIDDEN}'."
    sessions = (Session(id=job, name="main", dir=str(tmp_path), error=said),)
    rows = (Repository(source="x", status="failed", error=said),)
    result = JobResult(
        id=job,
        kind="run",
        answer=said,
        error=said,
        notes=(said,),
        sessions=sessions,
        repositories=rows,
    )
    told = privacy.value(result)
    assert {told.error, *told.notes, told.sessions[0].error, told.repositories[0].error} == {hidden}
    assert (told.answer, told.sessions[0].dir) == (said, None)
    assert privacy.value(events.JobProgress(text=said)).text == hidden
    assert privacy.value(events.SessionEnded(status="failed", error=said)).error == hidden
    for kept in (f"https://example.invalid/ci/jobs/{job}", f"/workspace{tmp_path}", f"{tmp_path}2"):
        assert privacy.text(kept) == kept
