"""A model provider on loopback that speaks Messages, Responses and Chat Completions.

    with MockProvider() as provider:
        name = provider.model(steps(cell("print(6 * 7)"), lambda talk: f"It is {talk.last}"))
        ...  # run something with `provider.env` in its environment and `name` as its model
        assert len(provider.calls(name)) == 2

A behaviour is a function from a `Conversation` to a `Reply` or a text, or just one of those.
"""

from tests.support.providers.conversation import Conversation, Message
from tests.support.providers.replies import (
    Call,
    Reply,
    cell,
    cut,
    fail,
    hang,
    in_order,
    overloaded,
    raw,
    refuse,
    say,
    steps,
)
from tests.support.providers.server import PROTOCOLS, MockProvider

__all__ = [
    "PROTOCOLS",
    "Call",
    "Conversation",
    "Message",
    "MockProvider",
    "Reply",
    "cell",
    "cut",
    "fail",
    "hang",
    "in_order",
    "overloaded",
    "raw",
    "refuse",
    "say",
    "steps",
]
