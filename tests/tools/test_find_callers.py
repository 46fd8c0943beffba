import pytest

from cellblock.core.bundled import bundled

TREE = {
    "src/shop/__init__.py": "from .prices import parse as read_price\n",
    "src/shop/prices.py": "def parse(text):\n    return text\n",
    "src/shop/json.py": "def loads(text): ...\n",
    "src/shop/cart.py": """\
import json
from . import prices
from .prices import parse as read

class Base:
    def total(self): ...
    def pay(self):
        return self.total()

class Cart(Base):
    def total(self):
        "parse(this) is only text"
        return super().total() + read(
            "1",
        )
    def load(self, lines):
        return map(prices.parse, json.loads(lines)), self.total()

class Gift(Cart):
    def wrap(self):
        return self.total()

class Other:
    def total(self):
        return self.total()
""",
    "tests/test_shop.py": """\
import ast
import shop.prices as p
from shop import read_price
from shop.cart import *

def test(thing, other: Other):
    read_price("1")
    p.parse("2")
    ast.parse("3")
    thing.parse("4")
    cart = Cart()
    cart.total()
    other.total()

def shadowed(read_price):
    read_price("5")
""",
    "old.py": "print 'x', parse(1)\n",
    "a.py": "from b import parse\nparse(1)\n",
    "b.py": "from a import parse\n",
    ".venv/lib.py": "parse(1)\n",
}


@pytest.fixture
def callers(tmp_path, monkeypatch):
    for name, text in TREE.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.syspath_prepend(bundled("skills") / "find-callers")
    from find_callers import callers

    return lambda *arguments, **keywords: callers(*arguments, root=str(tmp_path), **keywords)


def calls(found):
    return [(u.path.rpartition("/")[2], u.line, u.scope, u.sure) for u in found if u.kind == "call"]


@pytest.mark.parametrize("symbol", ["prices.parse", "shop.read_price", "src/shop/prices.py::parse"])
def test_calls_are_found_through_aliases_and_re_exports(callers, symbol):
    assert [call for call in calls(callers(symbol)) if call[3]] == [
        ("cart.py", 13, "Cart.total", True),
        ("test_shop.py", 7, "test", True),
        ("test_shop.py", 8, "test", True),
    ]


def test_what_cannot_be_resolved_is_marked_and_namesakes_are_left_out(callers):
    doubtful = [call[:2] for call in calls(callers("prices.parse")) if not call[3]]
    assert doubtful == [("old.py", 1), ("test_shop.py", 10)]


def test_a_bare_name_finds_everything_of_that_name(callers):
    assert [call[1] for call in calls(callers("parse", "tests"))] == [7, 8, 9, 10]
    assert [call[1] for call in calls(callers("parse", "a.py"))] == [2]


def test_a_method_is_found_through_inheritance_and_known_types(callers):
    assert calls(callers("Cart.total")) == [
        ("cart.py", 8, "Base.pay", False),
        ("cart.py", 17, "Cart.load", True),
        ("cart.py", 21, "Gift.wrap", True),
        ("test_shop.py", 12, "test", True),
    ]


def test_a_constructor_is_called_by_its_class_name(callers):
    assert calls(callers("Cart.__init__")) == [("test_shop.py", 11, "test", True)]


def test_a_module_inside_a_package_is_not_taken_for_the_library_of_its_name(callers):
    assert calls(callers("shop.json.loads")) == []
    assert calls(callers("json.loads")) == [("cart.py", 17, "Cart.load", True)]


def test_a_short_listing_keeps_calls_and_says_what_it_left_out(callers):
    assert repr(callers("prices.parse", "src", limit=3)).splitlines()[:7] == [
        "prices.parse: 1 definition, 1 call, 1 reference, 2 imports",
        "src/shop/prices.py",
        "  1 def: def parse(text):",
        "src/shop/cart.py",
        '  13 call in Cart.total: return super().total() + read("1")',
        "  17 reference in Cart.load: return map(prices.parse, json.loads(lines)), self.total()",
        "[2 more, most in src/shop/__init__.py (1), src/shop/cart.py (1); "
        "give path= or raise limit=]",
    ]


def test_bad_arguments_are_explained(callers):
    with pytest.raises(ValueError, match="Give a name"):
        callers("def parse")
    with pytest.raises(FileNotFoundError, match="absent is not in"):
        callers("parse", "absent")
