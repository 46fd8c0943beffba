import email.utils
import json
import time

import pytest

from cellblock.core.conversation import UserMessage
from cellblock.core.errors import ContextOverflow, ProviderError
from tests.support.providers import MockProvider, Reply, cell, cut, fail, overloaded, raw
from tests.support.providers.caller import Caller, events


def failure(ask, *messages, **options):
    with pytest.raises(ProviderError) as caught:
        ask(*messages, **options)
    assert str(caught.value).isprintable()
    assert len(str(caught.value)) < 600
    return caught.value


def test_only_passing_troubles_are_retryable(caller):
    statuses = (400, 401, 403, 404, 408, 409, 413, 422, 429, 500, 503, 529)
    errors = {status: failure(caller(fail(status))) for status in statuses}
    assert [s for s in statuses if errors[s].retryable] == [408, 409, 429, 500, 503, 529]
    assert not any(error.charged for error in errors.values())


@pytest.mark.parametrize("code", ["insufficient_quota", "enforced_spend_limit_reached"])
def test_an_empty_account_is_never_retried(caller, code):
    assert not failure(caller(fail(429, code=code, retry_after=1))).retryable


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry-after": "7"}, 7),
        ({"retry-after": "7", "retry-after-ms": "250"}, 0.25),
        ({"retry-after": "Wed, 21 Oct 2015 07:28:00 GMT"}, 0),
        ({"retry-after": "inf"}, 3600),
        ({"retry-after": "nan"}, None),
        ({"retry-after": "-3"}, None),
        ({}, None),
    ],
)
def test_retry_after_is_passed_on(mock, headers, seconds):
    ask = Caller(mock, mock.model(Reply(status=429, headers=headers)))
    assert failure(ask).retry_after == seconds


def test_retry_after_may_be_a_date(mock):
    date = email.utils.formatdate(time.time() + 1000, usegmt=True)
    assert 900 < failure(Caller(mock, mock.model(fail(503, retry_after=date)))).retry_after <= 1000


@pytest.mark.parametrize("breaks", [cut, overloaded])
def test_a_broken_stream_is_charged_and_retryable_and_its_call_is_lost(caller, breaks):
    error = failure(caller(breaks(cell("whole = True"))))
    assert (error.retryable, error.charged) == (True, True)


@pytest.mark.parametrize("body", [b"", b"data: {not json\n\n", b"data: [DONE]\n\n"])
def test_a_stream_that_closes_tidily_with_no_end_is_cut_off(caller, body):
    error = failure(caller(raw(body)))
    assert (error.retryable, error.charged) == (True, True)


def test_done_does_not_stand_in_for_the_last_event_of_a_response(mock):
    stream = events({"type": "response.output_text.delta", "delta": "Half"}, "[DONE]")
    assert failure(Caller(mock, mock.model(stream, "openai"))).retryable


def test_a_prompt_past_the_window_is_an_overflow(caller):
    error = failure(caller("Never.", window=1000), UserMessage(text="word " * 1000))
    assert (type(error), error.retryable, error.charged) == (ContextOverflow, False, False)


def test_overflow_is_recognised_in_llama_cpps_words_and_inside_a_stream(mock):
    body = json.dumps({"error": {"code": 400, "type": "exceed_context_size_error", "message": ""}})
    failed = {"error": {"code": "context_length_exceeded", "message": "Too long."}}
    stream = events({"type": "response.created"}, {"type": "response.failed", "response": failed})
    for name in (mock.model(raw(body.encode(), 400)), mock.model(stream, "openai")):
        error = failure(Caller(mock, name))
        assert (type(error), error.charged) == (ContextOverflow, False)


def test_a_policy_refusal_inside_a_stream_is_not_retried(mock):
    failed = {"error": {"code": "invalid_prompt", "message": "Flagged."}}
    name = mock.model(events({"type": "response.failed", "response": failed}), "openai")
    assert not failure(Caller(mock, name)).retryable


def test_an_error_is_one_line_and_never_holds_the_key(caller, mock):
    text = f"Bad\n\x1b[2Jkey {mock.key}, or sk-mo*********abcd. " + "more " * 50_000
    for reply in (fail(401, text), raw(text.encode(), 502, "text/html")):
        message = str(failure(caller(reply)))
        assert "[key], or [key]" in message
        assert "sk-mo" not in message


def test_a_web_page_in_place_of_a_stream_points_at_the_setting(caller):
    error = failure(caller(raw(b"<html>Welcome</html>", content_type="text/html")))
    assert (error.retryable, "_BASE_URL" in str(error)) == (False, True)


def test_a_redirect_is_not_followed_with_the_key(mock):
    with MockProvider() as other:
        ask = Caller(mock, mock.model(Reply(status=307, headers={"location": other.url})))
        assert "OPENAI_BASE_URL" in str(failure(ask))
        assert other.server.connections == 0


def test_an_endless_answer_is_not_read_to_its_end(mock):
    error = failure(Caller(mock, mock.model(raw(b"data: " + b"x" * 2**23))), limit=100)
    assert "far more than its output limit" in str(error)
