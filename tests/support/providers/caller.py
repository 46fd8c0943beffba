"""Calling a model through the real adapters, with no fleet."""

import json

from cellblock.core.abort import Abort
from cellblock.core.conversation import ModelRequest, UserMessage
from cellblock.core.policy import Policy
from cellblock.core.settings import Settings
from cellblock.providers.registry import open_model
from tests.support.providers.replies import raw

TASK = UserMessage(text="Count the files.")


def settings(provider, **changes):
    return Settings(**provider.env | changes)


def events(*documents):
    """A reply that streams exactly these events."""
    lines = (data if isinstance(data, str) else json.dumps(data) for data in documents)
    return raw("".join(f"data: {line}\n\n" for line in lines).encode())


class Caller:
    def __init__(self, provider, name, policy=None, **changes):
        self.provider, self.name = provider, name
        self.model = open_model(name, settings(provider, **changes), policy or Policy())

    def __call__(self, *messages, system="Be brief.", limit=1000, abort=None, on_text=None, **rest):
        request = ModelRequest(system, messages or [TASK], limit, **rest)
        return self.model.complete(request, abort or Abort(), on_text)

    @property
    def calls(self):
        return self.provider.calls(self.name)

    @property
    def seen(self):
        return self.calls[-1]
