"""Trees of sessions through two nodes, while runners, nodes, sandboxes and Redis are killed.

    python -m benchmarks.chaos [--trees 40] [--seed 1]

Each tree is a root, two children and a grandchild under each: five sessions. The seed fixes the
faults and their spacing; what they hit depends on timing.
"""

import argparse
import random
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

from docker.errors import APIError

from tests.support.cluster import Cluster, cluster
from tests.support.providers import Conversation, Reply, cell
from tests.support.waiting import eventually

CHILDREN = {0: "ab", 1: "c", 2: ""}
SESSIONS = 5
# As a careful model would after "it may or may not have run": look first, then go on.
WORK = """
open('/artifacts/name', 'w').write({name!r})
known = [child.name for child in await rlm.list_subagents()]
for letter in {children!r}:
    if letter not in known:
        await rlm.spawn({name!r} + '/' + letter, name=letter)
rows = await rlm.collect()
assert all(open(row.session_dir + '/name').read() == {name!r} + '/' + row.name for row in rows)
print('ANSWER', ' '.join([{name!r}, *(row.answer for row in rows)]))
"""


def behaviour(talk: Conversation) -> Reply | str:
    if talk.results and "\nANSWER " in "\n" + talk.results[-1]:
        return talk.results[-1].rpartition("ANSWER ")[2]
    return cell(WORK.format(name=talk.task, children=CHILDREN[talk.task.count("/")]))


def kill_runner(fleet: Cluster, chance: random.Random) -> None:
    with suppress(ProcessLookupError):
        chance.choice(fleet.nodes).signal_worker()


def kill_node(fleet: Cluster, chance: random.Random) -> None:
    node = chance.choice(fleet.nodes)
    node.kill()
    node.start()


def kill_sandbox(fleet: Cluster, chance: random.Random) -> None:
    place = chance.random()
    if found := fleet.containers():
        with suppress(APIError):
            found[int(place * len(found))].remove(force=True)


def restart_redis(fleet: Cluster, chance: random.Random) -> None:
    fleet.redis.kill()
    time.sleep(chance.random())
    fleet.redis.start()


FAULTS = (kill_runner, kill_node, kill_sandbox, kill_sandbox, restart_redis)


def run(folder: Path, trees: int, seed: int, pause: float = 4) -> Counter[str]:
    """Asserts that nothing was lost, doubled or left. Gives a count of what happened."""
    chance, happened = random.Random(seed), Counter[str]()
    with cluster(folder, CELLBLOCK_LEASE_SECONDS=5, CELLBLOCK_NODE_SLOTS=3) as fleet:
        fleet.add_node()
        fleet.add_node(CELLBLOCK_WARM="1")
        model = fleet.provider.model(behaviour)
        jobs = {f"t{n}": fleet.submit(prompt=f"t{n}", model=model) for n in range(trees)}
        faults: list = []
        while not all(map(fleet.store.is_sealed, jobs.values())):
            time.sleep(chance.uniform(0.25, 1) * pause)
            faults = faults or chance.sample(FAULTS, len(FAULTS))
            fault = faults.pop()
            fault(fleet, chance)
            happened[fault.__name__] += 1
        for name, job in jobs.items():
            check_tree(fleet, name, job)
            happened.update(sessions=SESSIONS)
            happened["sandboxes replaced"] += len(fleet.events(job, "sandbox_gone"))
            requeued = fleet.events(job, "session_queued")
            happened["runners replaced"] += sum("lost" in event.reason for event in requeued)
        check_nothing_is_left(fleet)
    return happened


def check_tree(fleet: Cluster, name: str, job: str) -> None:
    result = fleet.wait(job)
    names = [name + path for path in ("", "/a", "/a/c", "/b", "/b/c")]
    assert (result.status, result.answer) == ("completed", " ".join(names)), result
    assert [session.status for session in result.sessions] == ["completed"] * SESSIONS, result
    written = [
        b"".join(fleet.backend.read_artifact(s.id, "name")).decode() for s in result.sessions
    ]
    assert sorted(written) == names
    numbers = [event.seq for event in fleet.events(job)]
    assert numbers == list(range(1, len(numbers) + 1))


def check_nothing_is_left(fleet: Cluster) -> None:
    live = fleet.backend.link.running()
    eventually(lambda: not live.overview().jobs, what="the last job to leave Redis")
    now = live.overview()
    assert (now.queued, now.running, now.waiting) == (0, 0, 0)
    assert all(node.running == 0 for node in now.nodes.values())
    assert all(engine.held == 0 for engine in now.engines.values())
    live.configure(None, None, warm=0)
    eventually(lambda: not fleet.leftovers(), what="every container and volume to go")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trees", type=int, default=40)
    parser.add_argument("--seed", type=int, default=1)
    args, started = parser.parse_args(), time.monotonic()
    folder = Path(tempfile.mkdtemp(prefix="chaos-"))
    print(f"The nodes' log is in {folder}.")
    print(dict(run(folder, args.trees, args.seed)), f"in {time.monotonic() - started:.0f} s")
