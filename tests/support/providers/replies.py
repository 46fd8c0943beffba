"""What a behaviour can answer, in no protocol's format."""

import itertools
import json
import threading
from dataclasses import dataclass, field, replace


@dataclass(frozen=True)
class Call:
    arguments: str
    name: str = "ipython"
    id: str | None = None


@dataclass(frozen=True)
class Reply:
    text: str = ""
    calls: tuple[Call, ...] = ()
    thinking: str = ""
    stop: str = "end"
    """Or "length", or "refusal"."""
    output_tokens: int | None = None
    """Counted in place of its length, though never past the request's limit."""
    reports_usage: bool = True

    status: int = 200
    code: str | None = None
    headers: dict = field(default_factory=dict)
    body: bytes | None = None
    """Sent as it is."""
    ending: str | None = None
    """How the stream breaks off: "cut" or "overloaded"."""
    hold: str | None = None
    """Where it waits: before its "headers", or in its "stream"."""
    until: threading.Event | None = None


def say(text, **options):
    """A reply with no tool call."""
    return Reply(text=text, **options)


def cell(*codes, **options):
    """A reply with one call of `ipython` for each of `codes`."""
    return Reply(calls=tuple(Call(json.dumps({"code": code})) for code in codes), **options)


def refuse(text="I cannot help with that."):
    return Reply(text=text, stop="refusal")


def fail(status, message="The mock was told to fail.", *, code=None, retry_after=None):
    """An HTTP error in the protocol's own format."""
    headers = {} if retry_after is None else {"retry-after": str(retry_after)}
    return Reply(text=message, status=status, code=code, headers=headers)


def raw(body, status=200, content_type="text/event-stream"):
    return Reply(body=body, status=status, headers={"content-type": content_type})


def cut(reply="This reply never en"):
    """Stream the content of `reply`, then drop the connection."""
    return replace(resolve(reply, None), ending="cut")


def overloaded(reply=""):
    """Answer 200, stream the content of `reply`, then send an overload error."""
    return replace(resolve(reply, None), ending="overloaded")


def hang(reply="Released.", *, until=None, midstream=False):
    """Hold `reply` back until the event `until` is set or, with none, `provider.release()`."""
    return replace(resolve(reply, None), hold="stream" if midstream else "headers", until=until)


def steps(*behaviours):
    """The nth answers once the conversation holds n replies. The last answers from then on."""
    return lambda talk: resolve(behaviours[min(talk.step, len(behaviours) - 1)], talk)


def in_order(*behaviours):
    """The nth answers the nth call, retries included. The last answers from then on."""
    calls = itertools.count()
    return lambda talk: resolve(behaviours[min(next(calls), len(behaviours) - 1)], talk)


def resolve(behaviour, conversation):
    while callable(behaviour):
        behaviour = behaviour(conversation)
    if isinstance(behaviour, str):
        return say(behaviour)
    if not isinstance(behaviour, Reply):
        raise TypeError(f"a behaviour answered {behaviour!r}, not a Reply or a text")
    return behaviour


def tokens(text):
    return (len(text) + 3) // 4


def within(reply, limit):
    """The reply as far as `limit` tokens take it, and how many it uses."""
    parts = [reply.thinking, reply.text, *(call.arguments for call in reply.calls)]
    size = max(sum(map(tokens, parts)), 1)
    if size <= limit:
        return reply, min(reply.output_tokens or size, limit)
    kept, left = [], limit
    for part in parts:
        kept.append(part[: max(left, 0) * 4])
        left -= tokens(part)
    pairs = zip(reply.calls, kept[2:], strict=True)
    calls = tuple(replace(call, arguments=part) for call, part in pairs if part)
    return replace(reply, thinking=kept[0], text=kept[1], calls=calls, stop="length"), limit
