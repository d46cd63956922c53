"""Run a study, check it, or prepare its runs for another launcher."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from tuneoff.compare import Comparison, compare_runs
from tuneoff.errors import InputError
from tuneoff.files import StrPath
from tuneoff.interop import fit_columns, is_metamathqa_study, read_experiments
from tuneoff.report import save_report
from tuneoff.report.api import is_foreign
from tuneoff.spec import JobSpec, Study, StudyLike, load_study
from tuneoff.spec.load import as_list
from tuneoff.store import Store, StudyFolder
from tuneoff.study.audit import Audit, audit_of
from tuneoff.study.forecast.budget import fit, parse_duration
from tuneoff.study.forecast.durations import Durations
from tuneoff.study.forecast.profiling import profile, require_timings
from tuneoff.study.forecast.time_left import TimeLeft
from tuneoff.study.keep import discard_weights, mention_unwanted_weights, prune_weights
from tuneoff.study.launch import ClusterLauncher, Launcher, LocalLauncher
from tuneoff.study.migration import migrate
from tuneoff.study.next_jobs import Lineup, next_jobs
from tuneoff.study.plan import Plan
from tuneoff.study.planning import make_plan
from tuneoff.study.progress import Display
from tuneoff.study.refresh import redescribe, refresh
from tuneoff.study.scheduler import Scheduler
from tuneoff.tasks import Problem, Task, load_task
from tuneoff.tasks.scoring.custom import pickles_of
from tuneoff.tasks.scoring.handover import leave_pickles, lending_pickles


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
        study: a file, one of PEFT's experiment folders, a tree of them, or a mapping. In a mapping, a
            split may be a DataFrame, a Dataset or a list of dicts, a metric any callable, and a
            candidate a PEFT config.
        prune: also delete the weights that were trained under another `keep`.
        budget: the time to fit the study to, in seconds or as text such as "2h".
        ray: the address of a Ray cluster that is to carry out the runs.
    """
    seconds = None if budget is None else parse_duration(budget)
    overrides = as_list(overrides)
    command = _command(study, out, overrides, seconds, ray)
    folder = StudyFolder(Path(out).absolute())
    study, task, warnings = _read(study, overrides, folder)
    with (
        Display(quiet=quiet) as display,
        _local_launcher(study, warm=not ray) as local,
        _planned(study, task, warnings, folder, display) as plan,
        lending_pickles(pickles_of(plan.metrics), folder.path),
        ClusterLauncher(ray, study.hang_seconds, plan.metrics) if ray else nullcontext(local) as launcher,
    ):
        if plan.trained:
            launcher.capacity(plan.most_processes)  # This raises if a job would find too few devices.
        if seconds:
            plan = _within_budget(plan, seconds, _scheduler(plan, folder, display, retry_failed), launcher)
        scheduler = _scheduler(plan, folder, display, retry_failed)
        with scheduler.stopping_workers():
            while True:
                lineup = next_jobs(plan, scheduler.store)
                folder.write_manifest(lineup.manifest(command))  # So that `compare` works at any time.
                discard_weights(lineup, display)
                if not (scheduler.is_busy or scheduler.unfinished(lineup.jobs)):
                    break
                display.show_race(lineup.seeds, plan.study)
                if scheduler.start(lineup.jobs, launcher, lineup.later_runs):
                    scheduler.wait()
        _wrap_up(lineup, display, prune)
        if scheduler.scored:
            display.say(f"Scored the stored outputs of {scheduler.scored:,} runs with {plan.metric.name}.")
        if not scheduler.started:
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

    Final runs follow from a search, and further seeds from the race, so call this until it returns none.
    """
    overrides = as_list(overrides)
    folder = StudyFolder(Path(out).absolute())
    inputs = _read(study, overrides, folder)
    with Display(quiet=quiet) as display, _planned(*inputs, folder, display) as plan:
        scheduler = _scheduler(plan, folder, display, retry_failed)
        while True:  # What needs no worker is done at once, and may end a round of the race.
            lineup = next_jobs(plan, scheduler.store)
            folder.write_manifest(lineup.manifest(_command(study, out, overrides)))
            waiting = scheduler.unfinished(lineup.jobs)
            if (ready := list(scheduler.prepare(waiting))) or not waiting:
                break
        leave_pickles(pickles_of(plan.metrics) if ready else {}, folder.path)
        for note in filter(None, (scheduler.reuse_note(spec) for spec, _ in ready)):
            display.say(note)
        _wrap_up(lineup, display, prune)
        return [job.path for _, job in ready]


def check_study(
    study: StudyLike, *, overrides: Iterable[str] = (), forecast: bool = False, quiet: bool = False
) -> Audit:
    """Audit the data, the masks and the candidates, and leave no files.

    No weights are loaded, unless `forecast` asks for a few real steps of each candidate.
    """
    try:
        study, warnings = _load(study, overrides)
        task = _load_task(study)
        with tempfile.TemporaryDirectory(prefix="tuneoff-", ignore_cleanup_errors=True) as scratch:
            folder = StudyFolder(Path(scratch))
            plan = _plan(study, task, folder, warnings)
            audit = audit_of(plan)
            if not forecast or audit.has_errors:
                return audit
            with (
                Display(quiet=quiet) as display,
                lending_pickles(pickles_of(plan.metrics), folder.path),
                LocalLauncher(study.hang_seconds) as launcher,
            ):
                scheduler = _scheduler(plan, folder, display)
                return replace(audit, forecast=profile(plan, scheduler, launcher)[0].forecast())
    except InputError as error:
        return Audit(problems=(Problem("error", str(error)),))


def _read(
    given: StudyLike, overrides: list[str], folder: StudyFolder
) -> tuple[Study, Task, tuple[Problem, ...]]:
    """The study, its data and the warnings from reading it, if the folder is fit for it."""
    study, warnings = _load(given, overrides)
    task = _load_task(study)
    _validate_out(study, folder)
    return study, task, warnings


@contextmanager
def _planned(
    study: Study, task: Task, warnings: tuple[Problem, ...], folder: StudyFolder, display: Display
) -> Iterator[Plan]:
    """The audited plan, with the folder claimed for it."""
    with folder.claimed(on_wait=partial(display.say, f"Waiting for another command to leave {folder.path}.")):
        display.say("Checking the data and the candidates.")
        plan = _without_errors(_plan(study, task, folder, warnings))
        if not study.metric:
            display.say(f"Scoring with {plan.metric.name}: {task.metric_reason}")
        for problem in plan.problems:
            display.warn(problem.message)
        yield plan


def _validate_out(study: Study, folder: StudyFolder) -> None:
    """Refuse a folder in which the study would replace a file of the user's, or change a model."""
    cure = "Name a folder of the study's own with --out."
    models = [
        study.model and study.model.name,
        *(candidate.model.get("name") for candidate in study.candidates),
        *(candidate.adapter for candidate in study.candidates),
    ]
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
    study = load_study(given, overrides)
    return fit_columns(study) if is_metamathqa_study(given) else study, ()


def _load_task(study: Study) -> Task:
    data = study.data
    needs_prompts = data.train or study.model or not all(each.outputs for each in study.candidates)
    if not needs_prompts and data.prompt is None and (data.target or data.references):
        data = data.model_copy(update={"prompt": ""})
    return load_task(data)


def _plan(study: Study, task: Task, folder: StudyFolder, warnings: tuple[Problem, ...]) -> Plan:
    plan = make_plan(study, task, folder)
    return replace(plan, problems=tuple(dict.fromkeys(warnings + plan.problems)))


def _without_errors(plan: Plan) -> Plan:
    if errors := [problem.message for problem in plan.problems if problem.level == "error"]:
        raise InputError("\n".join(errors))
    return plan


@contextmanager
def _local_launcher(study: Study, *, warm: bool) -> Iterator[LocalLauncher]:
    """With `warm`, the workers' libraries are imported while planning imports its own."""
    with LocalLauncher(study.hang_seconds) as launcher:
        if warm and study.model:
            launcher.warm_up()
        yield launcher


def _scheduler(plan: Plan, folder: StudyFolder, display: Display, retry_failed: bool = False) -> Scheduler:
    def size(spec: JobSpec) -> float:
        return Durations.relative(spec, plan.tokens[spec.tokens.folder]).job(spec) if spec.tokens else 0

    migrate(folder, plan.tokens.values())
    display.time_left = TimeLeft(size)
    scheduler = Scheduler(Store(folder), plan, display, retry_failed=retry_failed)
    refresh(next_jobs(plan, scheduler.store).done, plan.metrics, scheduler)
    return scheduler


def _wrap_up(lineup: Lineup, display: Display, prune: bool) -> None:
    redescribe(lineup.done)
    (prune_weights if prune else discard_weights)(lineup, display)
    mention_unwanted_weights(lineup, display)


def _within_budget(plan: Plan, seconds: float, scheduler: Scheduler, launcher: Launcher) -> Plan:
    if not plan.trained:
        raise InputError("--budget: this study trains nothing, so there is nothing to cut. Leave it out.")
    forecaster, spent = profile(plan, scheduler, launcher)
    require_timings(plan, scheduler.store)
    study, given_up = fit(plan, forecaster, seconds, spent)
    if given_up is None:
        scheduler.display.say(f"The whole study fits: it needs {forecaster.forecast().duration}.")
        return plan
    scheduler.display.warn(given_up)
    warnings = (Problem("warning", given_up), *plan.problems)
    return _without_errors(_plan(study, _load_task(study), scheduler.store.study, warnings))


def _command(
    study: StudyLike, out: StrPath, overrides: list[str], budget: float | None = None, ray: str | None = None
) -> tuple[str, ...]:
    if not isinstance(study, str | os.PathLike):
        return ()
    options = [word for override in overrides for word in ("--set", override)]
    options += ["--budget", f"{budget:.0f}s"] if budget else []
    options += ["--ray", ray] if ray else []
    return ("run", os.fspath(study), "--out", os.fspath(out), *options)
