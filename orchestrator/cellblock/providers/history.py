"""A conversation in a provider's format, encoded once and then only added to."""

import hashlib
import json
from collections.abc import Sequence
from contextlib import suppress

from cellblock.core.conversation import (
    AssistantMessage,
    Message,
    ModelRequest,
    ToolResult,
    UserMessage,
)
from cellblock.providers.adapter import Adapter, Json, Prompt, dump
from cellblock.providers.tool import WORDS

NATIVE_FORMAT = 1


class History:
    """Turns alternate strictly, whatever the messages do, and every call has its result."""

    def __init__(self, name: str, adapter: Adapter) -> None:
        self._name = name
        self._adapter = adapter
        self._images = True
        self.clear()

    def clear(self, start: tuple[str, bool] | None = None) -> None:
        self._start = start
        self._settled: list[Message] = []
        """The messages up to the model's last reply, which `_turns` holds encoded."""
        self._turns: list[bytes] = []
        self._digest = hashlib.sha256(dump([self._name, start]))
        self._prefix = self._first_key = ""
        self.call_ids: set[str] = set()

    def leave_out_images(self, messages: Sequence[Message]) -> bool:
        """False if that would change nothing."""
        if not self._images or not any(m.role == "tool" and m.images for m in messages):
            return False
        self._images = False
        self.clear()
        return True

    def encode(self, request: ModelRequest) -> Prompt:
        messages = list(request.messages)
        lists_tool = request.tool or any(m.role == "assistant" and m.calls for m in messages)
        start = (request.system, lists_tool)
        # Lists compare by identity first, so this takes microseconds for thousands of messages.
        if start != self._start or messages[: len(self._settled)] != self._settled:
            self.clear(start)
        pending: list[UserMessage | ToolResult] = []
        for message in messages[len(self._settled) :]:
            if message.role == "assistant":
                self._settle(self._user_turn(pending))
                self._settle(dump(self._model_turn(message))[1:-1])
                self._settled += [*pending, message]
                self.call_ids.update(call.id for call in message.calls)
                pending = []
            else:
                pending.append(message)
        last = self._user_turn(pending)
        digest = self._digest.copy()
        digest.update(last)
        self._prefix = digest.hexdigest()[:16]
        return Prompt([*self._turns, last], lists_tool, self._key(request.system, last))

    def wrap(self, content: list[Json]) -> str | None:
        """`AssistantMessage.native` for the reply to the request that was encoded last."""
        if not content:
            return None
        return dump({"v": NATIVE_FORMAT, "after": self._prefix, "content": content}).decode()

    def _key(self, system: str, last: bytes) -> str:
        if not self._turns or not self._first_key:
            opening = self._turns[0] if self._turns else last
            self._first_key = hashlib.sha256(dump(system) + opening).hexdigest()[:32]
        return self._first_key

    def _settle(self, turn: bytes) -> None:
        self._turns.append(turn)
        self._digest.update(turn)

    def _model_turn(self, message: AssistantMessage) -> list[Json]:
        # Thinking is bound to the model and to all that came before it. After a compaction, or
        # under another model or system prompt, the digest differs and the reply is rebuilt.
        with suppress(ValueError, LookupError, TypeError):
            native = json.loads(message.native or "{}")
            if (native["v"], native["after"]) == (NATIVE_FORMAT, self._digest.hexdigest()[:16]):
                return list(native["content"])
        if not message.text.strip():
            text = "" if message.calls else WORDS["no_reply"]
            message = message.model_copy(update={"text": text})
        return self._adapter.model_turn(message)

    def _user_turn(self, messages: list[UserMessage | ToolResult]) -> bytes:
        reply = self._settled[-1] if self._settled else None
        calls = reply.calls if isinstance(reply, AssistantMessage) else ()
        results: dict[str, ToolResult | None] = dict.fromkeys(call.id for call in calls)
        texts = []
        for message in messages:
            if message.role == "user":
                texts += [message.text] if message.text.strip() else []
            elif message.call_id in results and results[message.call_id] is None:
                results[message.call_id] = message
            else:
                texts.append(f"{WORDS['stray_result']}\n{message.text}")
        if not results and not texts:
            texts.append(WORDS["no_message"])
        whole = [self._result(call_id, result) for call_id, result in results.items()]
        return dump(self._adapter.user_turn(whole, texts))[1:-1]

    def _result(self, call_id: str, result: ToolResult | None) -> ToolResult:
        if result is None:
            return ToolResult(call_id=call_id, text=WORDS["no_result"], is_error=True)
        if result.images and not self._images:
            text = f"{result.text}\n{WORDS['no_images']}".lstrip("\n")
            return result.model_copy(update={"text": text, "images": ()})
        if not result.text.strip():
            return result.model_copy(update={"text": WORDS["no_output"]})
        return result
