"""Does the search choose as well as training every rate to the end?

    python -m benchmarks.search [DATA ...] [--steps 100] [--at-once 1]

The exhaustive grid is every rate that the search tried, each trained with three fresh seeds and scored on
the test split. Nothing is timed, so several runs may share a GPU. Exits with 1 if a choice is more than
seed noise below the grid's best, or took more than half the steps of one seed's grid.
"""

import argparse
import math
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from statistics import fmean, variance

from benchmarks.works import BATCH_SIZES, tuned
from tuneoff import engine
from tuneoff.files import remove
from tuneoff.spec import load_study
from tuneoff.store import StudyFolder
from tuneoff.study.plan import make_plan
from tuneoff.tasks import load_task
from tuneoff.toolkit import free_memory

MOST_SHARE_OF_STEPS = 0.5


def carry_out(spec, out):
    folder = StudyFolder(out).run_for(spec)
    folder.reset(spec)
    result = engine.execute(folder)
    remove(folder.weights)
    free_memory()
    if result.status not in ("done", "diverged"):
        raise RuntimeError(f"{spec.label}: {result.cause}")
    return result


def seed_noise(*rates_scores):
    """Two standard deviations of one run's score."""
    return 2 * math.sqrt(fmean(map(variance, rates_scores)))


def judge(title, searched, scores, steps):
    """Print a row of the table, and return whether all is well."""
    means = {rate: fmean(own) for rate, own in scores.items()}
    chosen, best = searched.search.lr, max(means, key=means.get)
    gap, noise = means[best] - means[chosen], seed_noise(scores[best], scores[chosen])
    share = searched.steps / (len(scores) * steps)
    well = means[best] > 0 and gap <= noise and share <= MOST_SHARE_OF_STEPS
    grid = ", ".join(f"{rate:g}: {mean:.3f}" for rate, mean in means.items())
    cells = [title, f"{chosen:g}", f"{best:g}", f"{gap:.3f}", f"{noise:.3f}", f"{share:.0%}", grid]
    print(f"| {' | '.join(cells)} |{' MISSED' * (not well)}", flush=True)
    return well


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", nargs="*", default=list(BATCH_SIZES), metavar="DATA")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--at-once", type=int, default=1)
    arguments = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as scratch,
        ProcessPoolExecutor(arguments.at_once, get_context("spawn")) as pool,
    ):
        out, candidates = Path(scratch), {}
        for name in arguments.data:
            study = load_study(tuned(name, arguments.steps) | {"forgetting": False})
            plan = make_plan(study, load_task(study.data), StudyFolder(out))
            candidates |= {f"{name}, {each.name}": each for each in plan.candidates}

        def train_at(candidate, rate):
            return [pool.submit(carry_out, spec, out) for spec in candidate.finals(rate, study.seeds)]

        searches = {
            title: pool.submit(carry_out, c.search(study.seeds), out) for title, c in candidates.items()
        }
        grids = {title: {rate: train_at(c, rate) for rate in c.rates} for title, c in candidates.items()}
        for title, candidate in candidates.items():
            searched, grid = searches[title].result(), grids[title]
            widened = {trial.lr for trial in searched.search.trials} - grid.keys()
            grid |= {rate: train_at(candidate, rate) for rate in widened}
        print("| Study | Chosen | Best | Gap | Seed noise | Steps | Mean score at each rate |")
        print("|---" * 7 + "|")
        well = True
        for title, grid in grids.items():
            # A run that diverged scores nothing.
            scores = {rate: [run.result().score or 0 for run in grid[rate]] for rate in sorted(grid)}
            well &= judge(title, searches[title].result(), scores, arguments.steps)
    return 0 if well else 1


if __name__ == "__main__":
    sys.exit(main())
