"""From a request's bytes to its conversation, without reading the same messages at every step.

Parsing all of a long conversation would make the mock, not the product, set the cost of a step.
So the parsed start of a list of messages is kept, and used again where the bytes are the same.
"""

import json
import threading
from collections import OrderedDict

from tests.support.providers.conversation import Conversation, require

SHORT = 8192
KEPT = 128
_BOUNDARIES = (b',{"role":"assistant"', b',{"type":"function_call_output"')


class Parser:
    def __init__(self):
        self._lock = threading.Lock()
        self._starts = OrderedDict()

    def parse(self, name, protocol, body, caches):
        """`caches` gives the prompt cache of a model, or raises if there is no such model."""
        key = protocol.ITEMS
        opening = f'"{key}":['.encode()
        at = body.find(opening) + len(opening) if len(body) > SHORT else 0
        if at < len(opening) or not body.endswith(b"]}"):
            fields = json.loads(body)
            items = fields.pop(key)
            items = [{"role": "user", "content": items}] if isinstance(items, str) else items
            talk = _begin(name, protocol, fields, caches)
        else:
            fields = json.loads(body[:at] + b"]}")
            del fields[key]
            caches(fields["model"])
            talk, at = self._resume(name, protocol, fields, caches, body, at)
            items = json.loads(b"[" + body[at:-1])
        _feed(protocol, talk, items)
        talk.require_answers()
        require(talk.messages, "At least one message is required.")
        require(talk.messages[-1].role != "assistant", "The last message must be the user's.")
        return talk

    def _resume(self, name, protocol, fields, caches, body, at):
        """The conversation up to a few turns from its end, and where the rest begins."""
        end = len(body)
        for _ in range(2):
            end = max(body.rfind(mark, max(at, end - 16 * SHORT), end) for mark in _BOUNDARIES)
            if end < 0:
                return _begin(name, protocol, fields, caches), at
        fixed = [fields.get(field) for field in ("model", "system", "instructions", "tools")]
        identity = (name, repr(fixed), body[at : at + SHORT // 2])
        with self._lock:
            start, known = self._starts.pop(identity, (b"", None))
        if known and at + len(start) <= end + 1 and body.startswith(start, at):
            known.fields = fields
        else:
            start, known = b"", _begin(name, protocol, fields, caches)
        _feed(protocol, known, json.loads(b"[%b]" % body[at + len(start) : end]))
        talk = known.fork()
        with self._lock:
            self._starts[identity] = (body[at : end + 1], known)
            if len(self._starts) > KEPT:
                self._starts.popitem(last=False)
        return talk, end + 1


def _begin(name, protocol, fields, caches):
    talk = Conversation(name, caches(fields["model"]))
    talk.fields, talk.items_key = fields, protocol.ITEMS
    protocol.begin(talk, fields)
    return talk


def _feed(protocol, talk, items):
    for item in items:
        protocol.feed(talk, item)
        talk.items.append(item)
