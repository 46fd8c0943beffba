"""What a provider says when it turns a call down, and whether to try again."""

import email.utils
import json
import re
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import httpx

from cellblock.core.errors import ContextOverflow, ProviderError
from cellblock.providers.endpoint import Endpoint

LONGEST_WAIT = 3600

_OVERFLOW = re.compile(
    "prompt is too long|context_length_exceeded|maximum context length|exceed_context_size_error"
    "|exceeds? (the )?(available )?context (limit|window|size)|request_too_large",
    re.IGNORECASE,
)
_NO_FUNDS = re.compile("insufficient_quota|enforced_spend_limit_reached|billing_error")
# An error inside a 200 stream has no status, so its name has to say that it would recur.
_LASTING = re.compile("invalid|authentication|permission|not_found|policy|content_filter|refusal")


@dataclass
class Fault(Exception):
    status: int | None
    """None inside a stream."""
    kind: str
    """The provider's type and code for it. Empty if this is not a provider's error format."""
    message: str
    retry_after: float | None = None

    @classmethod
    def in_stream(cls, error: Any) -> "Fault":
        if not isinstance(error, dict):
            return cls(None, "", str(error))
        code = error.get("code")
        return cls(code if isinstance(code, int) else None, _kind(error), _message(error))

    @classmethod
    def in_response(cls, response: httpx.Response, body: bytes) -> "Fault":
        kind, message = "", body.decode(errors="replace") or response.reason_phrase
        with suppress(ValueError, AttributeError, RecursionError):
            document = json.loads(body)
            error = document.get("error", document)
            if isinstance(error, str):
                kind, message = "error" if response.is_error else "", error
            elif "message" in error:
                kind, message = _kind(error), _message(error)
        return cls(response.status_code, kind, message, _retry_after(response.headers))

    @property
    def overflow(self) -> bool:
        return self.status != 429 and bool(_OVERFLOW.search(f"{self.kind} {self.message}"))

    @property
    def bad_key(self) -> bool:
        # A key with too few scopes to list models gets a 401 from OpenAI as well.
        return self.status == 401 and bool(self.kind) and "scope" not in self.message

    @property
    def retryable(self) -> bool:
        if _NO_FUNDS.search(f"{self.kind} {self.message}"):
            return False
        if self.status is None:
            return not _LASTING.search(self.kind)
        return self.status in (408, 409, 429) or self.status >= 500

    def error(self, model: str, endpoint: Endpoint, *, charged: bool) -> ProviderError:
        label = " ".join(filter(None, (str(self.status or ""), self.kind))) or "an error"
        text = f"{model} answered {endpoint.quote(f'{label}: {self.message}')}"
        if self.overflow:
            return ContextOverflow(text, charged=charged)
        if self.status in (401, 403):
            text = f"{text.rstrip('.')}; check {endpoint.key_variable}."
        elif self.status in (404, 405) or 300 <= (self.status or 0) < 400:
            text = f"{text.rstrip('.')}; check the model's name and {endpoint.url_variable}."
        return ProviderError(
            text, retryable=self.retryable, retry_after=self.retry_after, charged=charged
        )


def _kind(error: Any) -> str:
    details = error.get("details")
    names = [error.get("type"), error.get("code")]
    names.append(details.get("error_code") if isinstance(details, dict) else None)
    named = dict.fromkeys(name for name in names if isinstance(name, str) and name != "error")
    return " ".join(named) or "error"


def _message(error: Any) -> str:
    message, parameter = error.get("message"), error.get("param")
    return f"{message} ({parameter})" if parameter else str(message)


def _retry_after(headers: httpx.Headers) -> float | None:
    value = headers.get("retry-after", "")
    readings: tuple[Callable[[], float], ...] = (
        lambda: float(headers.get("retry-after-ms", "")) / 1000,
        lambda: float(value),
        lambda: max(email.utils.parsedate_to_datetime(value).timestamp() - time.time(), 0),
    )
    for read in readings:
        with suppress(ValueError, OverflowError):
            if (seconds := read()) >= 0:
                return min(seconds, LONGEST_WAIT)
    return None
