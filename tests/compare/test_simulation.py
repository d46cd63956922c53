"""A quick version of benchmarks/verdict.py, on the cells where the verdict is most often wrong."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from compare.stored import store_study

from tuneoff import compare_runs
from tuneoff.compare.decision import Rule

simulation = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/verdict.py")))
Cell = simulation.Cell


@pytest.mark.parametrize("cell", [Cell("dominant", 2, 1319), Cell("none", 5, 50)], ids=str)
def test_false_winners_and_false_ties_are_rare(cell):
    assert max(simulation.error_rates(cell, 500).values()) <= 0.06


@pytest.mark.full
@pytest.mark.parametrize("cell", simulation.GRID, ids=str)
def test_false_winners_and_false_ties_are_rare_in_every_cell(cell):
    assert max(simulation.error_rates(cell, 2000).values()) <= 0.06


def test_a_true_lead_of_six_points_is_found_with_five_seeds():
    assert simulation.right_verdicts(Cell("modest", 5, 1319), 150, lead=0.06)[2] >= 0.9


@pytest.mark.parametrize("accuracy", [0.5, 0.9])
def test_simulated_candidates_have_the_accuracy_that_they_are_said_to_have(accuracy):
    hurdles = np.array(list(simulation.studies_of(Cell("dominant", 5, 50), 500)))
    assert simulation.answers(hurdles, accuracy).mean() == pytest.approx(accuracy, abs=0.01)


def test_stored_studies_get_the_verdicts_that_the_simulation_counts(tmp_path):
    kinds = set()
    for number, hurdles in enumerate(simulation.studies_of(Cell("none", 2, 100), 9, candidates=3)):
        accuracies, margin = [0.5 + 0.08 * (number % 3), 0.5, 0.5], 0.03 + 0.08 * (number // 3)
        scores = {
            str(place): simulation.answers(hurdles[place], accuracy).astype(float).tolist()
            for place, accuracy in enumerate(accuracies)
        }
        costs = {name: {"peak_memory_bytes": 9 - int(name)} for name in scores}
        stored = store_study(tmp_path / str(number), scores, margin=margin, results=costs)
        verdict = compare_runs(stored).verdict
        counted = Rule(margin).decide(list(map(simulation.sample, hurdles, accuracies)), simulation.COSTS)
        assert (verdict.kind, verdict.pick) == (counted.kind, str(counted.pick))
        kinds.add(verdict.kind)
    assert kinds == {"winner", "tie", "undecided"}
