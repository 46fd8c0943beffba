import os
import signal

import pytest
from rq import Queue
from rq.serializers import JSONSerializer

from cellblock.client.pools import may_inherit
from cellblock.fleet.connection import queue_name
from tests.support.fleet import local_fleet
from tests.support.providers import hang, in_order
from tests.support.waiting import eventually


def test_a_warm_sandbox_serves_one_session_with_the_same_limits_and_is_replaced(tmp_path):
    with local_fleet(tmp_path, CELLBLOCK_WARM=1) as fleet:
        first = fleet.run(script="open('/tmp/left', 'w').close()")

        def was_warm(*overrides):
            result = fleet.run(script="import os; os.path.exists('/tmp/left')", overrides=overrides)
            assert result.answer == "False"
            return fleet.events(result.id, "sandbox_started")[0].warm

        assert first.status == "completed"
        eventually(lambda: [c for c in fleet.containers() if c.status == "running"] and was_warm())
        assert not was_warm("sandbox.pids=100")


def test_a_worker_runs_no_callable_but_the_activation(fleet, tmp_path):
    fleet.run(script="1")
    live = fleet.backend.link.running()
    for node in live.overview().nodes:
        queue = Queue(queue_name(node), live.connection.redis, serializer=JSONSerializer)
        job = queue.enqueue("os.mkdir", str(tmp_path / "ran"))
        eventually(lambda job=job: not live.connection.redis.exists(job.key))
    assert not (tmp_path / "ran").exists()


def test_commands_share_a_node_only_when_their_provider_settings_match(tmp_path):
    with local_fleet(tmp_path) as ours, local_fleet(tmp_path) as theirs:
        jobs = [fleet.ask("Mine.") for fleet in (ours, theirs, ours)]
        nodes = [ours.events(job.id, "session_started")[0].node for job in jobs]
        assert [job.answer for job in jobs] == ["Mine."] * 3
        assert nodes[0] == nodes[2] != nodes[1]


def test_a_job_left_by_a_reboot_is_finished_after_the_next_login(tmp_path):
    with local_fleet(tmp_path, SSH_AUTH_SOCK="/before") as before:
        model = before.provider.model(in_order(hang(), "Finished."))
        job = before.submit(prompt="Go.", model=model)
        before.provider.wait_for(model)
        ((state, supervisor),) = before.backend.link.local.supervisors()
        os.kill(supervisor, signal.SIGKILL)
        with local_fleet(tmp_path, before.provider, SSH_AUTH_SOCK="/after") as after:
            eventually(lambda: not after.backend.link.local.has_node())
            assert after.wait(job).answer == "Finished."
            assert after.backend.link.local.pool != state.name


@pytest.mark.parametrize(
    "orphan, inherits",
    [("0.9.0-keys-x", True), ("0.10.0-keys", True), ("0.11.0-keys", False), ("0.9.0-other", False)],
)
def test_only_a_node_as_new_and_with_the_same_keys_inherits(orphan, inherits):
    assert may_inherit("0.10.0-keys-y", orphan) == inherits
