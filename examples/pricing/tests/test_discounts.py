import pytest
from pricing.discounts import discounted, percent_off


@pytest.mark.parametrize(("quantity", "percent"), [(1, 0), (9, 0), (24, 5), (120, 10), (500, 15)])
def test_larger_orders_get_more_off(quantity, percent):
    assert percent_off(quantity) == percent


def test_a_box_of_fifty_gets_ten_percent_off():
    assert discounted(200, 50) == 9000


def test_fractions_of_a_cent_go_to_the_customer():
    assert discounted(33, 11) == 344
