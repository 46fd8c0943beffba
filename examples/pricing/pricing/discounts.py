"""Volume discounts."""

# From this many units of one product, this percentage comes off.
TIERS = [(10, 5), (50, 10), (200, 15)]


def percent_off(quantity: int) -> int:
    percent = 0
    for minimum, rate in TIERS:
        if quantity >= minimum:
            percent = rate
    return percent


def discounted(unit_cents: int, quantity: int) -> int:
    """The price of `quantity` units, rounded down in the customer's favour."""
    return unit_cents * quantity * (100 - percent_off(quantity)) // 100
