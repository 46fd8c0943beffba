"""Asking a provider about a model, which costs nothing."""

import json
import time
from contextlib import suppress

import httpx

from cellblock.core.abort import Abort
from cellblock.core.errors import UsageError
from cellblock.providers.adapter import Adapter, Json
from cellblock.providers.connections import bounded, exchange
from cellblock.providers.endpoint import Endpoint
from cellblock.providers.faults import Fault

TIMEOUT = httpx.Timeout(3)
LIMIT = 8 * 2**20
"""OpenRouter lists every model that it has, in megabytes."""
FRESH_SECONDS = 300

_windows: dict[tuple[Endpoint, str], tuple[float, int | None]] = {}


def verify(name: str, adapter: Adapter) -> None:
    endpoint = adapter.endpoint
    try:
        answer = _ask(adapter)
    except (httpx.ConnectError, httpx.ProxyError) as error:
        raise UsageError(unreachable(endpoint, error)) from None
    except httpx.HTTPError:
        return
    if isinstance(answer, Fault) and answer.bad_key:
        remedy = "check" if endpoint.key else "set"
        raise UsageError(
            f"{endpoint.origin} refuses the key ({endpoint.quote(answer.message).rstrip('.')}); "
            f"{remedy} {endpoint.key_variable}."
        )
    with suppress(LookupError, TypeError, AttributeError):
        if adapter.lacks_model(answer):
            raise UsageError(
                f"{endpoint.origin} has no model {name}; check --model or CELLBLOCK_MODEL."
            )
    _remember(adapter, answer)


def published_window(adapter: Adapter) -> int | None:
    """Kept for a few minutes, since a local server may come back with another window."""
    asked, window = _windows.get((adapter.endpoint, adapter.model), (-FRESH_SECONDS, None))
    if time.monotonic() - asked < FRESH_SECONDS:
        return window
    try:
        return _remember(adapter, _ask(adapter))
    except httpx.ConnectError:
        return window
    except httpx.HTTPError:
        return _remember(adapter, {})


def unreachable(endpoint: Endpoint, error: Exception) -> str:
    why = endpoint.quote(str(error)) or type(error).__name__
    return f"Cannot reach {endpoint.origin} ({why}); check {endpoint.url_variable}."


def _remember(adapter: Adapter, answer: Json | Fault) -> int | None:
    window = None
    with suppress(LookupError, TypeError, AttributeError):
        window = None if isinstance(answer, Fault) else adapter.window(answer)
    if len(_windows) > 1024:
        _windows.clear()
    _windows[adapter.endpoint, adapter.model] = (time.monotonic(), window)
    return window


def _ask(adapter: Adapter) -> Json | Fault:
    request = httpx.Request(
        "GET",
        adapter.endpoint.url(adapter.lookup),
        headers={**adapter.headers, "accept-encoding": "identity"},
        extensions={"timeout": TIMEOUT.as_dict()},
    )
    deadline = time.monotonic() + 2 * (TIMEOUT.read or 0)
    body = bytearray()
    with exchange(request, Abort()) as response:
        for chunk in bounded(response, LIMIT):
            if time.monotonic() > deadline:
                raise httpx.ReadTimeout("the answer is too slow")
            body += chunk
    if response.status_code != 200:
        return Fault.in_response(response, bytes(body))
    with suppress(ValueError, RecursionError):
        if isinstance(document := json.loads(body), dict):
            return document
    return {}
