import os
import subprocess
from functools import partial
from types import SimpleNamespace

import pytest

from cellblock.core.bundled import bundled

CART = """\
class Cart:
    def add(self, text):
        self.items.append(text)
        return self

    @checked
    def pay(self):
        return 1


def legacy():
    pass
"""


@pytest.fixture
def change(tmp_path, monkeypatch):
    """Gives the skill's functions for the diff that git makes between two trees."""
    monkeypatch.syspath_prepend(bundled("skills") / "diff-by-symbol")
    from diff_by_symbol import outline, show

    def git(*arguments):
        env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
        return subprocess.check_output(["git", *arguments], cwd=tmp_path, env=env).decode()

    def tree(files):
        git("rm", "-rqf", "--ignore-unmatch", ".")
        for name, text in files.items():
            (tmp_path / name).write_bytes(text.encode())
        git("add", ".")
        return git("write-tree").strip()

    def make(base, head):
        git("init", "-q")
        place = {"diff": git("diff", "-M", tree(base), tree(head)), "root": str(tmp_path)}
        return SimpleNamespace(outline=partial(outline, **place), show=partial(show, **place))

    return make


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_changes_are_grouped_by_symbol(change, newline):
    head = CART.replace("text):", "text, count=1):").partition("\n\n\ndef")[0]
    head += "\n\n    def clear(self):\n        self.items = []\n"
    diff = change({"a.py": CART.replace("\n", newline)}, {"a.py": head.replace("\n", newline)})
    assert sorted(diff.outline().splitlines()[2:]) == [
        "  added Cart.clear 10-11 +2 -0",
        "  changed Cart.add 2-4 +1 -1 signature: (self, text) -> (self, text, count=1)",
        "  removed legacy +0 -2",
    ]
    assert repr(diff.show("add")).splitlines()[2:] == [
        " -    def add(self, text):",
        "2+    def add(self, text, count=1):",
        "3         self.items.append(text)",
        "4         return self",
    ]


def test_of_a_long_signature_only_what_differs_is_given(change):
    base = f"def send({', '.join(f'option{number}=0' for number in range(30))}): ...\n"
    outline = change({"a.py": base}, {"a.py": base.replace("n25=0", "n25=1")}).outline()
    assert outline.endswith("signature: option25=0 -> option25=1")


def test_a_decorator_taken_by_a_new_function_shows_on_the_one_that_lost_it(change):
    head = CART.replace("@checked\n", "@checked\n    def ask(self): ...\n\n")
    outline = change({"a.py": CART}, {"a.py": head}).outline()
    assert "changed Cart.pay 9-10 +0 -1 signature: @checked (self) -> (self)" in outline


def test_a_renamed_class_does_not_hide_a_change_inside_it(change):
    head = CART.replace("Cart", "Basket").replace("return 1", "return 2")
    assert change({"a.py": CART}, {"a.py": head}).outline().splitlines()[2:] == [
        "  renamed Basket 1-8 +1 -1 was Cart",
        "  changed Basket.pay 6-8 +1 -1",
    ]


def test_files_of_every_kind_are_listed(change):
    base = {"gone.py": "def f(): ...\n", "old name.py": CART, "b.bin": "\0a", "q.sql": "-- a\n"}
    head = {'né"w.py': CART.upper(), "new name.py": CART, "b.bin": "\0b", "q.sql": "++ b"}
    assert change(base, head | {"empty file": ""}).outline().splitlines() == [
        "6 files, +13 -2",
        "b.bin (binary)",
        "empty file (new)",
        "gone.py +0 -1 (deleted)",
        "  removed f +0 -1",
        "new name.py (renamed from old name.py)",
        'né"w.py +12 -0 (new)',
        "q.sql +1 -1",
    ]


@pytest.mark.parametrize(
    ("name", "source", "symbol"),
    [
        ("a.go", "func (c *Cart) Add(n int) {\n\tuse(1)\n}\n", "Cart.Add 1-3"),
        ("a.rs", "impl Pay for Cart {\n  pub fn add() {\n    use(1);\n  }\n}\n", "Cart.add 2-4"),
        ("a.ts", "export const add = async (n) => {\n  use(1)\n}\n", "add 1-3"),
        ("a.js", "class A {\n  add(n) {\n    if (n) {\n      use(1)\n    }\n  }\n}\n", "A.add 2-6"),
        ("A.java", "class A {\n  public int add(int n) {\n    use(1);\n  }\n}\n", "A.add 2-4"),
        ("a.c", "static struct cart *add(int n)\n{\n\tuse(1);\n}\n", "add 1-4"),
        ("a.rb", "class A\n  def add?\n    use(1)\n  end\nend\n", "A.add? 2-4"),
        ("a.py", "def add():\n    print use(1)\n\nx = 3\n", "add 1-2"),
    ],
)
def test_other_languages_are_grouped_by_their_declarations(change, name, source, symbol):
    outline = change({name: source}, {name: source.replace("(1)", "(2)")}).outline()
    assert outline.splitlines()[2:] == [f"  changed {symbol} +1 -1"]


def test_a_long_function_is_shown_around_its_changes(change):
    base = "def long():\n" + "".join(f"    step({number})\n" for number in range(50))
    diff = change({"a.py": base}, {"a.py": base.replace("(30)", "(-30)")})
    lines = diff.show("long").splitlines()
    assert lines[2:5] == [" 1 def long():", "…", "29     step(27)"]
    assert len(lines) == 12
    assert len(diff.show("long", whole=True).splitlines()) == 54
    assert diff.show("a.py", limit=10).endswith("[2 more lines; give path= or raise limit=]")


def test_a_file_edited_since_is_shown_by_hunk(change, tmp_path):
    diff = change({"a.py": CART}, {"a.py": CART.replace("return 1", "return 2")})
    (tmp_path / "a.py").write_text("import os\n" + CART)
    assert "differs from the diff" in diff.outline()
    assert " 8+        return 2" in diff.show()


def test_a_large_file_does_not_crowd_others_out(change):
    many = "".join(f"def f{number}(): ...\n" for number in range(20))
    outline = change({}, {"a.py": many, "b.py": "def g(): ...\n"}).outline(limit=10)
    assert outline.splitlines()[1:] == [
        "a.py +20 -0 (new) [symbols left out; give path=]",
        "b.py +1 -0 (new)",
        "  added g 1-1 +1 -0",
    ]
