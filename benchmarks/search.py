"""Does the search find the best learning rate?

    python -m benchmarks.search [STUDY ...] [--set KEY=VALUE ...] [--out DIR] [--seeds 1] [--score NAME ...]

The chosen rate, and the rates 1.6 times below and above it, are trained to the end with seeds that the search
never saw. Exits with 1 if either has a validation loss more than 5% lower, or if the search took more than
60% of the steps of five whole runs. `--score` also gives a candidate's test score at the chosen rate, over
all the study's seeds. Runs stored in DIR are used again, searches too. Everything runs in this process.
"""

import argparse
import math
import sys
import tempfile
from pathlib import Path
from statistics import fmean

from benchmarks.works import add_study_arguments, tuned
from tuneoff.files import remove
from tuneoff.jobs.execute import execute
from tuneoff.spec import load_study
from tuneoff.store import StudyFolder
from tuneoff.study.planning import make_plan
from tuneoff.tasks import load_task
from tuneoff.toolkit import free_memory

FACTOR, MOST_GAIN, MOST_SHARE_OF_STEPS = 1.6, 0.05, 0.6
WITHOUT_A_TEST = ["metric=loss", "data.limit.test=2"]
COLUMNS = ["Study", "Chosen", "Loss below", "Loss", "Loss above", "Steps", "Scores"]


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


def candidates(name, overrides, out):
    study = load_study(tuned(name), ["forgetting=false", *overrides])
    return make_plan(study, load_task(study.data), out).trained


def judge(title, candidate, scored, seeds, out):
    """Print a row of the table, and return whether all is well. `scored` is the candidate with its test."""

    def results(plan, lr, seeds=None):
        return [carry_out(run, out) for run in plan.runs(lr, seeds)]

    def loss(runs):
        return fmean(math.inf if run.validation_loss is None else run.validation_loss for run in runs)

    searched = carry_out(candidate.search, out)
    lr = searched.search.lr
    chosen = results(scored, lr) if scored else results(candidate, lr, seeds)
    own = loss(chosen[:seeds])
    below, above = (loss(results(candidate, rate, seeds)) for rate in (lr / FACTOR, lr * FACTOR))
    exhaustive = len(candidate.rates.tried) * candidate.training.steps
    share = searched.steps / exhaustive
    well = own < math.inf and min(below, above) >= own * (1 - MOST_GAIN) and share <= MOST_SHARE_OF_STEPS

    scores = [run.score or 0 for run in chosen]  # 0 if it diverged.
    cells = [
        title,
        f"{lr:g}",
        f"{below:.3f} ({below / own - 1:+.0%})",
        f"{own:.3f}",
        f"{above:.3f} ({above / own - 1:+.0%})",
        f"{searched.steps} of {exhaustive} ({share:.0%})",
        f"{fmean(scores):.3f} ({', '.join(f'{score:.3f}' for score in scores)})" if scored else "",
    ]
    print(f"| {' | '.join(cells)} |{' MISSED' * (not well)}", flush=True)
    return well


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add_study_arguments(parser)
    parser.add_argument("--seeds", type=int, default=1, help="over how many seeds a loss is averaged")
    parser.add_argument("--score", action="append", default=[], metavar="NAME")
    arguments = parser.parse_args()
    print(f"| {' | '.join(COLUMNS)} |\n{'|---' * len(COLUMNS)}|")
    verdicts = []
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.studies:
            out = StudyFolder((arguments.out or Path(scratch)) / name)
            untested = candidates(name, [*WITHOUT_A_TEST, *arguments.overrides], out)
            for candidate, tested in zip(untested, candidates(name, arguments.overrides, out), strict=True):
                scored = tested if candidate.name in arguments.score else None
                verdicts.append(judge(f"{name}, {candidate.name}", candidate, scored, arguments.seeds, out))
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
