"""What a search for a learning rate has measured."""

from tuneoff.store.versioned import Record


class Trial(Record):
    """One learning rate, validated after `step` steps. Without a loss, it had diverged by then.

    Where runs keep their best weights, these are the measures of its best so far.
    """

    lr: float
    step: int
    validation_loss: float | None = None
    validation_score: float | None = None
    """Measured only where the search chooses by the metric."""

    @property
    def diverged(self) -> bool:
        return self.validation_loss is None


class Search(Record):
    trials: tuple[Trial, ...] = ()
    """In the order in which they were measured."""
    lr: float | None = None
    """The chosen learning rate."""
    at_edge: bool = False
    """Whether no rate beyond the chosen one was tried, so that a better one may lie there."""
