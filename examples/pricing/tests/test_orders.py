import pytest
from pricing.orders import Order


@pytest.fixture
def order():
    return Order(prices={"mug": 450, "filter": 35})


def test_an_empty_order_costs_nothing(order):
    assert order.total() == 0


def test_a_small_order_pays_for_shipping(order):
    order.add("mug", 2)
    assert order.total() == 900 + 790


def test_a_large_order_ships_free(order):
    order.add("mug", 30)
    assert order.total() == order.subtotal() == 12_825


def test_repeated_products_count_towards_one_discount(order):
    order.add("filter", 6)
    order.add("filter", 6)
    assert order.subtotal() == 399


def test_an_unknown_product_is_refused(order):
    with pytest.raises(KeyError):
        order.add("kettle")
