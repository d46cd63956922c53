"""Run a study, or check it."""

import os
import tempfile
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from tuneoff.compare import Comparison, compare_runs
from tuneoff.errors import InputError
from tuneoff.files import StrPath
from tuneoff.interop import fit_columns, read_experiments
from tuneoff.spec import Study, StudyLike, load_study
from tuneoff.store import StudyFolder
from tuneoff.study.audit import Audit, audit_of
from tuneoff.study.progress import Display
from tuneoff.tasks import Problem, load_task


def run_study(
    study: StudyLike,
    out: StrPath,
    *,
    overrides: Iterable[str] = (),
    retry_failed: bool = False,
    quiet: bool = False,
) -> Comparison:
    """Run what the folder `out` does not hold yet, and compare the candidates.

    `study` may also be one of PEFT's experiment folders, or a tree of them.

    A mistake in the study or its data raises InputError before any training. A run that fails
    does not raise: it stays in the comparison with its cause.
    """
    study, warnings = _load(study, overrides)
    task = load_task(study.data)
    folder = StudyFolder(Path(out).absolute())
    with folder.claimed(), Display(quiet=quiet) as display:
        display.say("Checking the data and the candidates.")
        # These load torch, which takes seconds that a misspelt key or column should not wait for.
        from tuneoff.study.plan import make_plan
        from tuneoff.study.runner import Runner

        plan = make_plan(study, task, folder)
        plan = replace(plan, problems=warnings + plan.problems)
        if errors := [problem.message for problem in plan.problems if problem.level == "error"]:
            raise InputError("\n".join(errors))
        if plan.metric_reason:
            display.say(f"Scoring with {plan.baseline.metric.name}: {plan.metric_reason}")
        for problem in plan.problems:
            display.say(f"Warning: {problem.message}", "yellow")
        Runner(plan, folder, display, retry_failed=retry_failed).carry_out()
    return compare_runs(folder.path)


def check_study(study: StudyLike, *, overrides: Iterable[str] = ()) -> Audit:
    """Audit the data, the masks and the candidates, without loading weights or leaving files."""
    try:
        study, warnings = _load(study, overrides)
        task = load_task(study.data)
        from tuneoff.study.plan import make_plan

        with tempfile.TemporaryDirectory(prefix="tuneoff-", ignore_cleanup_errors=True) as scratch:
            plan = make_plan(study, task, StudyFolder(Path(scratch)))
            return audit_of(replace(plan, problems=warnings + plan.problems))
    except InputError as error:
        return Audit(problems=(Problem("error", str(error)),))


def _load(given: StudyLike, overrides: Iterable[str]) -> tuple[Study, tuple[Problem, ...]]:
    if isinstance(given, str | os.PathLike) and Path(given).is_dir():
        study, warnings = read_experiments(given, overrides)
        return study, tuple(Problem("warning", message) for message in warnings)
    return fit_columns(load_study(given, overrides)), ()
