import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tuneoff.engine.runs.halving import halve, planned_steps, rungs
from tuneoff.store import Trial
from tuneoff.study.rates import Rates

LADDER = Rates.of("auto", 1e-3)


class Bowl:
    """Losses that rise with the distance from the best rate, and a count of the steps that they took."""

    def __init__(self, best, diverges_above=math.inf):
        self.best, self.diverges_above = best, diverges_above
        self.reached, self.dropped = {}, set()

    def measure(self, lr, step):
        assert lr not in self.dropped, "a rate went on after its weights were let go"
        self.reached[lr] = step
        loss = None if lr > self.diverges_above else abs(math.log(lr / self.best)) + 1 / step
        return Trial(lr=lr, step=step, validation_loss=loss)

    def keep(self, rates):
        self.dropped = self.reached.keys() - set(rates)


def search(bowl, rates=LADDER):
    return halve(rates.tried, rates.reserve, rungs(100, 10), bowl, higher_is_better=True)


def test_auto_is_five_rates_around_the_start():
    assert LADDER.tried == (1e-4, 3e-4, 1e-3, 3e-3, 1e-2)
    assert LADDER.reserve == (1e-6, 3e-6, 1e-5, 3e-5, 3e-2, 0.1, 0.3, 1.0)


@pytest.mark.parametrize("best", [3e-4, 1e-3, 3e-3])
def test_a_best_rate_inside_the_grid_is_found_in_under_half_its_steps(best):
    bowl = Bowl(best)
    found = search(bowl)
    assert (found.lr, found.at_edge) == (best, False)
    assert sum(bowl.reached.values()) == sum(planned_steps(5, rungs(100, 10))) == 240


@pytest.mark.parametrize("best", [1e-5, 1e-4, 1e-2, 0.3])
def test_a_best_rate_at_or_beyond_the_edge_widens_the_grid(best):
    bowl = Bowl(best)
    found = search(bowl)
    assert (found.lr, found.at_edge) == (best, False)
    assert min(bowl.reached) < best < max(bowl.reached)


def test_a_best_rate_beyond_the_limit_is_flagged():
    found = search(Bowl(50))
    assert (found.lr, found.at_edge) == (1.0, True)


def test_a_list_of_rates_is_never_widened():
    bowl = Bowl(1.0)
    found = search(bowl, Rates.of((3e-3, 1e-3, 2e-3, 1e-3), 1e-3))
    assert (found.lr, found.at_edge, sorted(bowl.reached)) == (3e-3, True, [1e-3, 2e-3, 3e-3])


def test_when_the_whole_grid_diverges_the_search_goes_lower():
    assert search(Bowl(1e-5, diverges_above=2e-5)).lr == 1e-5
    assert search(Bowl(1e-5, diverges_above=0)).lr is None


def test_a_score_decides_before_the_loss_where_one_was_measured():
    class Misleading(Bowl):
        def measure(self, lr, step):
            return super().measure(lr, step).model_copy(update={"validation_score": float(lr == 3e-3)})

    assert search(Misleading(3e-4)).lr == 3e-3


@given(st.integers(1, 10_000), st.integers(0, 12_000))
def test_no_rate_is_judged_before_warm_up_ends(steps, warmup):
    found = rungs(steps, warmup)
    assert min(warmup + 1, steps) <= found[0] <= found[-1] <= steps
