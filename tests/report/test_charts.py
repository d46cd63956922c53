import math
import re

import pytest
from compare.stored import LOSS, right, store_run, store_study
from report.showcase import page_data, raced, showcase, write_log

from tuneoff import compare_runs
from tuneoff.report import write_report


def charts(group, *paths, out):
    data = page_data(write_report(*paths, out=out / "r.html"))
    for chart in data[group]:
        chart["by_name"] = {data["names"][series["who"]]: series for series in chart["series"]}
        chart["joined"] = [[list(chart["by_name"])[place] for place in path] for path in chart["paths"] or ()]
    return {chart["title"]: chart for chart in data[group]}


@pytest.fixture(scope="module")
def shown(tmp_path_factory):
    return showcase(tmp_path_factory.mktemp("showcase"))


def test_each_cost_has_its_front_its_unit_and_the_untrained_level(shown, tmp_path):
    found = charts("tradeoffs", shown, out=tmp_path)
    assert found["Peak memory"]["joined"] == found["Forgetting"]["joined"] == [["lora", "ia3"]]
    assert found["Saved size"]["joined"] == [["lora", "ia3", "prompt"]]
    memory = found["Peak memory"]
    assert (memory["x_title"], memory["by_name"]["full"]["x"]) == ("Peak memory (GiB)", [3300 / 1024])
    assert "huge" not in memory["by_name"]
    assert memory["levels"] == [{"name": "untrained", "y": pytest.approx(0.08, abs=0.02)}]
    assert [title for title, chart in found.items() if chart["log_x"]] == ["Saved size", "Trained parameters"]


def test_lines_join_the_amounts_of_data_of_one_method_above_every_baseline(tmp_path):
    [chart] = charts("training_rows", raced(tmp_path), out=tmp_path).values()
    assert sorted(chart["joined"]) == [
        [f"{method}-train{rows}" for rows in (200, 800, 3200)] for method in ("ia3", "lora")
    ]
    assert (chart["by_name"]["ia3-train800"]["x"], chart["by_name"]["ia3-train800"]["y"]) == ([800], [0.58])
    levels = {level["name"]: level["y"] for level in chart["levels"]}
    assert levels == {"untrained": 0, "majority": 0.02, "tfidf": 0.55}


def test_the_race_says_who_left_when_and_draws_the_bound_closing_on_the_margin(tmp_path):
    comparison = compare_runs(raced(tmp_path))
    [chart] = charts("race", tmp_path, out=tmp_path).values()
    pick = chart["by_name"][comparison.verdict.pick]
    assert pick["x"] == [3, 4, 5, 6, 7]
    assert pick["y"][0] > chart["levels"][0]["y"] == 0.03
    assert pick["y"][-1] == pytest.approx(comparison.verdict.regret, abs=1e-5)
    assert chart["by_name"]["lora-train800"]["x"] == [3]

    text = write_report(tmp_path, out=tmp_path / "r.md").read_text().partition("## The race")[2]
    first, second = (line for line in text.splitlines() if line.startswith(("| 3 |", "| 4 |")))
    assert all(name in first for name in ("ia3-train200", "lora-train200", "ia3-train800"))
    assert "| 2 | lora-train800 (behind " in second


def test_one_seed_and_one_amount_of_data_make_no_race_and_no_chart(tmp_path):
    page = write_report(store_study(tmp_path, {"a": [right(300)], "b": [right(9)]}), out=tmp_path / "r.html")
    assert re.findall(r'<section id="(\w+)"', page.read_text()) == [
        "scores",
        "breakdowns",
        "why",
        "provenance",
    ]


def test_under_the_loss_the_front_holds_the_lowest(tmp_path):
    costs = {name: {"train_seconds": seconds} for name, seconds in (("a", 10), ("b", 20), ("c", 30))}
    scores = {"a": [[2.0, 2.1]], "b": [[3.0, 3.1]], "c": [[1.0, 1.1]]}
    study = store_study(tmp_path, scores, metric=LOSS, results=costs)
    assert charts("tradeoffs", study, out=tmp_path)["Training time"]["joined"] == [["c", "a"]]


def test_a_search_shows_every_rate_the_chosen_one_and_those_that_diverged(shown, tmp_path):
    found = charts("learning_rates", shown, out=tmp_path)
    assert list(found) == ["Validation loss after 10 steps", "Validation loss after 20 steps"]
    lora = found["Validation loss after 10 steps"]["by_name"]["lora"]
    assert lora["x"] == pytest.approx([1e-4, 10**-3.5, 1e-3, 10**-2.5, 1e-2])
    assert (lora["y"], lora["chosen"]) == ([1.2, 0.45, 0.2, 0.45, None], 1e-3)


def test_candidates_that_differ_only_in_rate_are_joined(tmp_path):
    for name, method, lr in (("fast", "a", 1e-2), ("slow", "a", 1e-4), ("other", "b", 1e-3)):
        folder = store_run(tmp_path / name, method, right(3, of=9))
        spec, kept = folder.read_spec(), (folder.read_predictions(), folder.read_result())
        folder.reset(spec.model_copy(update={"name": name, "source": spec.source.with_training(lr=lr)}))
        folder.write_predictions(kept[0])
        folder.write_result(kept[1])
    [chart] = charts("learning_rates", *sorted(tmp_path.iterdir()), out=tmp_path).values()
    assert (list(chart["by_name"]), chart["joined"]) == (["slow", "other", "fast"], [["slow", "fast"]])


def test_a_curve_is_the_mean_and_range_over_seeds(tmp_path):
    for seed, losses in enumerate([[4.0, 1.0], [2.0, 2.0], [3.0, 6.0]]):
        write_log(store_run(tmp_path, "a", right(1, of=2), seed=seed).metrics, losses)
    curve = charts("curves", tmp_path, out=tmp_path)["Training loss"]["by_name"]["a"]
    assert [curve[key] for key in ("x", "low", "y", "high")] == [[1, 2], [2, 1], [3, 3], [4, 6]]


def test_a_long_curve_is_thinned_but_keeps_its_end_its_peaks_and_its_gaps(tmp_path):
    losses = [math.nan if step == 500 else 2.0 for step in range(1, 1001)]
    events = {step: {"peak_heat": 90 if step == 333 else 50} for step in range(1, 400)}
    found = charts("curves", write_log(tmp_path / "a.jsonl", losses, validation=events), out=tmp_path)
    loss = found["Training loss"]["by_name"]["a"]
    assert len(loss["x"]) <= 160
    assert (loss["x"][-1], loss["y"].count(None), set(loss["y"])) == (1000, 1, {2.0, None})
    assert set(found["peak_heat"]["by_name"]["a"]["y"]) == {50, 90}


def test_time_is_split_by_phase_with_the_rest_as_other(shown, tmp_path):
    text = write_report(shown, out=tmp_path / "r.md").read_text()
    assert "|  | train | test | validate | load | other |" in text
    assert "| full | 95 s | 21 s | 6 s | 4 s | 2 s |" in text


def test_the_page_shows_caveats_then_provenance_and_the_studys_command(shown, tmp_path):
    text = write_report(shown, out=tmp_path / "r.html").read_text().partition("<main>")[2]
    parts = [
        "Take lora.",
        "huge: It out_of_memory.",
        "virtual tokens cannot be packed",
        "2 test rows also occur in train.",
        "is at the edge of those tried",
        "A100",
        f"tuneoff run &#39;my study.yaml&#39; --out {shown.name}",
    ]
    places = [text.index(part) for part in parts]
    assert places == sorted(places)


def test_pefts_63_results_are_all_drawn_in_a_small_file(real_data, tmp_path):
    results = real_data / "peft-harness" / "results"
    found = charts("curves", results, out=tmp_path)
    assert len(found["Training loss"]["by_name"]) == 63
    assert found["Training loss"]["by_name"]["lora/llama-3.2-3B-rank32"]["x"] == list(range(250, 5001, 250))
    assert (tmp_path / "r.html").stat().st_size < 6_000_000
