"""Does the search choose as well as training every rate to the end?

    python -m benchmarks.search [STUDY ...] [--set KEY=VALUE ...] [--out DIR] [--at-once 1]

Every rate that the search tried is trained to the end and scored on the test split. The chosen rate gets all
seeds, as does any rate that has the best mean. Runs stored in DIR are used again, searches too. Nothing is
timed, so several runs may share a GPU. Exits with 1 if a choice is more than seed noise below the best, or
took more than half the steps of training the five planned rates once each.
"""

import argparse
import math
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from statistics import fmean, variance

from benchmarks.works import add_study_arguments, tuned
from tuneoff.files import remove
from tuneoff.jobs.execute import execute
from tuneoff.spec import load_study
from tuneoff.store import StudyFolder
from tuneoff.study.plan import make_plan
from tuneoff.tasks import load_task
from tuneoff.toolkit import free_memory

MOST_SHARE_OF_STEPS = 0.5


def carry_out(spec, out):
    folder = out.job_named(spec.folder_name)
    if (result := folder.read_result()).status in ("pending", "canceled"):
        folder.reset(spec)
        result = execute(folder)
        remove(folder.weights)
        free_memory()
    if result.status not in ("done", "diverged"):
        raise RuntimeError(f"{spec.label}: {result.cause}")
    return result


def seed_noise(*rates_scores):
    """Two standard deviations of one run's score."""
    return 2 * math.sqrt(fmean(map(variance, rates_scores)))


def judge(title, candidate, seeds, results_of):
    """Print a row of the table, and return whether all is well."""

    def scores_at(rates, seeds):
        results = {rate: results_of(replace(candidate, seeds=seeds).runs(rate)) for rate in rates}
        return {rate: [run.score or 0 for run in runs] for rate, runs in results.items()}  # 0 if it diverged.

    (searched,) = results_of([candidate.search])
    best = chosen = searched.search.lr
    scores = scores_at(sorted({trial.lr for trial in searched.search.trials}), seeds[:1])
    while len(scores[best]) < len(seeds):
        scores |= scores_at([best], seeds)
        means = {rate: fmean(own) for rate, own in scores.items()}
        best = max(means, key=means.get)

    gap, noise = means[best] - means[chosen], seed_noise(scores[best], scores[chosen])
    exhaustive = len(candidate.rates.tried) * candidate.training.steps  # Widening counts against the search.
    share = searched.steps / exhaustive
    well = means[best] > 0 and gap <= noise and share <= MOST_SHARE_OF_STEPS
    grid = ", ".join(f"{rate:g}: {mean:.3f}" for rate, mean in means.items())
    steps = f"{searched.steps} of {exhaustive} ({share:.0%})"
    cells = [title, f"{chosen:g}", f"{best:g}", f"{gap:.3f}", f"{noise:.3f}", steps, grid]
    print(f"| {' | '.join(cells)} |{' MISSED' * (not well)}", flush=True)
    return well


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add_study_arguments(parser)
    parser.add_argument("--at-once", type=int, default=1)
    arguments = parser.parse_args()
    print(
        "| Study | Chosen | Best | Gap | Seed noise | Steps | Mean score at each rate |\n" + "|---" * 7 + "|"
    )
    with (
        tempfile.TemporaryDirectory() as scratch,
        ProcessPoolExecutor(arguments.at_once, get_context("spawn")) as workers,
        ThreadPoolExecutor(arguments.at_once) as judges,
    ):
        verdicts = []
        for name in arguments.studies:
            study = load_study(tuned(name), arguments.overrides)
            out = StudyFolder((arguments.out or Path(scratch)) / name)
            results_of = partial(workers.map, partial(carry_out, out=out))
            verdicts += [
                judges.submit(judge, f"{name}, {candidate.name}", candidate, study.seeds, results_of)
                for candidate in make_plan(study, load_task(study.data), out).candidates
            ]
        return 0 if all(verdict.result() for verdict in verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
