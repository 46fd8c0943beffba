"""A request in no protocol's format, and the rules that all three share."""

import copy
from dataclasses import dataclass
from functools import cached_property

from tests.support.providers.replies import tokens

IMAGE_TOKENS = 100


class Invalid(Exception):
    """A request that a real provider would turn down."""

    def __init__(self, message, status=400, code=None):
        super().__init__(message)
        self.status = status
        self.code = code


def require(condition, message, status=400, code=None):
    if not condition:
        raise Invalid(message, status, code)


@dataclass(frozen=True)
class Message:
    role: str
    """One of "user", "assistant" and "tool"."""
    text: str = ""
    codes: tuple[str, ...] = ()
    images: int = 0
    thinking: str = ""


class Conversation:
    """What a behaviour is given. A protocol builds it one wire item at a time."""

    def __init__(self, protocol, cache):
        self.protocol = protocol
        self.system = ""
        self.messages = []
        self.results = []
        """The text of every tool result so far."""
        self.step = 0
        """How many replies it holds."""
        self.has_tool = False
        """Whether the model may call `ipython`."""
        self.max_output_tokens = None
        self.input_tokens = 0
        self.cached_tokens = 0
        self.fields = {}
        """The request, less its messages."""
        self.items = []
        self.items_key = "messages"
        self.unanswered = ()
        self.digest = 0
        self._cache = cache

    @property
    def task(self):
        return next(message.text for message in self.messages if message.role == "user")

    @property
    def last(self):
        return self.messages[-1].text

    @property
    def text(self):
        """All that the messages say."""
        return "\n".join(message.text for message in self.messages)

    @cached_property
    def raw(self):
        return self.fields | {self.items_key: self.items}

    def fork(self):
        twin = copy.copy(self)
        twin.messages, twin.results, twin.items = self.messages[:], self.results[:], self.items[:]
        return twin

    def begin(self, system, tools):
        self.system = system
        self.digest = hash((system, repr(tools)))
        self.input_tokens = tokens(system) + (50 if tools else 0)

    def signature(self, thinking):
        """Binds a thought to its text and to all that came before it."""
        return f"sig{hash((self.digest, thinking)) % 2**64:016x}"

    def user(self, text, images=0):
        self.require_answers()
        self._add(Message("user", text, images=images))

    def assistant(self, text="", calls=(), thinking="", continues=False):
        """`calls` are pairs of id and code. With `continues`, this is more of the last reply."""
        require(self.messages, "The first message must be the user's.")
        codes = tuple(code for _, code in calls)
        if continues and self.messages[-1].role == "assistant":
            last = self.messages.pop()
            whole = (last.text + text, last.codes + codes, 0, last.thinking + thinking)
            self.messages.append(Message("assistant", *whole))
            self._count(Message("assistant", text, codes, thinking=thinking))
        else:
            self.require_answers()
            require(self.messages[-1].role != "assistant", "Roles must alternate.")
            self.step += 1
            self._add(Message("assistant", text, codes, thinking=thinking))
        self.unanswered += tuple(call_id for call_id, _ in calls)
        require(len(set(self.unanswered)) == len(self.unanswered), "Call ids must be unique.")

    def result(self, call_id, text, images=0):
        require(call_id in self.unanswered, f"No tool call found for the result of {call_id}.")
        self.unanswered = tuple(other for other in self.unanswered if other != call_id)
        self.results.append(text)
        self._add(Message("tool", text, images=images))

    def require_answers(self):
        require(not self.unanswered, f"No result found for the tool calls {self.unanswered}.")

    def _add(self, message):
        self.messages.append(message)
        self.input_tokens += 4
        self._count(message)

    def _count(self, message):
        said = (message.text, message.thinking, *message.codes)
        require(all(map(_is_unicode, said)), "The body is not valid JSON: lone surrogate.")
        self.input_tokens += sum(map(tokens, said)) + message.images * IMAGE_TOKENS
        self.digest = hash((self.digest, message))
        if self.digest in self._cache:
            self.cached_tokens = self.input_tokens


def _is_unicode(text):
    return text.isascii() or text.encode(errors="replace").decode() == text
