import io

import pytest
from compare.stored import LOSS, right, store_run, store_study
from report.showcase import raced
from rich.console import Console

from tuneoff import compare_runs
from tuneoff.report import format_count, format_duration, render_comparison, write_report

COSTS = {
    "train_seconds": 600.0,
    "peak_memory_bytes": 3 << 30,
    "checkpoint_bytes": 5 << 20,
    "trainable_parameters": 9_175_040,
    "forgetting": 0.05,
}


def shown(path, width=200):
    console = Console(file=io.StringIO(), width=width, color_system=None)
    console.print(render_comparison(compare_runs(path)))
    return console.file.getvalue()


def rows_of(text):
    return [line.split() for line in text.split("─\n")[1].split("\n\n")[0].splitlines()]


def test_the_best_comes_first_then_failures_then_the_baselines(tmp_path):
    candidates = {"broken": ["out_of_memory"], "weak": [right(100)], "strong": [right(300)]}
    text = shown(store_study(tmp_path, candidates, baseline=right(0)))
    assert [row[:2] for row in rows_of(text)] == [
        ["strong", "0.750"],
        ["weak", "0.250"],
        ["broken", "-"],
        ["baselines:"],
        ["untrained", "0.000"],
    ]
    assert "broken: It out_of_memory." in text


def test_the_lowest_loss_comes_first(tmp_path):
    text = shown(store_study(tmp_path, {"high": [[2.0, 2.1]], "low": [[1.0, 1.1]]}, metric=LOSS))
    assert rows_of(text)[0][0] == "low"
    assert "Lower loss is better." in text


def test_costs_show_in_true_units_and_unmeasured_ones_as_a_dash(tmp_path):
    a, b, *_ = rows_of(shown(store_study(tmp_path, {"a": [right(9)], "b": [right(1)]}, results={"a": COSTS})))
    assert " ".join(a[6:]) == "10.0 min 3.0 GiB 5.0 MiB 9.18M +0.050"
    assert b[6:] == ["-"] * 5


def test_seeds_and_amounts_of_data_get_columns_where_they_differ_and_the_dropped_are_named(tmp_path):
    text = shown(raced(tmp_path))
    assert "seeds   rows  examples" in text
    assert {row[0]: row[5:8] for row in rows_of(text)}["ia3-train200"] == ["3", "200", "600"]
    assert [row[0] for row in rows_of(text)[6:]] == ["baselines:", "tfidf", "majority", "untrained"]
    assert "Dropped after 3 seeds: ia3-train" in text
    narrow = shown(tmp_path, width=60)
    assert " rows" in narrow.split("─")[0].splitlines()[-1]
    assert "No room for lr, seeds" in narrow


def test_a_fallback_is_marked_and_explained(tmp_path):
    text = shown(store_run(tmp_path, "a", right(9), fallbacks={"train": "rows leak"}).path)
    assert rows_of(text)[0][0] == "a*"
    assert "a trained on the slower reference backend: rows leak." in text


def test_costs_from_other_hardware_are_marked(tmp_path):
    candidates = {"a": [right(300)], "b": [right(200)], "c": [right(1)]}
    study = store_study(tmp_path, candidates, results={"c": {"hardware": "T4"}})
    assert [row[0] for row in rows_of(shown(study))[:3]] == ["a", "b", "c*"]
    assert "| c (other hardware) |" in write_report(study, out=tmp_path / "r.md").read_text()


@pytest.mark.parametrize(
    ("name", "spelt"),
    [
        ("[red]a[/blue]:smile:", "[red]a[/blue]:smile:"),
        ("a\x1b[2J\x9b\x07", r"a\x1b[2J\x9b\x07"),
        ("a\nb\rc\u202e", r"a\nb\rc\u202e"),
    ],
)
def test_names_stay_text(tmp_path, name, spelt):
    text = shown(store_run(tmp_path, name, right(9)).path)
    assert rows_of(text)[0][0] == spelt
    assert text.replace("\n", "").isprintable()


def test_a_long_table_keeps_each_row_on_one_line_at_80_columns(tmp_path):
    for rank in range(25):
        store_run(tmp_path, f"lora/llama-3.2-3B-rank{rank}", right(rank, of=25), **COSTS)
    text = shown(tmp_path, width=80)
    rows = [line for line in text.split("─\n")[1].splitlines() if " GiB" in line]
    assert [row.split()[0] for row in rows] == [f"lora/llama-3.2-3B-rank{rank}" for rank in range(24, -1, -1)]
    assert "No room for params" in text
    assert "Best for their memory: lora/llama-3.2-3B-rank24." in text
    assert text.count("Undecided") == 2


def test_one_very_long_name_is_broken_and_costs_no_column(tmp_path):
    text = shown(store_run(tmp_path, "x" * 190, right(9), **COSTS).path, width=160)
    assert "9.18M" in text


@pytest.mark.parametrize(
    ("count", "text"), [(64, "64"), (28_672, "28.7k"), (999_999, "1M"), (3_210e6, "3.21B")]
)
def test_counts_have_three_digits(count, text):
    assert format_count(count) == text


@pytest.mark.parametrize(
    ("seconds", "text"), [(0.004, "0.004 s"), (42, "42 s"), (300, "5.0 min"), (7200, "2.0 h")]
)
def test_durations_never_round_to_zero(seconds, text):
    assert format_duration(seconds) == text
