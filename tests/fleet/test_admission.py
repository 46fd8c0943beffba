import redis as redis_py

from cellblock.core import events
from cellblock.core.ids import job_of
from cellblock.core.policy import Policy
from cellblock.core.results import Usage
from cellblock.core.specs import Input
from cellblock.core.values import GIB

FLAT = Policy().changed(delegation={"max_depth": 0})


def test_a_later_job_starts_promptly_behind_1000_queued_roots(bare):
    bare.join(max_running=2)
    bare.submit(1000, FLAT)
    running = [bare.claim(), bare.claim()]
    later = bare.submit(1, FLAT)
    running[0].finish("completed")
    assert job_of(bare.claim().id) == later


def test_a_child_that_ends_just_as_its_parent_parks_still_wakes_it(bare):
    bare.join()
    bare.submit()
    parent = bare.claim()
    for collects in (False, True):
        child = bare.spawn(parent, f"child-{collects}")
        assert parent.children()[-1].status == "queued"
        bare.claim().finish("completed", "done")
        assert not parent.park([[child.id]] if collects else None)
        assert not bare.sent
    assert parent.mail_seen == 2


def test_completing_is_refused_once_mail_has_arrived(bare):
    bare.join()
    bare.submit()
    root = bare.claim()
    bare.fleet.tell(root.id, "one more thing")
    assert not root.finish("completed", reads_mail=True)
    assert root.finish("completed", reads_mail=True)


def test_collect_wakes_only_when_a_whole_group_has_ended(bare):
    bare.join()
    bare.submit()
    parent = bare.claim()
    a, b, c = (bare.spawn(parent, name) for name in "abc")
    leases = [bare.claim() for _ in "abc"]
    assert parent.park([[a.id, b.id], [b.id, c.id]])
    leases[0].finish("completed")
    leases[2].finish("completed")
    assert not bare.sent
    leases[1].finish("completed")
    assert bare.claim().id == parent.id


def test_a_waiter_with_no_children_gives_its_sandbox_up_when_room_is_needed(bare):
    node = bare.join(max_sandboxes=1)
    bare.submit(1, FLAT)
    waiter = bare.claim()
    waiter.journal("box")
    waiter.park(seconds=3600)
    assert node.journal() == {"box": waiter.id}
    bare.submit(1, FLAT)
    newcomer = bare.claim()
    assert node.journal()["box"].startswith("doomed")
    assert not newcomer.journal("next"), "the old container counts until it is removed"
    node.removed("box")
    assert newcomer.journal("next")


def test_warm_sandboxes_count_as_free_and_make_way(bare):
    node = bare.join(max_sandboxes=2, warm=5)
    assert [node.journal_warm(name) for name in "abc"] == [True, True, False]
    bare.submit(1, FLAT)
    assert not bare.claim().journal("cold")
    assert sorted(owner.split()[0] for owner in node.journal().values()) == ["doomed", "warm"]


def test_workspaces_count_against_the_engines_memory(bare):
    bare.join(memory=int(2.5 * GIB))
    bare.submit(3, FLAT, workspace=Input(blob="b", path="/workspace", size=GIB))
    assert len(bare.sent) == 2


def test_a_job_goes_only_to_a_node_of_its_pool_and_any_node_can_wind_it_up(bare):
    bare.join()
    job = bare.submit(pool="another shell's")
    assert not bare.sent
    assert bare.fleet.live_jobs() == [job]
    bare.fleet.cancel(job)
    bare.run_workflows()
    assert bare.fleet.live_jobs() == []


def test_a_pool_is_inherited_only_while_it_has_no_node_of_its_own(bare):
    heir = bare.join()
    bare.join("old", pools=["older"]).beat(draining=True)
    bare.submit(pool="older")
    assert not heir.beat(inherited=["older"]).orphans
    assert not bare.sent
    heir.retire("old", crashed=False)
    assert list(heir.beat(inherited=["older"]).orphans) == ["older"]
    assert [node for node, _, _ in bare.sent] == ["n1"]


def test_a_session_stays_with_its_engine_until_that_is_given_up(bare):
    first = bare.join("n1", "e1")
    bare.submit()
    lease = bare.claim()
    lease.journal("box")
    second = bare.join("n2", "e2")
    second.retire("n1", crashed=True)
    assert not bare.sent
    bare.join("n3", "e1")
    assert bare.sent[0][0] == "n3"
    assert bare.claim().claimed.sandbox == "box"
    assert first.journal() == {"box": lease.id}


def test_a_session_that_keeps_crashing_its_worker_fails_and_its_neighbour_does_not(bare):
    bare.join()
    guilty, innocent = bare.submit(), bare.submit()
    while bare.sent:
        running = [bare.claim() for _ in list(bare.sent)]
        if any(job_of(lease.id) == guilty for lease in running):
            for lease in running:
                bare.expire(lease.id)
        else:
            running[0].finish("completed")
        bare.run_workflows()
    ended = [events.parse_event(bare.fleet.log(job)[-2][1]) for job in (guilty, innocent)]
    assert [(event.status, event.error) for event in ended] == [
        ("failed", "It crashed its runner 5 times."),
        ("completed", None),
    ]


def test_reservations_clamp_wait_and_then_exhaust(bare):
    bare.join()
    bare.submit(2, FLAT.changed(budget={"max_tokens": 1000}))
    first, second = bare.claim(), bare.claim()
    called = events.ModelCalled(step=1, estimate=Usage(input_tokens=200))
    assert first.reserve(called, 5000, 64, 0, 0) == 800
    assert (second.reserve(called, 5000, 64, 0, 0), second.stop) == (0, None)
    first.add(events.ModelFailed(error="", usage=Usage(input_tokens=300)))
    first.commit()
    assert second.reserve(called, 5000, 64, 0, 0) == 500
    second.add(events.ModelFailed(error="", usage=Usage(input_tokens=200, output_tokens=300)))
    assert (second.reserve(called, 5000, 64, 0, 0), second.stop) == (0, "exhausted")


def test_a_call_whose_answer_was_lost_takes_effect_once(bare, monkeypatch):
    bare.join()
    job = bare.submit()
    lease, script, lost = bare.claim(), bare._script, []

    def lose_the_first_answer(args):
        answer = script(args=args)
        if not lost:
            lost.append(answer)
            raise redis_py.ConnectionError
        return answer

    monkeypatch.setattr(bare, "_script", lose_the_first_answer)
    lease.add(events.CompactionAsked())
    assert lease.finish("completed")
    kinds = [events.parse_event(line).type for _, line in bare.fleet.log(job)]
    assert kinds[-3:] == ["session_started", "compaction_asked", "session_ended"]


def test_messages_are_limited_in_rate_and_a_repeat_sends_nothing(bare):
    bare.join()
    bare.submit()
    parent = bare.claim()
    bare.spawn(parent, "child")
    child = bare.claim()
    for _ in range(2):
        child.send("same request", "parent", None, "once")
    parent.commit()
    assert parent.mail_seen == 1
    receipts = [child.send(str(n), "parent", None, "more") for n in range(19)]
    assert "rate" not in receipts[:9]
    assert "rate" in receipts
