"""Bring finished runs up to date in what is no part of their ids."""

from collections.abc import Mapping, Sequence

from tuneoff.spec import RunSpec
from tuneoff.store import JobFolder
from tuneoff.study.rescore import scores_have_drifted
from tuneoff.study.scheduler import Scheduler
from tuneoff.tasks import Metric

_DESCRIPTIVE = ("tokens", "predict", "baseline", "seen")


def refresh(done: Mapping[JobFolder, RunSpec], metrics: Sequence[Metric], scheduler: Scheduler) -> None:
    """Make these runs' scores and specs those of the study as it is now, before a race goes by them."""
    if scores_have_drifted(done, metrics):
        scheduler.display.say(
            "The scorer no longer gives the stored scores, so all outputs are scored again."
        )
        for run in done.values():
            scheduler.score(run)
    redescribe(done)


def redescribe(done: Mapping[JobFolder, RunSpec]) -> None:
    """Store each run's planned description, and drop what `rescore` added under its own metric."""
    for folder, run in done.items():
        folder.clear_scores(run.metric)
        stored = folder.read_run_spec()
        described = stored.model_copy(update={key: getattr(run, key) for key in _DESCRIPTIVE})
        if described != stored:
            folder.write_spec(described)
