"""Orders and their totals."""

from dataclasses import dataclass, field

from .discounts import discounted

SHIPPING_CENTS = 790
FREE_SHIPPING_FROM = 10_000


@dataclass
class Order:
    prices: dict[str, int]
    quantities: dict[str, int] = field(default_factory=dict)

    def add(self, product: str, quantity: int = 1) -> None:
        if product not in self.prices:
            raise KeyError(f"no price for {product}")
        if quantity < 1:
            raise ValueError("the quantity must be at least 1")
        self.quantities[product] = self.quantities.get(product, 0) + quantity

    def subtotal(self) -> int:
        return sum(discounted(self.prices[name], count) for name, count in self.quantities.items())

    def total(self) -> int:
        subtotal = self.subtotal()
        ships_free = subtotal >= FREE_SHIPPING_FROM or not self.quantities
        return subtotal if ships_free else subtotal + SHIPPING_CENTS
