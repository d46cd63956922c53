"""A quick version of benchmarks/verdict.py, on the cells where the verdict is most often wrong."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from tuneoff.compare import decide
from tuneoff.compare.intervals import Sample

simulation = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/verdict.py")))
Cell = simulation.Cell


@pytest.mark.parametrize("cell", [Cell("8 points", 200), Cell("none", 50)], ids=str)
def test_wrong_claims_are_rare(cell):
    # 6%, and two standard errors of so few studies.
    assert max(simulation.error_rates(cell, 200).values()) <= 0.09


@pytest.mark.full
@pytest.mark.parametrize("cell", simulation.GRID, ids=str)
def test_wrong_claims_are_rare_in_every_cell(cell):
    assert max(simulation.error_rates(cell, 4000).values()) <= 0.06


def test_false_winners_are_rare_between_real_seeds_of_one_model(real_data):
    scores = simulation.read_real(real_data / "seed-noise/stress-antonymy.txt")
    assert max(simulation.real_error_rates(scores, 1319, 400).values()) <= 0.06


def test_a_lead_of_six_points_wins_in_few_runs():
    found = simulation.power(Cell("modest", 1319), [0, 0.06], 150)
    assert found["winner"] >= 0.98
    assert found["runs"] <= 8


def test_ten_equals_mostly_tie():
    assert simulation.power(Cell("modest", 1319), [0] * 10, 60)["tie"] >= 0.8


def test_intervals_cover_macro_f1_with_rare_classes():
    assert min(simulation.macro_f1_coverage(300, 300)) >= 0.93


def test_intervals_cover_groups_only_when_told_of_them():
    assert min(simulation.group_coverage(30, 400)) >= 0.92
    assert max(simulation.group_coverage(30, 100, told=False)) < 0.8


@pytest.mark.parametrize("accuracy", [0.5, 0.95])
def test_simulated_candidates_have_the_accuracy_that_they_are_said_to_have(accuracy):
    hurdles = np.array(list(simulation.studies_of(Cell("one unstable", 50), 500, candidates=2)))
    assert simulation.answers(hurdles, accuracy).mean(axis=(0, 2, 3)) == pytest.approx(accuracy, abs=0.01)


def test_a_simulated_race_ends_as_decide_does_without_the_seeds_that_were_never_run():
    studies = [
        list(map(simulation.answers, hurdles, [0.5, 0.4, 0.5 + 0.04 * (number % 3)]))
        for number, hurdles in enumerate(simulation.studies_of(Cell("modest", 300), 12, candidates=3))
    ]
    [race] = map(simulation.run_race, simulation.in_batches(list(map(Sample.of, each)) for each in studies))
    kinds = set()
    for scores, seeds, picks, regrets in zip(studies, race.seeds, race.picks, race.regrets, strict=True):
        decision = decide({str(at): each[: seeds[at]] for at, each in enumerate(scores)})
        assert (decision.pick, decision.needs_seed) == (str(picks[-1]), ())
        assert decision.regret == pytest.approx(regrets[-1, picks[-1]])
        kinds.add(decision.kind)
    assert kinds == {"winner", "tie", "undecided"}
