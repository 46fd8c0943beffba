"""The mock stands in for real providers, so their own SDKs must agree with it."""

import json
import re

import httpx
import pytest

from cellblock.core.conversation import ToolResult, UserMessage
from tests.support.providers import cell, fail, overloaded, steps
from tests.support.providers.caller import TASK

BEHAVIOUR = steps(cell("a", "b", text="Look.", thinking="Hm."), "Done.")
SCHEMA = {"type": "object", "properties": {"code": {"type": "string"}}}
USER = {"role": "user", "content": "Go."}


@pytest.fixture
def sdk_env(mock, monkeypatch):
    for name, value in mock.env.items():
        monkeypatch.setenv(name, value)


def register(mock, behaviour, **options):
    return mock.model(behaviour, **options).removeprefix("compat:")


def test_anthropics_sdk_holds_a_conversation_with_it(mock, sdk_env):
    import anthropic

    client = anthropic.Anthropic(max_retries=0)
    model = register(mock, BEHAVIOUR, window=9000)
    tools = [{"name": "ipython", "input_schema": SCHEMA}]
    options = {"model": model, "max_tokens": 99, "tools": tools}
    with client.messages.stream(messages=[USER], **options) as stream:
        first = stream.get_final_message()
    calls = first.content[2:]
    assert [call.input for call in calls] == [{"code": "a"}, {"code": "b"}]
    assert first.usage.output_tokens == mock.usage(model).output_tokens
    results = [{"type": "tool_result", "tool_use_id": call.id, "content": "1"} for call in calls]
    turns = [{"role": "assistant", "content": first.content}, {"role": "user", "content": results}]
    second = client.messages.create(messages=[USER, *turns], **options)
    assert anthropic.types.Message.model_validate(second.to_dict()).content[0].text == "Done."
    assert client.models.retrieve(model).max_input_tokens == 9000
    with pytest.raises(anthropic.RateLimitError):
        client.messages.create(messages=[USER], model=register(mock, fail(429)), max_tokens=9)
    busy = register(mock, overloaded())
    with pytest.raises(anthropic.APIStatusError, match="Overloaded"):
        list(client.messages.create(messages=[USER], model=busy, max_tokens=9, stream=True))


def test_openais_sdk_holds_a_conversation_with_it_over_responses(mock, sdk_env):
    import openai

    client = openai.OpenAI(max_retries=0)
    model = register(mock, BEHAVIOUR)
    options = {"model": model, "tools": [{"type": "function", "name": "ipython"}], "store": False}
    with client.responses.stream(input=[USER], **options) as stream:
        items = [e.item.to_dict() for e in stream if e.type == "response.output_item.done"]
        first = stream.get_final_response()
    assert (first.output_text, first.usage.total_tokens) == ("Look.", mock.usage(model).tokens)
    results = [
        {"type": "function_call_output", "call_id": item["call_id"], "output": "1"}
        for item in items[2:]
    ]
    second = client.responses.create(input=[USER, *items, *results], **options)
    assert type(second).model_validate(second.to_dict()).output_text == "Done."
    with pytest.raises(openai.NotFoundError, match="does not exist"):
        client.models.retrieve("typo")


def test_openais_sdk_holds_a_conversation_with_it_over_chat_completions(mock, sdk_env):
    import openai

    client = openai.OpenAI(max_retries=0)
    model = register(mock, BEHAVIOUR)
    counted = {"model": model, "stream_options": {"include_usage": True}}
    with client.chat.completions.stream(messages=[USER], **counted) as stream:
        first = stream.get_final_completion()
    message = first.choices[0].message
    assert [json.loads(c.function.arguments)["code"] for c in message.tool_calls] == ["a", "b"]
    assert first.usage.total_tokens == mock.usage(model).tokens
    results = [{"role": "tool", "tool_call_id": c.id, "content": "1"} for c in message.tool_calls]
    second = client.chat.completions.create(messages=[USER, message, *results], model=model)
    assert type(second).model_validate(second.to_dict()).choices[0].message.content == "Done."
    assert [listed.id for listed in client.models.list()] == [model]
    with pytest.raises(openai.AuthenticationError):
        client.with_options(api_key="wrong").models.list()


@pytest.mark.parametrize("size", [1, 3000], ids=["short", "parsed in parts"])
def test_it_refuses_what_a_real_provider_would(caller, mock, protocol, size):
    ask = caller(cell("1", thinking="Hm."))
    history = [TASK]
    for number in range(5):
        message = ask(*history).message
        history += [message, ToolResult(call_id=message.calls[0].id, text=f"r{number}" * size)]
    ask(*history, UserMessage(text="More."))
    path = {"anthropic": "messages", "openai": "responses"}.get(protocol, "chat/completions")
    key, good = ask.seen.items_key, ask.seen.raw
    headers = {"x-api-key": mock.key, "anthropic-version": "1", "authorization": mock.key}

    with httpx.Client(headers=headers, verify=False) as client:

        def status(items, old="", new=""):
            body = json.dumps(good | {key: items}, separators=(",", ":")).replace(old, new)
            return client.post(f"{mock.url}/v1/{path}", content=body).status_code

        items = good[key]
        assert status(items) == 200
        assert ask.seen.messages == ask.calls[-2].messages
        result = next(item for item in items if "r2" in json.dumps(item))
        assert status([item for item in items if item is not result]) == 400
        assert status(items[items.index(result) :]) == 400
        assert status(items, "More.", "\\ud800") == 400
        if protocol == "compat":
            assert status(items, '\\"1\\"}', '\\"1') == 500
        else:
            assert status(items, "r1", "r9") == 400
            assert re.search("signature|encrypted", mock.rejected(ask.name)[-1])
