"""OpenAI's Responses API, with nothing stored."""

import base64

from tests.support.providers.conversation import Invalid, require
from tests.support.providers.wire import (
    code_of,
    content_of,
    event,
    halves,
    known_fields,
    openai_error,
)

ITEMS = "input"
CALL_PREFIX = "call_"
_FIELDS = (
    "model stream store instructions tools tool_choice include prompt_cache_key reasoning "
    "max_output_tokens"
)

error = openai_error


def begin(talk, fields):
    require(all(tool["name"] for tool in fields.get("tools", ())), "tools[0].name is empty")
    talk.begin(fields.get("instructions", ""), fields.get("tools"))


def feed(talk, item):
    kind = item.get("type", "message")
    if talk.items and talk.items[-1].get("type") == "reasoning":
        follows = kind == "function_call" or item.get("role") == "assistant"
        require(follows, "Item of type 'reasoning' was provided without its following item.")
    if kind == "reasoning":
        require(item.get("encrypted_content"), "Item not found: `store` is false.", 404)
        signature, _, sealed = item["encrypted_content"].partition(".")
        thinking = base64.b64decode(sealed).decode()
        require(signature == talk.signature(thinking), "The encrypted content is not genuine.")
        talk.assistant(thinking=thinking, continues=True)
    elif kind == "function_call":
        require(len(item["call_id"]) <= 64, "call_id is too long.")
        talk.assistant(calls=[(item["call_id"], code_of(item["arguments"]))], continues=True)
    elif kind == "function_call_output":
        talk.result(item["call_id"], *content_of(item["output"], ["input_text"], "input_image"))
    elif item["role"] == "assistant":
        talk.assistant(content_of(item["content"], ["output_text"], None)[0], continues=True)
    else:
        talk.user(*content_of(item["content"], ["input_text"], "input_image"))


def finish(talk, fields, body):
    known_fields(fields, _FIELDS)
    talk.max_output_tokens = fields.get("max_output_tokens", 128_000)
    talk.has_tool = bool(fields.get("tools")) and fields.get("tool_choice") != "none"
    require(talk.max_output_tokens >= 16, "Invalid 'max_output_tokens': expected a value >= 16.")
    require(len(fields.get("prompt_cache_key", "")) <= 64, "The cache key is too long.")
    return True


def overflow(size, window):
    message = "Your input exceeds the context window of this model."
    return Invalid(message, code="context_length_exceeded")


def unknown_model(name):
    return Invalid(f"The model '{name}' does not exist", 404, "model_not_found")


def describe(name, window):
    return {"id": name, "object": "model", "created": 0, "owned_by": "system"}


def overload():
    details = {"code": "server_is_overloaded", "message": "Our servers are overloaded."}
    return event({"type": "error", "sequence_number": 99, "param": None, **details})


def _items(talk, reply):
    serial = f"{talk.digest % 2**32:x}"
    if reply.thinking:
        sealed = base64.b64encode(reply.thinking.encode()).decode()
        content = f"{talk.signature(reply.thinking)}.{sealed}"
        yield {
            "id": f"rs_{serial}",
            "type": "reasoning",
            "summary": [],
            "encrypted_content": content,
        }
    status = "incomplete" if reply.stop == "length" else "completed"
    if reply.text:
        part = {"type": "output_text", "text": reply.text, "annotations": []}
        if reply.stop == "refusal":
            part = {"type": "refusal", "refusal": reply.text}
        said = {"role": "assistant", "status": status, "content": [part]}
        yield {"id": f"msg_{serial}", "type": "message", **said}
    for call in reply.calls:
        made = {"call_id": call.id, "name": call.name, "arguments": call.arguments}
        yield {"id": f"fc_{call.id}", "type": "function_call", "status": status, **made}


def document(talk, reply, usage):
    counts = {
        "input_tokens": usage.input_tokens,
        "input_tokens_details": {"cached_tokens": usage.cache_read_tokens, "cache_write_tokens": 0},
        "output_tokens": usage.output_tokens,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": usage.tokens,
    }
    short = reply.stop == "length"
    return {
        "id": "resp_mock",
        "object": "response",
        "created_at": 0,
        "model": talk.fields["model"],
        "status": "incomplete" if short else "completed",
        "incomplete_details": {"reason": "max_output_tokens"} if short else None,
        "output": list(_items(talk, reply)),
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": counts if reply.reports_usage else None,
    }


def _item_events(index, item):
    at = {"output_index": index, "item_id": item["id"]}
    blank = {"message": {"content": []}, "function_call": {"arguments": ""}}
    start = item | blank.get(item["type"], {"encrypted_content": "unfinished"})
    yield {"type": "response.output_item.added", "output_index": index, "item": start}
    for piece in halves(item.get("arguments", "")):
        yield {"type": "response.function_call_arguments.delta", "delta": piece, **at}
    for part in item.get("content", ()):
        key, at = "text" if "text" in part else "refusal", at | {"content_index": 0}
        yield {"type": "response.content_part.added", "part": part | {key: ""}, **at}
        for piece in halves(part[key]):
            yield {"type": f"response.{part['type']}.delta", "delta": piece, "logprobs": [], **at}
    yield {"type": "response.output_item.done", "output_index": index, "item": item}


def stream(talk, reply, usage):
    """The events with the content, and the one that ends the stream."""
    response = document(talk, reply, usage)
    opening = {"status": "in_progress", "output": [], "usage": None, "incomplete_details": None}
    events = [{"type": "response.created", "response": response | opening}]
    for index, item in enumerate(response["output"]):
        events += _item_events(index, item)
    events.append({"type": f"response.{response['status']}", "response": response})
    lines = [event(data | {"sequence_number": number}) for number, data in enumerate(events)]
    return "".join(lines[:-1]), lines[-1]
