"""Names and outputs come from anywhere, and each format is read back by a parser that is not ours."""

import csv
from dataclasses import replace
from html.parser import HTMLParser

import pytest
from compare.stored import right, store_run
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from report.showcase import HOSTILE, answered, page_data

from tuneoff import compare_runs
from tuneoff.compare import Verdict
from tuneoff.report import save_report, write_report

MARKUP = [
    HOSTILE,
    "<!--<script>",
    "# `a` **b** _c_ ~~d~~ ![e](f) \\|",
    "1. <b>",
    "- http://a.example $x$ @me",
]


class Parsed(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, [name for name, _ in attributes]))

    def handle_data(self, text):
        self.texts.append(text)


def as_html(markdown):
    return Parsed(MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(markdown.read_text()))


def two_candidates(out, text):
    """The text is the winner's name, its output, the reference and the reason for a fallback."""
    for seed in (0, 1):
        answered(out, text, [{"score": 1.0, "output": text, "reference": text}] * 40, seed=seed)
        answered(out, "rival", [0.0] * 40, seed=seed, fallbacks={"train": text})
    return out


@pytest.fixture(scope="module")
def harmless(tmp_path_factory):
    out = two_candidates(tmp_path_factory.mktemp("harmless"), "plain")
    return Parsed(write_report(out, out=out / "r.html").read_text()), as_html(
        write_report(out, out=out / "r.md")
    )


@pytest.mark.parametrize("text", MARKUP)
def test_markup_adds_no_element_to_the_page(tmp_path, harmless, text):
    page = write_report(two_candidates(tmp_path, text), out=tmp_path / "r.html")
    parsed = Parsed(page.read_text())
    assert parsed.tags == harmless[0].tags
    assert text in parsed.texts
    assert text in page_data(page)["pairwise"]["texts"]


@pytest.mark.parametrize("text", MARKUP)
def test_markup_adds_no_element_to_the_markdown(tmp_path, harmless, text):
    parsed = as_html(write_report(two_candidates(tmp_path, text), out=tmp_path / "r.md"))
    assert parsed.tags == harmless[1].tags
    assert {text, f"{text} (right)"} <= set(parsed.texts)


def test_any_punctuation_in_a_verdict_reads_back_from_markdown(tmp_path):
    comparison = compare_runs(store_run(tmp_path, "a", "failed").path)

    @given(st.text("\\`*_{}[]()<>#+-=.!|~&;:$@ a1", min_size=1).map(str.strip).filter(bool))
    def reads_back(text):
        changed = replace(comparison, verdict=Verdict("undecided", None, text))
        parsed = as_html(save_report(changed, tmp_path / "r.md"))
        assert (parsed.tags[1][0], parsed.texts[2]) == ("p", text)

    reads_back()


@pytest.mark.parametrize("name", ["=1+1", "+1", "-1+2", "@SUM(A1)", " =1", "\ufeff=1", "\uff1d1"])
def test_a_name_that_a_spreadsheet_would_run_gets_an_apostrophe(tmp_path, name):
    run = store_run(tmp_path, name, right(1, of=4), forgetting=-0.25)
    with write_report(run.path, out=tmp_path / "r.csv").open(newline="") as file:
        [row] = csv.DictReader(file)
    assert (row["name"], row["forgetting"]) == ("'" + name, "-0.25")


def test_tabs_quotes_and_line_breaks_start_no_new_cell(tmp_path):
    run = store_run(tmp_path, '\t=1,"=2"\r\n=3', right(1, of=4))
    with write_report(run.path, out=tmp_path / "r.csv").open(newline="") as file:
        [row] = csv.DictReader(file)
    assert row["name"] == r'\t=1,"=2"\r\n=3'


def test_characters_that_reorder_text_are_spelt_out(tmp_path):
    out = two_candidates(tmp_path, "a\u202eb\x00")
    for name in ("r.html", "r.md", "r.csv"):
        text = write_report(out, out=tmp_path / name).read_text()
        assert r"\u202eb" in text
        assert not {"\u202e", "\x00"} & set(text)
