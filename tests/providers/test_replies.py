import json
import random

import pytest

from cellblock.core.conversation import ModelReply, ToolResult
from cellblock.core.errors import ProviderError
from cellblock.core.results import Usage
from tests.support.providers import Call, Reply, cell, chat, messages, refuse, responses, say, steps
from tests.support.providers.caller import TASK, Caller, events
from tests.support.providers.conversation import Conversation


def answered(message):
    return [message, *(ToolResult(call_id=c.id, text=c.problem or "ok") for c in message.calls)]


def test_text_streams_in_pieces_and_arrives_whole(caller):
    pieces = []
    reply = caller("There are 3\u2028files: é 🙂.")(on_text=pieces.append)
    assert reply.message.text == "".join(pieces) == "There are 3\u2028files: é 🙂."
    assert (len(pieces), reply.stop, reply.message.calls) == (2, "end", ())


def test_several_calls_come_in_order_and_are_all_answered(caller):
    ask = caller(steps(cell("a = 1", "print('é\\n')", text="Two cells."), "Done."))
    first = ask().message
    assert [call.code for call in first.calls] == ["a = 1", "print('é\\n')"]
    assert ask(TASK, *answered(first)).message.text == "Done."
    assert ask.seen.results == ["ok", "ok"]


def test_usage_adds_up_to_the_providers_own_count(caller, mock):
    ask = caller(cell("1"))
    history, total = [TASK], Usage()
    for _ in range(4):
        reply = ask(*history)
        history += answered(reply.message)
        total += reply.usage
    assert total == mock.usage(ask.name)
    assert reply.usage.cache_read_tokens == ask.calls[-2].input_tokens


def test_usage_that_is_not_reported_is_estimated(caller):
    ask = caller(say("word " * 100, reports_usage=False))
    usage = ask(system="rule " * 400).usage
    assert usage.input_tokens == pytest.approx(ask.seen.input_tokens, rel=0.2)
    assert usage.output_tokens == pytest.approx(125, rel=0.2)


@pytest.mark.parametrize(
    ("call", "problem"),
    [
        (Call('{"code": "print(1'), "JSON object"),
        (Call(""), "JSON object"),
        (Call('["code"]'), "JSON object"),
        (Call('{"code": 7}'), "JSON object"),
        (Call('{"cmd": "ls"}'), "JSON object"),
        (Call('{"code": "ls"}', name="bash tool"), "no tool named 'bash tool'"),
    ],
)
def test_a_bad_call_is_explained_and_does_not_poison_the_history(caller, call, problem):
    ask = caller(steps(Reply(calls=(call, Call('{"code": "1"}')), thinking="Hm."), "Sorry."))
    message = ask().message
    assert problem in message.calls[0].problem
    assert (message.calls[1].code, message.calls[1].problem) == ("1", None)
    assert ask(TASK, *answered(message)).message.text == "Sorry."
    assert ask.seen.messages[1].thinking == "Hm."


def test_a_call_cut_off_by_the_output_limit_never_runs(caller):
    ask = caller(steps(cell("short", "x = 1\n" * 100), "Understood."))
    reply = ask(limit=30)
    whole, cut = reply.message.calls
    assert (reply.stop, reply.usage.output_tokens, whole.problem) == ("length", 30, None)
    assert (cut.code, "output limit" in cut.problem) == ("", True)
    assert ask(TASK, *answered(reply.message)).message.text == "Understood."


def test_a_cut_off_call_does_not_run_even_if_the_server_closed_its_json(caller):
    assert caller(cell("rm -rf /tmp", stop="length"))().message.calls[0].problem


def test_a_reply_cut_off_while_thinking_can_be_followed_up(caller):
    ask = caller(steps(say("Late.", thinking="Hm. " * 100), "Again."))
    reply = ask(limit=20)
    assert (reply.stop, reply.message.text) == ("length", "")
    assert ask(TASK, reply.message, TASK).message.text == "Again."


def test_a_refusal_is_a_reply_with_no_call(caller):
    assert caller(refuse("No."))().stop == "refusal"
    assert caller(cell("1", stop="refusal", text="No."))().message.calls == ()


def test_missing_and_repeated_ids_are_replaced(caller):
    ask = caller(Reply(calls=tuple(Call('{"code": "1"}', id=i) for i in ("", "call_0", "call_0"))))
    first = ask().message
    second = ask(TASK, *answered(first)).message
    assert len({call.id for call in first.calls + second.calls} - {""}) == 6
    assert ask(TASK, *answered(first), *answered(second)).message.calls


def test_lone_surrogates_and_nuls_come_out_safe(caller):
    ask = caller(steps(cell("s = '\ud800\0'", text="a\udfffb\0"), "Fine."))
    pieces = []
    reply = ask(on_text=pieces.append)
    assert reply.message.text == "".join(pieces) == "a\ufffdb\\x00"
    assert reply.message.calls[0].code == "s = '\ufffd\\x00'"
    logged = ModelReply.model_validate_json(reply.model_dump_json())
    assert ask(TASK, *answered(logged.message)).message.text == "Fine."


def chunk(reason=None, **delta):
    return {"choices": [{"delta": delta, "finish_reason": reason}]}


def piece(arguments, name="ipython", **fields):
    return {"function": {"name": name, "arguments": arguments}, **fields}


A, B = '{"code": "a"}', '{"code": "b"}'


@pytest.mark.parametrize(
    "pieces",
    [
        [piece({"code": "a"}), piece({"code": "b"})],
        [piece(A, index=0, id="x"), piece(B, index=0, id="y")],
        [piece(A[:5], index=0), piece(B, index=1), piece(A[5:], name=None, index=0)],
        [piece(A[:5], index=0, id="x"), piece(A[5:], index=0, id="x"), piece(B, index=1)],
        [piece(A[:5], id="x"), piece(A[5:], name=""), piece(B, id="y")],
    ],
    ids=["objects", "one index", "interleaved", "repeated name", "no index"],
)
def test_compatible_servers_spell_calls_in_many_ways(mock, pieces):
    stream = events(*(chunk(tool_calls=[p]) for p in pieces), chunk("stop"), "[DONE]")
    calls = Caller(mock, mock.model(stream))().message.calls
    assert [(call.code, call.problem) for call in calls] == [("a", None), ("b", None)]


def test_a_surrogate_pair_split_between_events_is_joined(mock):
    stream = events(chunk(content="\ud83d"), chunk("stop", content="\ude42"))
    assert Caller(mock, mock.model(stream))().message.text == "🙂"


def test_signed_reasoning_from_a_gateway_goes_back_whole(mock):
    thought = {"type": "reasoning.text", "index": 0}
    stream = events(
        chunk(reasoning_details=[thought | {"text": "Let me "}]),
        chunk(reasoning_details=[thought | {"text": "see.", "signature": "s"}]),
        chunk("tool_calls", tool_calls=[piece(A, id="x", extra_content={"signature": "g"})]),
    )
    ask = Caller(mock, mock.model(steps(stream, "Done.")))
    ask(TASK, *answered(ask().message))
    replayed = ask.seen.raw["messages"][2]
    assert replayed["reasoning_details"] == [thought | {"text": "Let me see.", "signature": "s"}]
    assert replayed["tool_calls"][0]["extra_content"] == {"signature": "g"}


def test_a_call_at_the_limit_is_cut_off_even_if_the_server_says_completed(mock):
    item = {"type": "function_call", "call_id": "x", "name": "ipython", "arguments": A[:5]}
    usage = {"input_tokens": 9, "output_tokens": 20}
    done = {"status": "completed", "output": [item], "usage": usage}
    name = mock.model(events({"type": "response.completed", "response": done}), "openai")
    reply = Caller(mock, name)(limit=20)
    assert (reply.stop, "output limit" in reply.message.calls[0].problem) == ("length", True)


def test_a_damaged_event_gives_a_loggable_reply_or_a_provider_error(caller, protocol):
    wire = {"anthropic": messages, "openai": responses, "compat": chat}[protocol]
    talk = Conversation(protocol, set())
    talk.fields = {"model": "m", "stream_options": {"include_usage": True}}
    good = Reply("Text.", (Call(A, id="x"),), "Hm.")
    lines = "".join(wire.stream(talk, good, Usage(input_tokens=5, output_tokens=5))).split("\n")
    source = "[" + ",".join(line[6:] for line in lines if line.startswith("data: {")) + "]"
    chance = random.Random(7)

    def places(value):
        for key in range(len(value)) if isinstance(value, list) else value:
            yield value, key
            if isinstance(value[key], list | dict):
                yield from places(value[key])

    def damaged(_):
        documents = json.loads(source)
        holder, key = chance.choice(list(places(documents)))
        holder[key] = chance.choice([None, -1, 1e99, "\ud800", [], [3], {}, {"a": 1}, True])
        return events(*map(json.dumps, documents))

    ask, outcomes = caller(damaged), set()
    for _ in range(200):
        try:
            reply = ask()
            assert ModelReply.model_validate_json(reply.model_dump_json()).usage.input_tokens > 0
            outcomes.add("reply")
        except ProviderError as error:
            assert str(error).isprintable()
            outcomes.add("error")
    assert outcomes == {"reply", "error"}
