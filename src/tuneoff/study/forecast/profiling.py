"""Have workers time each candidate, for a forecast."""

from functools import partial

from tuneoff.errors import InputError
from tuneoff.files import digest
from tuneoff.sources import time_endpoint
from tuneoff.spec import Endpoint
from tuneoff.store import Store
from tuneoff.study.forecast.forecaster import Forecaster
from tuneoff.study.launch import Launcher
from tuneoff.study.plan import Plan
from tuneoff.study.scheduler import Scheduler


def profile(plan: Plan, scheduler: Scheduler, launcher: Launcher) -> tuple[Forecaster, float]:
    """Time each candidate, and return a forecaster and the seconds that this took.

    The timings are stored, so a study that resumes is cut to its budget the same way.
    """
    specs, study = [candidate.profile for candidate in plan.trained], scheduler.store.study
    capacity = launcher.capacity(plan.most_processes) if specs else 1
    at_once = study.first_capacity(digest([spec.id for spec in specs])[:16], capacity)
    with scheduler.stopping_workers():
        while scheduler.start(specs, launcher):
            scheduler.wait()
    results = {spec.name: scheduler.store.result(spec) for spec in specs}
    seconds = sum(
        (each.total_seconds or 0) + (each.timings.start_seconds if each.timings else 0)
        for each in results.values()
    )
    endpoints = {
        each.name: study.first_seconds(each.run.id, partial(time_endpoint, each.run, each.task, study))
        for each in plan.ready
        if isinstance(each.run.source, Endpoint)
    }
    return Forecaster(plan, results, study, at_once, endpoints), seconds / min(at_once, len(specs) or 1)


def require_timings(plan: Plan, store: Store) -> None:
    """Raise if a candidate failed before it was timed, since a budget would take it to be free."""
    for spec in (candidate.profile for candidate in plan.trained):
        if (result := store.result(spec)).status in ("failed", "canceled"):
            store.prepare(spec)
            raise InputError(
                f"--budget: {spec.name} failed before it could be timed. {result.cause} "
                "Try again, or leave that candidate out."
            )
