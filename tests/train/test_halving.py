import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tuneoff.store import Trial
from tuneoff.study.rates import Rates
from tuneoff.train.halving import Bracket, choose_rate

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

    def expect(self, rates, step):
        pass

    def keep(self, rates):
        self.dropped = self.reached.keys() - set(rates)


def search(bowl, rates=LADDER, steps=100, refine=False):
    bracket = Bracket(rates.tried, steps, steps // 10, rates.reserve, refine)
    return choose_rate(bracket, bowl, higher_is_better=True)


def test_auto_is_five_rates_around_the_start():
    assert LADDER.tried == (1e-4, 3e-4, 1e-3, 3e-3, 1e-2)
    assert LADDER.reserve == (1e-6, 3e-6, 1e-5, 3e-5, 3e-2, 0.1, 0.3, 1.0)


@pytest.mark.parametrize("best", [3e-4, 1e-3, 3e-3])
def test_a_best_rate_inside_the_grid_is_found_in_under_half_its_steps(best):
    bowl = Bowl(best)
    found = search(bowl)
    assert (found.lr, found.at_edge) == (best, False)
    assert sum(bowl.reached.values()) == sum(map(len, Bracket(LADDER.tried, 100, 10).stretches)) == 230


@pytest.mark.parametrize("best", [1e-5, 1e-4, 1e-2, 0.3])
def test_a_best_rate_at_or_beyond_the_edge_widens_the_grid(best):
    bowl = Bowl(best)
    found = search(bowl)
    assert (found.lr, found.at_edge) == (best, False)
    assert min(bowl.reached) < best < max(bowl.reached)


class LateBloomer(Bowl):
    """Only at the last rung is 3e-2, beyond the edge, the best. Before that it has `early_loss`, by step."""

    def __init__(self, early_loss):
        super().__init__(4e-3)
        self.early_loss = early_loss

    def measure(self, lr, step):
        self.best = 3e-2 if step == 75 else 4e-3
        trial = super().measure(lr, step)
        early = lr == 3e-2 and step < 75
        return trial.model_copy(update={"validation_loss": self.early_loss[step]}) if early else trial


@pytest.mark.parametrize(
    ("early_loss", "reached", "chosen"),
    [
        ({20: 9.0}, 20, 1e-2),
        ({20: None}, 20, 1e-2),
        ({20: 0.5, 40: 9.0}, 40, 1e-2),
        ({20: 0.5, 40: 0.5}, 75, 3e-2),
    ],
)
def test_a_rate_that_joins_late_must_pass_the_rungs_that_the_others_did(early_loss, reached, chosen):
    bowl = LateBloomer(early_loss)
    found = search(bowl)
    assert (bowl.reached[3e-2], found.lr, found.at_edge) == (reached, chosen, False)


class Unstable(Bowl):
    """Only at the last rung do the rates above `limit` diverge. A rate that was dropped may start afresh."""

    def __init__(self, best, limit):
        super().__init__(best)
        self.limit = limit

    def measure(self, lr, step):
        self.diverges_above, self.dropped = self.limit if step == 75 else math.inf, set()
        return super().measure(lr, step)


@pytest.mark.parametrize(
    ("best", "limit", "chosen"), [(2e-4, 5e-5, 3e-5), (2e-3, 5e-4, 3e-4), (2e-3, 0, None)]
)
def test_when_all_survivors_diverge_late_the_highest_rate_that_holds_is_chosen(best, limit, chosen):
    assert search(Unstable(best, limit)).lr == chosen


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
    found = Bracket(LADDER.tried, steps, warmup).rungs
    assert min(warmup + 1, steps) <= found[0] <= found[-1] <= steps


class Cliff(Bowl):
    """The loss falls by `slope` for each doubling of the rate, up to a cliff, and is ruined beyond."""

    def __init__(self, edge, slope=0.15, scale=1):
        super().__init__(edge)
        self.slope, self.scale = slope, scale

    def measure(self, lr, step):
        loss = self.scale * (1 - self.slope) ** math.log2(lr / self.best) if lr <= self.best else 10 + lr
        return super().measure(lr, step).model_copy(update={"validation_loss": loss})


@given(st.floats(math.log(1e-4), math.log(1e-2)))
def test_refining_comes_within_a_quarter_of_a_decade_of_a_cliff_and_stays_below_it(log_edge):
    edge = math.exp(log_edge) * 1.001
    assert edge / 1.85 <= search(Cliff(edge), refine=True).lr <= edge


@given(st.floats(math.log(1e-4), math.log(1e-2)))
def test_refining_comes_within_an_eighth_of_a_decade_of_the_bottom_of_a_bowl(log_best):
    assert abs(math.log(search(Bowl(math.exp(log_best)), refine=True).lr) - log_best) <= math.log(1.37)


@pytest.mark.parametrize(("slope", "chosen"), [(0.01, 3e-3), (0.1, 5.5e-3)])
def test_a_step_towards_a_cliff_must_clearly_pay(slope, chosen):
    assert search(Cliff(6e-3, slope), refine=True).lr == chosen


@pytest.mark.parametrize(("scale", "slope"), [(0.05, 0.5), (8, 0.02)])
def test_neither_a_large_share_of_a_tiny_loss_pays_nor_a_tiny_share_of_a_large_one(scale, slope):
    assert search(Cliff(6e-3, slope, scale), refine=True).lr == 3e-3


class Erratic(Bowl):
    def __init__(self, draw):
        super().__init__(1)
        self.draw = draw

    def measure(self, lr, step):
        return super().measure(lr, step).model_copy(update={"validation_loss": self.draw.random()})


@given(st.integers(5, 5000), st.randoms())
def test_whatever_the_losses_a_search_takes_at_most_three_whole_runs(steps, draw):
    bowl = Erratic(draw)
    assert search(bowl, steps=steps, refine=True).lr
    assert sum(bowl.reached.values()) <= 3 * steps
