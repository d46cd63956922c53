"""The rule that turns scores into winner, tie or undecided, and what would settle an undecided one."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from tuneoff.compare.comparison import Kind
from tuneoff.compare.gaps import Gaps, Samples, gaps
from tuneoff.compare.intervals import TAIL, USUAL, IntervalOptions

MORE_SEEDS = (1, 2, 3, 4, 5, 7, 10, 15, 20, 30, 50)
MORE_ITEMS = (0.1, 0.25, 0.5, 0.75, 1, 1.5, 2, 3, 5, 10, 20)
"""As multiples of the items that there are."""


@dataclass(frozen=True)
class Decision:
    """The outcome of the rule. Candidates are given by their positions."""

    kind: Kind
    pick: int
    leaders: tuple[int, ...]
    """The best mean, and then all that are not shown to be worse than it."""


@dataclass(frozen=True)
class Outlook:
    """How many more seeds or test items would settle an undecided comparison."""

    more_seeds: int | None = None
    more_items: int | None = None
    needs_both: bool = False


@dataclass(frozen=True)
class Rule:
    margin: float
    higher_is_better: bool = True

    def leads(self, rows: Samples, columns: Samples, options: IntervalOptions = USUAL) -> Gaps:
        """Each row's lead over each column, with its interval. It is positive where the row is better."""
        table = gaps(rows, columns, options)
        return table if self.higher_is_better else -table

    def ranking(self, samples: Samples, costs: Sequence[float]) -> list[int]:
        """The positions by best mean first, and by cost where two means differ by rounding alone."""
        sign = -1 if self.higher_is_better else 1
        return sorted(range(len(samples)), key=lambda at: (sign * round(samples[at].mean, 12), costs[at]))

    def decide(self, samples: Samples, costs: Sequence[float], options: IntervalOptions = USUAL) -> Decision:
        """Decide on a winner, a tie or neither, among two or more candidates tested on the same items."""
        leader, *rivals = self.ranking(samples, costs)
        lead = self.leads([samples[leader]], [samples[rival] for rival in rivals], options)
        # The leader must beat every rival, which is strict enough to allow for its being picked afterwards.
        beaten = lead.low[0] > 0
        leaders = (leader, *(rival for rival, out in zip(rivals, beaten, strict=True) if not out))
        if any(len(sample.by_seed) < 2 for sample in samples):
            return Decision("undecided", leader, leaders)
        if beaten.all():
            return Decision("winner", leader, leaders)
        if (lead.high[0, ~beaten] <= self.margin).all():
            # Of many rivals just beyond the margin, the luckiest would often pass for tied while the rest
            # drop out. So each one that dropped out narrowly makes the test stricter, as in Hochberg's.
            narrowly = int((lead.low[0, beaten] <= self.margin).sum())
            strict = replace(options, tail=min(TAIL, 2 * TAIL / (1 + narrowly)))
            if self._within_margin([samples[at] for at in leaders], strict):
                return Decision("tie", min(leaders, key=costs.__getitem__), leaders)
        return Decision("undecided", leader, leaders)

    def outlook(self, samples: Samples) -> Outlook:
        """The least more evidence that would give a winner or a tie, if means and spreads stayed as seen."""
        items = min(sample.items for sample in samples)
        more_items = [_two_digits(items * multiple) for multiple in MORE_ITEMS]
        by_seeds = self._first_to_settle(samples, (IntervalOptions(more_seeds=more) for more in MORE_SEEDS))
        by_items = self._first_to_settle(samples, (IntervalOptions(more_items=more) for more in more_items))
        if by_seeds != USUAL or by_items != USUAL:
            return Outlook(by_seeds.more_seeds or None, by_items.more_items or None)
        steps = zip(MORE_SEEDS, more_items, strict=True)
        both = self._first_to_settle(samples, (IntervalOptions(TAIL, *step) for step in steps))
        return Outlook() if both == USUAL else Outlook(both.more_seeds, both.more_items, needs_both=True)

    def _first_to_settle(self, samples: Samples, steps: Iterable[IntervalOptions]) -> IntervalOptions:
        costs = [0.0] * len(samples)
        return next((step for step in steps if self.decide(samples, costs, step).kind != "undecided"), USUAL)

    def _within_margin(self, samples: Samples, options: IntervalOptions) -> bool:
        # The table holds each pair both ways round, so its upper ends cover the lower ones too.
        within = gaps(samples, samples, options).high <= self.margin
        within.flat[:: len(samples) + 1] = True
        return bool(within.all())


def _two_digits(count: float) -> int:
    return int(float(f"{math.ceil(count):.2g}"))
