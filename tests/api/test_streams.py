"""Event streams that stay open. Their jobs are queued on a fleet with no node."""

import json
from contextlib import ExitStack

from tests.support.api import refusal
from tests.support.waiting import eventually


def test_more_streams_than_shared_threads_starve_nothing_and_closed_ones_are_noticed(idle):
    caller, other = idle.caller(), idle.caller()
    path = f"/jobs/{caller.submit(script='1')}/stream"
    with ExitStack() as stack:
        streams = [stack.enter_context(caller.stream("GET", path)) for _ in range(50)]
        assert {stream.status_code for stream in streams} == {200}
        assert other.metrics()["cellblock_api_streams"] == 50
        assert refusal(caller.get(path))[0] == 429
        theirs = other.get(f"/jobs/{other.submit(script='1')}/stream", params={"follow": False})
        assert "job_submitted" in theirs.text and theirs.text.endswith("event: end\ndata: {}\n\n")
    eventually(lambda: other.metrics()["cellblock_api_streams"] == 0)


def test_a_quiet_stream_is_kept_alive_until_its_token_is_revoked(idle):
    caller = idle.caller()
    with caller.stream("GET", f"/jobs/{caller.submit(script='1')}/stream") as stream:
        lines = stream.iter_lines()
        assert "event: alive" in lines
        idle.tokens.revoke(caller.token.id)
        *_, name, data, _ = lines
    assert (name, json.loads(data[6:])["kind"]) == ("event: error", "unauthorized")
    assert refusal(caller.get("/jobs"))[0] == 401
