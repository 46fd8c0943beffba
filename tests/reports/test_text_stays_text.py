import base64
import csv
import hashlib
import io
import json
import re
from html.parser import HTMLParser

from hypothesis import example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from cellblock.reports import markdown_text
from cellblock.reports.formats import FORMATS, render
from tests.support.reports import printed, saturated

PIECES = (
    *("<b>", "</pre>", "<script>", "<!--", "-->", "<img src=x>", "&amp;", "&#64;a", '"', "'"),
    *("[a](http://x.example)", "![a](b)", "[a]: b", "<http://x.example>", "[^1]", "[[a]]"),
    *("http://x.example", "www.x.example", "a@x.example", "@all", "#1", "!1", "~a", "%1", "GH-1"),
    *("deadbeef1", ":tada:", "$x$", "*", "_", "~~", "`", "``", "```", "~~~", "`" * 300, "\\", "|"),
    *(
        "# ",
        "> ",
        ">>>",
        "- ",
        "+ ",
        "1. ",
        "1)",
        "---",
        "===",
        "[ ]",
        "/close",
        "(",
        ")",
        ".",
        ":",
    ),
    *("::error::", "##[error]", "##vso[a]", "\x1b[2J", "\x9b", "\u202e", "[red]", "[/]", "=1", ";"),
    *(" ", " ", "    ", "\t", "\n", "\n", "\n\n", "\r", "\u2028", "\xa0", "word", "é", ","),
)
texts = st.lists(st.sampled_from(PIECES), min_size=1, max_size=12).map("".join)
jobs = st.sampled_from(["run", "review", "audit"])
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=40)
EVERYTHING = "\n".join(PIECES)

MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])
# What a forge turns into a link, a mention, an emoji or mathematics in text that is not code.
LINKED = re.compile(r"@|[#!~%&$^]\w|://|www\.|GH-\d|\b[0-9a-f]{7,}\b|:\w+:|[\[<]")
OBEYED = re.compile(r"^\s*::|##(vso)?\[|[\x00-\x08\x0b-\x1f\x7f-\x9f\u202e\u2028]", re.MULTILINE)


def parsed(markdown):
    """The kinds of token in it, and its text outside code."""
    blocks = MARKDOWN.parse(markdown)
    inline = [child for token in blocks for child in token.children or ()]
    prose = "\n".join(token.content for token in inline if token.type == "text")
    return [token.type for token in blocks + inline], prose


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes = set(), set()
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes |= {name for name, _ in attrs}

    def handle_comment(self, data):
        self.tags.add("comment")


@settings(seeded, max_examples=400)
@given(texts)
@example(EVERYTHING)
def test_prose_is_only_words_and_code(text):
    markdown = markdown_text.prose(text)
    kinds, prose = parsed(markdown)
    plain = {"paragraph_open", "paragraph_close", "inline", "text", "hardbreak"}
    assert set(kinds) <= plain | {"code_inline", "fence"}
    assert not LINKED.search(prose)
    assert not re.search("^(/|>>>)", markdown, re.MULTILINE)
    assert markdown.count("word") == text.count("word")


@seeded
@given(texts.filter(str.strip), jobs)
@example(EVERYTHING, "review")
def test_markdown_keeps_its_own_structure(text, job):
    markdown = render(saturated(text, job), "md")
    kinds, prose = parsed(markdown)
    usual, _ = parsed(render(saturated("a_b", job), "md"))
    assert set(kinds) <= {*usual, "hardbreak"}
    for kind in ("heading_open", "td_open", "blockquote_open", "hr", "list_item_open"):
        assert kinds.count(kind) == usual.count(kind), kind
    assert not LINKED.search(prose)
    assert not re.search("^/", markdown, re.MULTILINE)


def test_code_is_shown_exactly():
    script = "#!/bin/sh\n/bin/true\n```\n\tcat <a >b"
    assert MARKDOWN.parse(markdown_text.block(script))[0].content == script + "\n"
    for path in ("<b>bold.py", 'two  words "quoted"\ttab.py', "`a`.py", " données/計算.py"):
        assert MARKDOWN.parseInline(markdown_text.code(path))[0].children[0].content == path


def test_ordinary_sentences_are_left_readable():
    said = "It's 10.5% off (see a_b.py), e.g. `x = 1` and/or f(x)."
    shown = "It's 10.5% off (see `a_b.py`), e.g. `x = 1` and/or `f(x)`."
    assert markdown_text.prose(said) == shown


@seeded
@given(texts, jobs)
@example(EVERYTHING, "review")
@example(EVERYTHING, "audit")
def test_no_format_holds_a_command_a_tag_or_a_formula(text, job):
    report = saturated(text, job)
    outputs = {format: render(report, format) for format in FORMATS}
    for name, output in (outputs | {"terminal": printed(report)}).items():
        assert not OBEYED.search(output), name

    page, usual = Page(outputs["html"]), Page(render(saturated("`a`", job), "html"))
    assert page.tags <= usual.tags and page.attributes <= usual.attributes

    for delimiter in ",;\t":
        rows = list(csv.reader(io.StringIO(outputs["csv"]), delimiter=delimiter))
        assert not [cell for row in rows for cell in row if re.match(r"\s*[-=+@]", cell)]

    message = json.loads(outputs["sarif"])["runs"][0]["results"][0]["message"]["text"]
    assert not re.search(r"[\[\]]", re.sub(r"\\.", "", message))


def test_the_terminal_reads_no_markup_and_wraps_no_command_to_a_line_start():
    text = "[red]x[/] :tada: [link=http://x.example]y[/link] " + "word ::error::z " * 20
    for width in range(30, 50, 3):
        output = printed(saturated(text), force_terminal=True, width=width)
        plain = re.sub(r"\x1b\[[\d;]*m", "", output)
        assert "[red]x[/] :tada:" in plain
        assert not OBEYED.search(plain)


def test_the_page_loads_nothing_and_its_policy_allows_only_its_own_style():
    html = render(saturated("`a`"), "html")
    page, style = Page(html), re.search(r"(?s)<style>(.*)</style>", html)[1]
    assert not page.tags & {"script", "img", "a", "link", "iframe", "form"}
    assert not page.attributes & {"src", "href", "style"}
    digest = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    assert f"default-src 'none'; style-src 'sha256-{digest}'" in html.replace("&#43;", "+")
