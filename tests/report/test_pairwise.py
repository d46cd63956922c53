import random

import pytest
from compare.stored import EXACT, LOSS, right, store_run, store_study
from report.showcase import answered, of_outputs, page_data

from tuneoff import compare_runs, run_study
from tuneoff.report import save_report, write_report
from tuneoff.report.answers import OUTCOMES
from tuneoff.report.document import Document
from tuneoff.spec import MetricRef, load_study


def pairwise(*paths, **options):
    return Document(compare_runs(*paths, **options)).pairwise


def by_outcome(counts):
    return {outcome: count for outcome, count in zip(OUTCOMES, counts, strict=True) if count}


def gained_ids(found, winner, loser):
    return {item.id for item in found.items if item.gains[winner] > item.gains[loser]}


def test_wrong_unparsed_and_cut_off_answers_are_told_apart(tmp_path):
    answered(tmp_path, "a", [1, 1, 1, 1, {"score": 1, "cut_off": True}, 0])
    lost = [0, {"score": 0, "parsed": False}, {"score": 0, "parsed": False, "cut_off": True}]
    answered(tmp_path, "b", [*lost, 1, 0, 1])
    found = pairwise(tmp_path)
    assert by_outcome(found.gained[0][1]) == {"wrong": 2, "unparsed": 1, "cut off": 1}
    assert by_outcome(found.gained[1][0]) == {"wrong": 1}
    assert (gained_ids(found, 0, 1), gained_ids(found, 1, 0)) == ({"0", "1", "2", "4"}, {"5"})

    text = write_report(tmp_path, out=tmp_path / "r.md").read_text()
    assert "| b | 4 (2 wrong, 1 unparsed, 1 cut off) | 1 (1 wrong) | +0.500" in text
    assert "| 5 (lost) | r | a 5 (wrong) | b 5 (right) |" in text
    assert "| b | 33% | 33% | 17% | 17% |" in text
    assert "b: 33% of the outputs held no answer. For labels, generate.constrain rules that out." in text


def test_an_item_is_gained_on_its_mean_over_seeds_and_shows_the_seeds_that_differ(tmp_path):
    for seed, (ours, theirs) in enumerate([([0, 1], [1, 0]), ([1, 0], [0, 1]), ([1, 0], [0, 0])]):
        answered(tmp_path, "a", [{"score": score, "output": f"a{seed}"} for score in ours], seed=seed)
        answered(tmp_path, "b", [{"score": score, "output": f"b{seed}"} for score in theirs], seed=seed)
    [item] = pairwise(tmp_path).items
    assert (item.id, item.attempts[0].best.output, item.attempts[1].worst.output) == ("0", "a1", "b1")


def test_items_are_paired_by_id_whatever_their_order_on_disk(tmp_path):
    answered(tmp_path, "a", [1, 1, 0])
    folder = answered(tmp_path, "b", [1, 0, 0])
    folder.write_predictions(reversed(folder.read_predictions()))
    assert [item.id for item in pairwise(tmp_path).items] == ["1"]


def test_under_the_loss_the_lower_gains_and_nothing_is_called_wrong(tmp_path):
    found = pairwise(
        store_study(tmp_path, {"high": [[0.9, 0.5, 0.4]], "low": [[0.2, 0.3, 0.6]]}, metric=LOSS)
    )
    assert found.names == ("low", "high")
    assert (by_outcome(found.gained[0][1]), by_outcome(found.gained[1][0])) == ({"scored": 2}, {"scored": 1})


def test_a_named_metric_uses_its_own_scores(tmp_path):
    f1 = MetricRef(name="f1", fingerprint="f1", higher_is_better=True)
    for name, own, others in (("a", [1, 1], (0.5, 1)), ("b", [0, 0], (1, 1))):
        run = answered(tmp_path, name, own)
        run.add_scores(f1, [run.read_predictions()[0].model_copy(update={"score": each}) for each in others])
    assert pairwise(tmp_path, metric=EXACT.name).names == ("a", "b")
    found = pairwise(tmp_path, metric="f1")
    assert (found.names, by_outcome(found.gained[0][1])) == (("b", "a"), {"partly right": 1})


def test_candidates_tested_on_other_items_are_never_paired(tmp_path):
    answered(tmp_path, "a", [1, 1, 1])
    answered(tmp_path, "b", [0, 1, 0])
    answered(tmp_path, "elsewhere", [0, 0, 0], test="other items")
    assert pairwise(tmp_path).names == ("a", "b")


def test_a_pairs_interval_is_the_verdicts_also_where_their_seeds_differ(tmp_path):
    for seed, count in ((0, 300), (1, 320)):
        store_run(tmp_path, "a", right(count), seed=seed)
        store_run(tmp_path, "b", right(count - 280), seed=seed + 5)
    gap = pairwise(tmp_path).differences[0, 1]
    assert (
        f"0.700 better than b (95% interval {gap.low:.3f} to {gap.high:.3f})"
        in compare_runs(tmp_path).verdict.text
    )


def test_under_a_corpus_metric_with_groups_the_difference_is_the_whole_scores(tmp_path):
    true, rows = ["common"] * 16 + ["rare"] * 4, [{"document": at // 2} for at in range(20)]
    outputs = {"lazy": ["common"] * 20, "keen": ["common"] * 11 + ["rare"] * 9}
    out = of_outputs(tmp_path, true, outputs, rows=rows, data={"group": "document"}, metric="macro-f1")
    found = pairwise(out)
    assert (found.names, sum(found.gained[0][1]), sum(found.gained[1][0])) == (("keen", "lazy"), 4, 5)
    assert found.differences[0, 1].mean == pytest.approx((22 / 27 + 8 / 13) / 2 - (32 / 36) / 2)
    assert "macro-f1 over all items" in found.notes
    assert "10 groups" in found.notes
    assert found.seeded == (False, False)
    assert [item.prompt for item in found.items] == [None] * 9


def test_every_pair_that_differs_has_an_example_even_where_few_items_do(tmp_path):
    for rank in range(6):
        answered(tmp_path, f"c{rank}", [float(item != 50 * rank) for item in range(300)])
    found = pairwise(tmp_path)
    for a in range(6):
        assert all(gained_ids(found, a, b) == {str(50 * int(found.names[b][1]))} for b in range(6) if b != a)


def test_a_large_test_set_with_long_outputs_adds_little_and_is_counted_in_full(tmp_path):
    draw = random.Random(0)
    for name, every in (("a", 2), ("b", 5)):
        rows = [
            {"score": item % every == 0, "output": draw.randbytes(400).hex() + "=42"} for item in range(5000)
        ]
        answered(tmp_path, name, rows)
    page = write_report(tmp_path, out=tmp_path / "r.html")
    found = page_data(page)["pairwise"]
    assert (sum(found["gained"][0][1]), sum(found["gained"][1][0])) == (2000, 500)
    assert page.stat().st_size < 100_000
    assert all(text.endswith("=42") for text in found["texts"] if text and text != "r")


@pytest.mark.slow
@pytest.mark.usefixtures("workers_here")
def test_prompts_are_never_the_few_shot_ones_which_hold_training_rows(study, tmp_path):
    settings = study(candidates=["few-shot"], baselines=["untrained", "tfidf"])
    found = Document(run_study(settings, tmp_path, quiet=True)).pairwise
    assert found.names[0] == "few-shot"
    assert {item.prompt.count("Question: ") for item in found.items} == {1}


@pytest.mark.slow
@pytest.mark.usefixtures("workers_here")
def test_a_real_study_shows_its_prompts_and_curves_and_a_study_file_that_loads(study, colours, tmp_path):
    settings = study(candidates=["lora", "full"], metric="loss", train={"lr": 1e-2})
    comparison = run_study(settings, tmp_path, quiet=True)
    rows = dict(line.split(",") for line in colours.read_text().splitlines())
    items = Document(comparison).pairwise.items
    assert items
    for item in items:
        text = item.prompt.partition("Question: ")[2].removesuffix("\nAnswer:")
        assert rows[text] == item.reference.strip()

    page = save_report(comparison, tmp_path / "r.html")
    titles = {chart["title"].partition(" (")[0] for chart in page_data(page)["curves"]}
    assert {"Training loss", "Validation loss", "Peak memory"} <= titles
    assert "Where the time went" in page.read_text()
    [recipe] = Document(comparison).recipes
    beside_out = tmp_path.parent / "again.yaml"  # The recipe's paths start at the folder that holds `out`.
    beside_out.write_text(recipe.study)
    assert load_study(beside_out) == load_study(settings)
