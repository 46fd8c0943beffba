import socket
import subprocess
import sys
import threading
from contextlib import closing

import pytest

from cellblock.core.errors import UsageError
from cellblock.core.policy import Policy
from cellblock.providers import lookup
from cellblock.providers.registry import check_name
from tests.support.providers.caller import Caller
from tests.support.providers.http import Server

LLAMA = {"data": [{"id": "a.gguf", "owned_by": "llamacpp", "meta": {"n_ctx": 4096}}]}
NO_ROUTE = (404, {"error": {"message": "File Not Found", "type": "not_found_error", "code": 404}})


def variables(protocol):
    return "ANTHROPIC" if protocol == "anthropic" else "OPENAI"


@pytest.fixture
def model_at(mock, protocol):
    def make(port, name="mine"):
        base = f"http://127.0.0.1:{port}/{'' if protocol == 'anthropic' else 'v1/'}"
        changes = {f"{variables(protocol)}_BASE_URL": base}
        return Caller(mock, f"{protocol}:{name}", **changes).model

    return make


def server(listing, entry):
    def handle(exchange):
        exchange.send_json(*(listing if exchange.path == "/v1/models" else entry))

    return closing(Server(handle))


@pytest.mark.parametrize("name", ["", "gpt-5", "gemini:pro", "compat:", "compat: x", "compat:a\nb"])
def test_a_bad_name_shows_the_forms(name):
    with pytest.raises(UsageError, match="anthropic:NAME, openai:NAME, compat:NAME"):
        check_name(name)


def test_a_name_may_hold_colons_and_slashes_but_nothing_invisible():
    check_name("compat:hf.co/Qwen/Qwen3:8b")
    with pytest.raises(UsageError, match="u200b"):
        check_name("openai:gpt-5\u200b")


def test_checking_a_name_imports_nothing_heavy():
    code = (
        "import sys; from cellblock.providers.registry import check_name; check_name('openai:x');"
        "print({'httpx', 'pydantic', 'genai_prices'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize(
    ("name", "variable", "value"),
    [
        ("anthropic:x", "ANTHROPIC_API_KEY", None),
        ("openai:x", "OPENAI_API_KEY", None),
        ("openai:x", "OPENAI_API_KEY", "“sk-secret”"),
        ("compat:x", "OPENAI_API_KEY", "sk-secret\nmore"),
        ("compat:x", "OPENAI_BASE_URL", "localhost:8080"),
        ("anthropic:x", "ANTHROPIC_BASE_URL", "http://127.0.0.1:port"),
    ],
)
def test_a_bad_setting_is_named_and_not_repeated(mock, name, variable, value):
    with pytest.raises(UsageError, match=variable) as caught:
        Caller(mock, name, **{variable: value})
    assert "secret" not in str(caught.value)


def test_a_compatible_server_needs_an_address_but_no_key(mock):
    with pytest.raises(UsageError, match="OPENAI_BASE_URL"):
        Caller(mock, "compat:x", OPENAI_API_KEY=None, OPENAI_BASE_URL=None)
    with pytest.raises(UsageError, match="set OPENAI_API_KEY"):
        Caller(mock, "compat:x", OPENAI_API_KEY=None).model.verify()


def test_a_key_read_from_a_file_with_its_line_ending_works(mock):
    ask = Caller(mock, mock.model("Hi."), OPENAI_API_KEY=f"{mock.key}\r\n")
    assert ask().message.text == "Hi."


def test_verify_passes_a_known_model_refuses_an_unknown_one_and_spends_nothing(
    caller, mock, protocol
):
    ask = caller("Hi.")
    ask.model.verify()
    with pytest.raises(UsageError, match=f"no model {protocol}:typo"):
        Caller(mock, f"{protocol}:typo").model.verify()
    assert ask.calls == []


def test_verify_refuses_a_wrong_key_without_repeating_it(mock, protocol):
    variable = f"{variables(protocol)}_API_KEY"
    with pytest.raises(UsageError, match=f"check {variable}") as caught:
        Caller(mock, mock.model("Hi.", protocol), **{variable: "sk-wrong-key"}).model.verify()
    assert "sk-wrong-key" not in str(caught.value)


def test_verify_names_the_variable_when_nothing_listens(model_at, protocol):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        model = model_at(unused.getsockname()[1])
        with pytest.raises(UsageError, match=f"check {variables(protocol)}_BASE_URL"):
            model.verify()
        assert model.window_tokens is None


@pytest.mark.parametrize(
    "answer",
    [
        NO_ROUTE,
        (404, {"error": {"message": "Invalid URL (GET /v1/models/mine)", "type": "invalid"}}),
        (401, "A proxy's own page"),
        (401, {"error": {"message": "Missing scopes: api.model.read", "type": "invalid"}}),
        (503, {"error": {"message": "Loading model", "type": "unavailable_error"}}),
        (200, {"data": [7]}),
        (200, {"data": [{"id": "other"}, {"id": "another", "context_length": 5000}]}),
    ],
)
def test_verify_passes_whatever_is_not_a_definite_no(model_at, answer):
    with server(answer, answer) as running:
        model = model_at(running.port)
        model.verify()
        assert model.window_tokens is None


def test_verify_gives_up_on_a_silent_server(model_at, monkeypatch):
    monkeypatch.setattr(lookup, "SECONDS", 0.05)
    with closing(Server(lambda exchange: exchange.wait(threading.Event()))) as running:
        model = model_at(running.port)
        model.verify()
        assert model.window_tokens is None


def test_llama_cpp_answers_to_any_name_and_tells_its_window(model_at):
    with server((200, LLAMA), NO_ROUTE) as running:
        model_at(running.port).verify()
        assert model_at(running.port).window_tokens == 4096


def test_ollama_disowns_a_model_on_its_own_route(model_at):
    listing = {"data": [{"id": "other:latest", "owned_by": "library"}]}
    missing = {"error": {"message": "model 'mine' not found", "type": "not_found_error"}}
    with server((200, listing), (404, missing)) as running, pytest.raises(UsageError):
        model_at(running.port).verify()


def test_a_published_window_is_asked_for_once_and_bounds_the_output(mock):
    name = mock.model("Hi.", window=8000)
    assert Caller(mock, name).model.window_tokens == 8000
    mock.server.drop_connections()
    assert Caller(mock, name).model.max_output_tokens == 2000
    assert mock.server.connections == 1
    policy = Policy().changed(context={"window_tokens": 5000})
    assert Caller(mock, name, policy).model.window_tokens == 5000
