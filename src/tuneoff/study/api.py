"""Run a study, check it, or prepare its runs for another launcher."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from tuneoff.compare import Comparison, compare_runs
from tuneoff.errors import InputError
from tuneoff.files import StrPath, digest
from tuneoff.interop import fit_columns, read_experiments
from tuneoff.report import format_duration, save_report
from tuneoff.report.api import is_foreign
from tuneoff.spec import Study, StudyLike, load_study
from tuneoff.spec.load import as_list
from tuneoff.store import StudyFolder
from tuneoff.study.audit import Audit, audit_of
from tuneoff.study.budget import fit, parse_duration
from tuneoff.study.dispatch import Agenda, Dispatcher, Ledger
from tuneoff.study.forecast import Forecaster
from tuneoff.study.launch import ClusterLauncher, Launcher, LocalLauncher
from tuneoff.study.progress import Display
from tuneoff.study.runner import Runner
from tuneoff.tasks import Problem, Task, load_task

if TYPE_CHECKING:
    from tuneoff.study.plan import Plan


def run_study(
    study: StudyLike,
    out: StrPath,
    *,
    overrides: Iterable[str] = (),
    retry_failed: bool = False,
    prune: bool = False,
    budget: str | float | None = None,
    ray: str | None = None,
    quiet: bool = False,
) -> Comparison:
    """Run what the folder `out` does not hold yet, compare the candidates, and write `report.html` there.

    A mistake in the study or its data raises InputError before any training. A run that fails
    does not raise: it stays in the comparison with its cause.

    Args:
        study: also one of PEFT's experiment folders, or a tree of them.
        prune: apply `keep` to the runs of earlier calls too, which deletes weights that they kept.
        budget: the time to fit the study to, in seconds or as text such as "2h".
        ray: the address of a Ray cluster that is to carry out the runs.
    """
    seconds = None if budget is None else parse_duration(budget)
    overrides = as_list(overrides)
    command = _command(study, out, overrides, seconds)
    folder = StudyFolder(Path(out).absolute())
    with (
        Display(quiet=quiet) as display,
        _planned(study, overrides, folder, display) as plan,
        _launcher(plan.study, ray) as launcher,
    ):
        dispatcher = Dispatcher(Ledger(folder, retry_failed=retry_failed), launcher, display)
        _runs_at_once(plan, launcher)
        if seconds:
            plan = _within_budget(plan, seconds, dispatcher)
        runner = Runner(plan, dispatcher.ledger, display, command, prune=prune)
        dispatcher.work_off(runner.agenda)
        runner.mention_surplus_weights()
        if not dispatcher.ledger.attempted:
            display.say("Nothing new to run: every run of this study is stored.")
        comparison = compare_runs(folder.path)
        display.say(f"The report is in {save_report(comparison, StudyFolder(Path(out)).report)}")
    return comparison


def prepare_study(
    study: StudyLike,
    out: StrPath,
    *,
    overrides: Iterable[str] = (),
    retry_failed: bool = False,
    prune: bool = False,
    quiet: bool = False,
) -> list[Path]:
    """The folders of the runs that can start now, each ready for `python -m tuneoff.worker`.

    A candidate's final runs follow from its search, so call this again until it returns none.
    """
    overrides = as_list(overrides)
    folder = StudyFolder(Path(out).absolute())
    with Display(quiet=quiet) as display, _planned(study, overrides, folder, display) as plan:
        ledger = Ledger(folder, retry_failed=retry_failed)
        runner = Runner(plan, ledger, display, _command(study, out, overrides), prune=prune)
        specs = ledger.waiting(runner.agenda().ready)
        runner.mention_surplus_weights()
        for spec in specs:
            ledger.run_for(spec).reset(spec)
        return [ledger.run_for(spec).path for spec in specs]


def check_study(
    study: StudyLike, *, overrides: Iterable[str] = (), forecast: bool = False, quiet: bool = False
) -> Audit:
    """Audit the data, the masks and the candidates, and leave no files.

    No weights are loaded, unless `forecast` asks for a few real steps of each candidate.
    """
    try:
        study, warnings = _load(study, overrides)
        task = load_task(study.data)
        with tempfile.TemporaryDirectory(prefix="tuneoff-", ignore_cleanup_errors=True) as scratch:
            folder = StudyFolder(Path(scratch))
            plan = _plan(study, task, folder, warnings)
            audit = audit_of(plan)
            if not forecast or audit.has_errors:
                return audit
            with Display(quiet=quiet) as display:
                dispatcher = Dispatcher(Ledger(folder), LocalLauncher(study.hang_seconds), display)
                return replace(audit, forecast=_forecaster(plan, dispatcher)[0].forecast())
    except InputError as error:
        return Audit(problems=(Problem("error", str(error)),))


@contextmanager
def _planned(
    given: StudyLike, overrides: list[str], folder: StudyFolder, display: Display
) -> Iterator["Plan"]:
    """The audited plan, with the folder claimed for it."""
    study, warnings = _load(given, overrides)
    task = load_task(study.data)
    _validate_out(study, folder)
    with folder.claimed(on_wait=partial(display.say, f"Waiting for another command to leave {folder.path}.")):
        display.say("Checking the data and the candidates.")
        plan = _without_errors(_plan(study, task, folder, warnings))
        if plan.metric_reason:
            display.say(f"Scoring with {plan.baseline.metric.name}: {plan.metric_reason}")
        for problem in plan.problems:
            display.warn(problem.message)
        yield plan


def _validate_out(study: Study, folder: StudyFolder) -> None:
    """Refuse a folder in which the study would replace a file of the user's, or change a model."""
    cure = "Name a folder of the study's own with --out."
    models = [study.model.name, *(candidate.model.get("name") for candidate in study.candidates)]
    if any(name and Path(str(name)).resolve() == folder.path.resolve() for name in models):
        raise InputError(f"{folder.path} holds the model, which the study's files would change. {cure}")
    with suppress(OSError):  # Claiming the folder says what is wrong with it.
        if folder.has_foreign_manifest() or is_foreign(folder.report):
            name = "study.json" if folder.has_foreign_manifest() else folder.report.name
            raise InputError(
                f"{folder.path} has a {name} that tuneoff did not write, and would replace. {cure}"
            )


def _load(given: StudyLike, overrides: Iterable[str]) -> tuple[Study, tuple[Problem, ...]]:
    if isinstance(given, str | os.PathLike) and Path(given).is_dir():
        study, warnings = read_experiments(given, overrides)
        return study, tuple(Problem("warning", message) for message in warnings)
    return fit_columns(load_study(given, overrides)), ()


def _plan(study: Study, task: Task, folder: StudyFolder, warnings: tuple[Problem, ...]) -> "Plan":
    # This loads torch, which takes seconds that a misspelt key or column should not wait for.
    from tuneoff.study.plan import make_plan

    plan = make_plan(study, task, folder)
    return replace(plan, problems=tuple(dict.fromkeys(warnings + plan.problems)))


def _without_errors(plan: "Plan") -> "Plan":
    if errors := [problem.message for problem in plan.problems if problem.level == "error"]:
        raise InputError("\n".join(errors))
    return plan


def _launcher(study: Study, ray: str | None) -> AbstractContextManager[Launcher]:
    return ClusterLauncher(ray, study.hang_seconds) if ray else nullcontext(LocalLauncher(study.hang_seconds))


def _runs_at_once(plan: "Plan", launcher: Launcher) -> int:
    return launcher.capacity(max(candidate.template.train.processes for candidate in plan.candidates))


def _forecaster(plan: "Plan", dispatcher: Dispatcher) -> tuple[Forecaster, float]:
    """Also the seconds that the measuring took. It is stored, so a study that resumes is cut the same way."""
    specs = {candidate.name: candidate.forecast() for candidate in plan.candidates}
    key = digest([spec.id for spec in specs.values()])[:16]
    at_once = dispatcher.ledger.folder.first_capacity(key, _runs_at_once(plan, dispatcher.launcher))
    dispatcher.work_off(lambda: Agenda(list(specs.values())))
    results = {name: dispatcher.ledger.result(spec) for name, spec in specs.items()}
    seconds = sum(
        (each.total_seconds or 0) + (each.pace.start_seconds if each.pace else 0) for each in results.values()
    )
    return Forecaster(plan, results, dispatcher.ledger.folder, at_once), seconds / min(at_once, len(specs))


def _within_budget(plan: "Plan", seconds: float, dispatcher: Dispatcher) -> "Plan":
    forecaster, spent = _forecaster(plan, dispatcher)
    for candidate in plan.candidates:
        spec = candidate.forecast()
        if (result := dispatcher.ledger.result(spec)).status in ("failed", "canceled"):
            dispatcher.ledger.run_for(spec).reset(spec)
            raise InputError(
                f"--budget: {candidate.name} failed before it could be timed. {result.cause} "
                "Try again, or leave that candidate out."
            )
    study, given_up = fit(plan, forecaster, seconds, spent)
    if given_up is None:
        needed = format_duration(forecaster.forecast().seconds)
        dispatcher.display.say(f"The whole study fits: it needs about {needed}.")
        return plan
    dispatcher.display.warn(given_up)
    warnings = (Problem("warning", given_up), *plan.problems)
    return _without_errors(_plan(study, load_task(study.data), dispatcher.ledger.folder, warnings))


def _command(
    study: StudyLike, out: StrPath, overrides: list[str], budget: float | None = None
) -> tuple[str, ...]:
    if not isinstance(study, str | os.PathLike):
        return ()
    options = [word for override in overrides for word in ("--set", override)]
    options += ["--budget", f"{budget:.0f}s"] if budget else []
    return ("run", os.fspath(study), "--out", os.fspath(out), *options)
