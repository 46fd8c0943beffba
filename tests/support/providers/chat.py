"""Chat Completions, with the strictest habit of each server that speaks it."""

from tests.support.providers.conversation import Invalid, require
from tests.support.providers.wire import (
    code_of,
    content_of,
    event,
    halves,
    known_fields,
    openai_error,
)

ITEMS = "messages"
CALL_PREFIX = "call_"
_FIELDS = (
    "model stream stream_options tools tool_choice max_tokens max_completion_tokens "
    "reasoning_effort"
)
_STOPS = {"end": "stop", "length": "length", "refusal": "content_filter"}

error = openai_error


def begin(talk, fields):
    require(all(tool["function"]["name"] for tool in fields.get("tools", ())), "A tool is unnamed.")
    talk.begin("", fields.get("tools"))


def feed(talk, item):
    role, content = item["role"], item.get("content") or ""
    if role == "system":
        require(not talk.items, "The system message must be at the beginning.")
        talk.begin(content, talk.fields.get("tools"))
    elif role == "tool":
        talk.result(item["tool_call_id"], *content_of(content, ["text"], None))
    elif role == "assistant":
        # llama.cpp answers 500 to arguments that are not JSON.
        made = item.get("tool_calls", ())
        calls = [(call["id"], code_of(call["function"]["arguments"], 500)) for call in made]
        require(content or calls, "An assistant message must have content or tool_calls.")
        talk.assistant(content, calls, item.get("reasoning_content", ""))
    else:
        require(role == "user" and content, "A user message must have content.")
        require(not talk.messages or talk.messages[-1].role != "user", "Roles must alternate.")
        talk.user(*content_of(content, ["text"], "image_url"))


def finish(talk, fields, body):
    known_fields(fields, _FIELDS)
    talk.max_output_tokens = fields.get("max_tokens", fields.get("max_completion_tokens", 128_000))
    talk.has_tool = bool(fields.get("tools")) and fields.get("tool_choice") != "none"
    require(talk.max_output_tokens >= 1, "max_tokens must be at least 1.")
    return True


def overflow(size, window):
    return Invalid(
        f"This model's maximum context length is {window} tokens. "
        f"However, your messages resulted in {size} tokens."
    )


def unknown_model(name):
    return Invalid(f"The model `{name}` does not exist.", 404)


def describe(name, window):
    return {
        "id": name,
        "object": "model",
        "created": 0,
        "owned_by": "vllm",
        "max_model_len": window,
    }


def overload():
    return event({"error": {"code": 503, "message": "Overloaded"}}, named=False)


def _call(call, arguments):
    function = {"name": call.name, "arguments": arguments}
    return {"id": call.id, "type": "function", "function": function}


def document(talk, reply, usage):
    message = {"role": "assistant", "content": reply.text or None}
    if reply.calls:
        message["tool_calls"] = [_call(call, call.arguments) for call in reply.calls]
    reason = "tool_calls" if reply.calls and reply.stop == "end" else _STOPS[reply.stop]
    counts = {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cache_read_tokens},
    }
    return {
        "id": "chatcmpl-mock",
        "object": "chat.completion",
        "created": 0,
        "model": talk.fields["model"],
        "choices": [{"index": 0, "message": message, "finish_reason": reason}],
        "usage": counts if reply.reports_usage else None,
    }


def stream(talk, reply, usage):
    """The chunks with the content, and those that end the stream."""
    whole = document(talk, reply, usage)
    frame = whole | {"object": "chat.completion.chunk", "usage": None}

    def chunk(delta, reason=None):
        choice = {"index": 0, "delta": delta, "finish_reason": reason}
        return event(frame | {"choices": [choice]}, named=False)

    deltas = [{"reasoning_content": part} for part in halves(reply.thinking)]
    deltas += [{"content": part} for part in halves(reply.text)]
    for index, call in enumerate(reply.calls):
        first, *rest = halves(call.arguments) or [""]
        deltas.append({"tool_calls": [{"index": index, **_call(call, first)}]})
        deltas += [{"tool_calls": [{"index": index, "function": {"arguments": p}}]} for p in rest]
    deltas[:1] = [{"role": "assistant", **(deltas[0] if deltas else {})}]
    ending = chunk({}, whole["choices"][0]["finish_reason"])
    if whole["usage"] and talk.fields.get("stream_options", {}).get("include_usage"):
        ending += event(frame | {"choices": [], "usage": whole["usage"]}, named=False)
    return "".join(map(chunk, deltas)), ending + "data: [DONE]\n\n"
