"""Anthropic's Messages API."""

import json
import re

from tests.support.providers.conversation import Invalid, require
from tests.support.providers.wire import content_of, event, halves, known_fields

ITEMS = "messages"
CALL_PREFIX = "toolu_"
_FIELDS = "model stream system tools tool_choice max_tokens thinking output_config metadata"
_STOPS = {"end": "end_turn", "length": "max_tokens", "refusal": "refusal"}
_ERRORS = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}


def begin(talk, fields):
    system, _ = content_of(fields.get("system", ""), ["text"], None)
    require(all(tool["input_schema"] for tool in fields.get("tools", ())), "input_schema is empty")
    talk.begin(system, fields.get("tools"))


def feed(talk, item):
    content = item["content"]
    blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
    require(blocks, "messages: all messages must have non-empty content")
    for block in blocks:
        if block["type"] == "text":
            require(block["text"].strip(), "text content blocks must contain non-whitespace text")
    if item["role"] == "assistant":
        _assistant(talk, blocks)
        return
    require(item["role"] == "user", f"Unexpected role {item['role']}")
    results = [block for block in blocks if block["type"] == "tool_result"]
    require(blocks[: len(results)] == results, "tool_result blocks must come first")
    for block in results:
        text, images = content_of(block.get("content", ""), ["text"], "image")
        require(not (images and block.get("is_error")), "all content must be text if is_error")
        talk.result(block["tool_use_id"], text, images)
    talk.require_answers()
    if rest := blocks[len(results) :]:
        talk.user(*content_of(rest, ["text"], "image"))


def _assistant(talk, blocks):
    require(blocks[-1]["type"] != "thinking", "The final block cannot be `thinking`")
    text, thinking, calls = "", "", []
    for block in blocks:
        if block["type"] == "thinking":
            thinking += block["thinking"]
            genuine = block["signature"] == talk.signature(block["thinking"])
            require(genuine, "Invalid `signature` in `thinking` block")
        elif block["type"] == "tool_use":
            require(talk.fields.get("tools"), "Requests with tool_use blocks must define tools")
            require(re.fullmatch(r"[a-zA-Z0-9_-]+", block["id"]), "tool_use.id: bad pattern")
            calls.append((block["id"], str(block["input"].get("code", ""))))
        else:
            text += block["text"]
    talk.assistant(text, calls, thinking)


def finish(talk, fields, body):
    known_fields(fields, _FIELDS)
    talk.max_output_tokens = fields["max_tokens"]
    talk.has_tool = bool(fields.get("tools")) and fields.get("tool_choice") != {"type": "none"}
    require(talk.max_output_tokens >= 1, "max_tokens: must be greater than or equal to 1")
    if fields.get("thinking", {}).get("type") == "enabled":
        budget = fields["thinking"]["budget_tokens"]
        require(budget >= 1024, "thinking.enabled.budget_tokens: must be at least 1024")
        require(budget < talk.max_output_tokens, "max_tokens must exceed thinking.budget_tokens")
    marks = body.count(b'"cache_control"')
    require(marks <= 4, "A maximum of 4 blocks with cache_control may be provided")
    return marks > 0


def overflow(size, window):
    return Invalid(f"prompt is too long: {size} tokens > {window} maximum")


def unknown_model(name):
    return Invalid(f"model: {name}", 404)


def describe(name, window):
    return {
        "type": "model",
        "id": name,
        "display_name": name,
        "created_at": "2026-01-01T00:00:00Z",
        "lifecycle": "active",
        "max_input_tokens": window,
    }


def error(status, message, code):
    kind = _ERRORS.get(status, "api_error" if status >= 500 else "invalid_request_error")
    details = {"details": {"error_code": code}} if code else {}
    return {"type": "error", "error": {"type": kind, "message": message, **details}}


def overload():
    return event(error(529, "Overloaded", None))


def _blocks(talk, reply):
    """Each block whole, how it starts, and its deltas."""
    if reply.thinking:
        signature = talk.signature(reply.thinking) if reply.text or reply.calls else ""
        deltas = [{"type": "thinking_delta", "thinking": part} for part in halves(reply.thinking)]
        deltas += [{"type": "signature_delta", "signature": signature}] if signature else []
        whole = {"type": "thinking", "thinking": reply.thinking, "signature": signature}
        yield whole, whole | {"thinking": "", "signature": ""}, deltas
    if reply.text:
        deltas = [{"type": "text_delta", "text": part} for part in halves(reply.text)]
        yield {"type": "text", "text": reply.text}, {"type": "text", "text": ""}, deltas
    for call in reply.calls:
        start = {"type": "tool_use", "id": call.id, "name": call.name, "input": {}}
        deltas = [{"type": "input_json_delta", "partial_json": p} for p in halves(call.arguments)]
        try:
            yield start | {"input": json.loads(call.arguments)}, start, deltas
        except ValueError:
            yield start, start, deltas


def document(talk, reply, usage):
    fresh = usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens
    counts = {
        "input_tokens": fresh,
        "cache_read_input_tokens": usage.cache_read_tokens,
        "cache_creation_input_tokens": usage.cache_write_tokens,
        "output_tokens": usage.output_tokens,
    }
    return {
        "id": "msg_mock",
        "type": "message",
        "role": "assistant",
        "model": talk.fields["model"],
        "content": [whole for whole, _, _ in _blocks(talk, reply)],
        "stop_reason": "tool_use" if reply.calls and reply.stop == "end" else _STOPS[reply.stop],
        "stop_sequence": None,
        "usage": counts if reply.reports_usage else {},
    }


def stream(talk, reply, usage):
    """The events with the content, and those that end the stream."""
    message = document(talk, reply, usage)
    counts = message["usage"]
    opening = {
        "content": [],
        "stop_reason": None,
        "usage": counts and counts | {"output_tokens": 1},
    }
    events = [{"type": "message_start", "message": message | opening}, {"type": "ping"}]
    for index, (_, start, deltas) in enumerate(_blocks(talk, reply)):
        events.append({"type": "content_block_start", "index": index, "content_block": start})
        events += [{"type": "content_block_delta", "index": index, "delta": d} for d in deltas]
        events.append({"type": "content_block_stop", "index": index})
    stop = {"stop_reason": message["stop_reason"], "stop_sequence": None}
    ending = [{"type": "message_delta", "delta": stop, "usage": counts}, {"type": "message_stop"}]
    return "".join(map(event, events)), "".join(map(event, ending))
