import itertools
from pathlib import Path

import pytest

from tests.support.fleet import local_fleet
from tests.support.mcp_server import SECRET, write_stdio_config
from tests.support.providers import PROTOCOLS, cell, hang, steps


def last(talk):
    return talk.last


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_300_steps_in_a_small_window_keep_variables_and_children(fleet, protocol):
    counter = itertools.count(1)

    def behaviour(talk):
        if not talk.has_tool:
            return "It has been counting."
        if talk.task == "child":
            return f"heard {talk.last.splitlines()[-1]}"
        match next(counter):
            case 1:
                return cell("first = 'from step one'", thinking="To begin.")
            case 2:
                return cell("await rlm.spawn('child', name='kid'); await rlm.collect()")
            case 300:
                return cell(
                    "await agent_message.send(first, 'child', 'kid')\n"
                    "print((await rlm.collect())[0].answer)"
                )
            case 301:
                return talk.last
            case step:
                return cell(f"print({step}, 'word ' * 40)", thinking=f"Step {step}.")

    model = fleet.provider.model(behaviour, protocol, window=6000)
    overrides = ["limits.steps=400", "context.window_tokens=6000"]
    result = fleet.run(prompt="Count.", model=model, overrides=overrides)
    assert (result.status, result.answer) == ("completed", "heard > from step one")
    compactions = fleet.events(result.id, "compacted")
    assert len(compactions) >= 5
    assert "first: str" in compactions[-1].text
    assert "kid (completed)" in compactions[-1].text
    assert not fleet.provider.rejected(model)
    assert len(fleet.events(result.id, "model_replied")) == 303
    assert result.usage.tokens == fleet.provider.usage(model).tokens
    talks = [talk for talk in fleet.provider.calls(model) if talk.has_tool and talk.task != "child"]
    breaks = sum(b.messages[: len(a.messages)] != a.messages for a, b in itertools.pairwise(talks))
    assert breaks == len(compactions)


def test_an_overflow_or_a_request_compacts_when_the_window_is_unknown(fleet):
    counter = itertools.count(1)

    def behaviour(talk):
        if not talk.has_tool:
            return "So far, so good."
        step = next(counter)
        return (
            "Done."
            if step == 12
            else cell("await compact.run()" if step == 2 else f"print('{step} ' * 900)")
        )

    model = fleet.provider.model(behaviour, window=4000, publish=False)
    result = fleet.run(prompt="Go.", model=model, overrides=["context.reply_tokens=200"])
    assert (result.status, result.answer) == ("completed", "Done.")
    assert len(fleet.events(result.id, "compacted")) == len(fleet.provider.rejected(model)) + 1 > 1


def test_a_removed_container_comes_back_with_variables_files_and_a_notice(fleet):
    setup = """
import socket
numbers, line = [1, 2, 3], socket.socket()
open('edit.txt', 'w').write('edited'); open('/artifacts/a', 'w').write('kept')
"""
    model = fleet.provider.model(
        steps(
            cell(setup),
            cell("await rlm.list_subagents(); import time; time.sleep(600)"),
            cell("print(numbers, open('edit.txt').read(), open('/artifacts/a').read())"),
            last,
        )
    )
    job = fleet.submit(prompt="Go.", model=model)
    fleet.until(job, lambda event: event.type == "request_settled")
    name = fleet.events(job, "sandbox_started")[0].container
    next(c for c in fleet.containers() if c.name == name).remove(force=True)
    assert fleet.wait(job).answer == "[1, 2, 3] edited kept"
    notice = fleet.provider.calls(model)[2].last
    restored, lost = notice.split("Not restored:")
    assert "numbers" in restored
    assert lost.strip().startswith("line")
    assert "is not run again" in notice


def test_an_unchanged_large_variable_is_stored_once_over_100_cells(fleet):
    def behaviour(talk):
        if talk.step == 0:
            return cell("import os; big = os.urandom(10 * 2**20)")
        return cell(*(f"n{n} = {talk.step}" for n in range(50)))

    # A chat takes a snapshot whenever it waits, so there is one after each fifty cells.
    model = fleet.provider.model(lambda talk: "Done." if talk.step % 2 else behaviour(talk))
    job, seen = fleet.submit(prompt="Go.", model=model, interactive=True), 0
    for text in ("More.", "More.", None):
        seen = fleet.until(
            job, lambda e, seen=seen: e.type == "session_waiting" and e.seq > seen
        ).seq
        fleet.backend.send(job, text) if text else fleet.backend.cancel(job)
    result = fleet.wait(job)
    saves = fleet.events(result.id, "snapshot_saved")
    assert len(saves) >= 3
    assert sum("big" in save.written for save in saves) == 1
    stored = sum(p.stat().st_size for p in Path(result.sessions[0].dir).rglob("*") if p.is_file())
    assert 10 * 2**20 < stored < 11 * 2**20


def test_a_goal_goes_on_past_the_turn_until_its_check_passes(fleet):
    behaviour = steps(
        cell("await goal.create('Make the file.', check='test -e made')"),
        "I think that is all.",
        cell("await goal.complete()"),
        cell("open('made', 'w').close(); await goal.complete()"),
        "Made.",
    )
    result = fleet.ask(behaviour)
    talks = fleet.provider.calls(result.model)
    assert "still open: Make the file." in talks[2].last
    assert "its check failed" in talks[3].last
    assert result.answer == "Made."
    assert [event.outcome for event in fleet.events(result.id, "goal_ended")] == ["completed"]


def test_a_goal_that_gets_only_talk_is_blocked(fleet):
    result = fleet.ask(steps(cell("await goal.create('Something.')"), "Nearly there."))
    assert [event.outcome for event in fleet.events(result.id, "goal_ended")] == ["blocked"]
    assert len(fleet.provider.calls(result.model)) == 5


def test_a_heartbeat_wakes_a_waiting_session_until_it_is_cancelled(fleet):
    behaviour = steps(
        cell("x = 7; await heartbeat.create('Look again.', every=1)"),
        "Waiting.",
        lambda talk: (
            cell("await heartbeat.cancel(); print(x)") if "Look again." in talk.last else "?"
        ),
        last,
    )
    assert fleet.ask(behaviour).answer == "7"


def test_what_the_policy_does_not_grant_is_neither_in_the_prompt_nor_allowed(fleet):
    off = [
        "grants.goals=false",
        "grants.heartbeats=false",
        "grants.compact=false",
        "grants.skills=[]",
    ]
    calls = ["goal.create('x')", "heartbeat.create('x')", "compact.run()", "tools.fetch(url='x')"]
    result = fleet.ask(steps(cell(*(f"await {call}" for call in calls)), "Done."), *off)
    talk = fleet.provider.calls(result.model)[-1]
    assert [text.startswith("[Denied") for text in talk.results] == [True] * 4
    assert not any(
        word in talk.system for word in ("goal.", "heartbeat.", "compact.", "tools.", "Skills")
    )
    assert "persist" in talk.system


def test_an_interrupt_ends_the_step_and_keeps_the_chat(fleet):
    behaviour = steps(
        cell("x = 1; await rlm.list_subagents(); import time; time.sleep(600)", "x = 2"), hang()
    )
    model = fleet.provider.model(
        lambda talk: cell("x") if talk.last == "Well?" else behaviour(talk)
    )
    job = fleet.submit(prompt="Go.", model=model, interactive=True)
    session = fleet.until(job, lambda event: event.type == "request_settled").session
    fleet.backend.interrupt(session)
    waiting = fleet.until(job, lambda event: event.type == "session_waiting")
    fleet.backend.send(job, "Well?")
    fleet.provider.wait_for(model, calls=3)
    assert fleet.provider.calls(model)[-1].last == "1"
    fleet.backend.interrupt(session)
    fleet.until(job, lambda event: event.type == "session_waiting" and event.seq > waiting.seq)
    fleet.backend.cancel(job)
    assert fleet.wait(job).status == "cancelled"


def test_a_real_mcp_server_is_called_and_its_credential_stays_on_the_node(tmp_path):
    write_stdio_config(tmp_path / "tools.toml")
    script = """
import asyncio, os, subprocess
small, big, who = await asyncio.gather(tools.add(a=1, b=2), tools.big(size=500_000), tools.whoami())
print(small, who, os.path.getsize(big['spilled_to']))
print(await tools.leak(), os.environ, subprocess.getoutput('cat /tmp/inputs/*'))
help(tools.add)
"""
    with local_fleet(tmp_path) as fleet:
        result = fleet.run(script=script, overrides=["grants.tools=demo"])
    assert result.answer.startswith("3 demo-user 500000\n")
    assert "a: int" in result.answer
    files = [path for path in tmp_path.rglob("*") if path.is_file() and path.name != "tools.toml"]
    assert not [path for path in files if SECRET.encode() in path.read_bytes()]
