import genai_prices
import pytest

from cellblock.core.policy import Policy
from cellblock.core.results import Usage
from cellblock.providers.prices import find_listing
from tests.support.providers.caller import Caller

USAGE = Usage(input_tokens=1000, cache_read_tokens=600, cache_write_tokens=100, output_tokens=50)


def priced(name, **price):
    return Policy().changed(budget={"prices": {name: price}})


def test_an_unknown_price_is_none_and_never_zero(caller):
    assert caller("Hi.")().usage.cost_usd is None


@pytest.mark.parametrize("key", ["anthropic:claude-sonnet-5", "claude-sonnet-5"])
def test_the_policys_price_wins_and_counts_cached_tokens(mock, key):
    policy = priced(key, input=10, output=100, cache_read=1, cache_write=20)
    cost = Caller(mock, "anthropic:claude-sonnet-5", policy).model.cost(USAGE)
    assert cost == pytest.approx((300 * 10 + 600 * 1 + 100 * 20 + 50 * 100) / 1e6)


def test_a_reply_carries_its_cost_and_cached_tokens_default_to_the_input_price(mock, protocol):
    name = mock.model("Hi.", protocol)
    ask = Caller(mock, name, priced(name, input=2, output=8))
    ask()
    usage = ask().usage
    assert usage.cache_read_tokens
    assert usage.cost_usd == pytest.approx((usage.input_tokens * 2 + usage.output_tokens * 8) / 1e6)


def test_a_free_model_costs_zero(mock):
    assert Caller(mock, "compat:x", priced("x", input=0, output=0)).model.cost(USAGE) == 0


@pytest.mark.parametrize("name", ["anthropic:claude-haiku-4-5", "openai:gpt-5", "compat:gpt-5"])
def test_list_prices_and_windows_come_from_genai_prices(mock, name):
    model = Caller(mock, name).model
    tokens = genai_prices.Usage(**USAGE.model_dump(exclude={"cost_usd"}))
    expected = genai_prices.calc_price(tokens, name.partition(":")[2])
    assert model.cost(USAGE) == pytest.approx(float(expected.total_price))
    assert model.cost(USAGE) < model.cost(Usage(input_tokens=1000, output_tokens=50))
    assert model.window_tokens == expected.model.context_window


def test_an_open_model_has_a_price_only_at_a_seller_of_it():
    assert find_listing("https://openrouter.ai/api/v1", "openai/gpt-oss-120b").cost(USAGE)
    assert find_listing("https://api.openai.com/v1", "codex-mini").cost(USAGE)
    assert find_listing("http://127.0.0.1:8080/v1", "gpt-oss-120b") is None
    assert find_listing("https://llm.example/v1", "gpt-oss-120b") is None
