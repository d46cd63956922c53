"""Is the forecast right? It makes one, runs the study, and compares.

    python -m benchmarks.forecast [STUDY ...] [--set KEY=VALUE ...] [--out DIR]

Exits with 1 if a candidate's peak memory is off by more than 15%, or the time of a candidate or of the
whole study by more than 30%.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.works import add_study_arguments, tuned, wall_seconds
from tuneoff import check_study, run_study
from tuneoff.store import JobFolder, StudyFolder

MEMORY_TOLERANCE = 0.15
TIME_TOLERANCE = 0.3


def cell(predicted, measured, unit=1):
    return f"{predicted / unit:.4g} for {measured / unit:.4g} ({predicted / measured - 1:+.0%})"


def within(predicted, measured, tolerance):
    return abs(predicted / measured - 1) <= tolerance


def judge(study, overrides, out):
    audit = check_study(study, overrides=overrides, forecast=True)
    if audit.has_errors:
        sys.exit("\n".join(problem.message for problem in audit.problems))
    started = time.perf_counter()
    comparison = run_study(study, out, overrides=overrides)
    seconds = time.perf_counter() - started

    well = within(audit.forecast.seconds, seconds, TIME_TOLERANCE)
    print("| Candidate | Peak GiB | Training, s | Test, s | All its runs, s |\n" + "|---" * 5 + "|")
    planned = StudyFolder(out).read_manifest().candidates
    for said, found, plan in zip(audit.forecast.candidates, comparison.candidates, planned, strict=True):
        runs = [JobFolder(out / "runs" / name) for name in filter(None, [plan.search, *plan.runs])]
        all_runs = (
            (said.search_seconds or 0) + len(plan.runs) * said.run_seconds,
            sum(map(wall_seconds, runs)),
        )
        memory = said.peak_memory_bytes, found.peak_memory_bytes
        well &= within(*memory, MEMORY_TOLERANCE) and within(*all_runs, TIME_TOLERANCE)
        cells = [
            cell(*memory, unit=2**30),
            cell(said.train_seconds, found.train_seconds),
            cell(said.test_seconds, found.test_seconds),
            cell(*all_runs),
        ]
        print(f"| {found.name} | {' | '.join(cells)} |")
    print(f"\nThe whole study on {found.hardware[0]}: {cell(audit.forecast.seconds, seconds)} s.", end=" ")
    print("Met." if well else "MISSED.", flush=True)
    return well


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add_study_arguments(parser)
    arguments = parser.parse_args()
    well = True
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.studies:
            print(f"\n{name}\n")
            out = (arguments.out or Path(scratch)) / name
            out.mkdir(parents=True)  # Stored runs would not be timed again.
            well &= judge(tuned(name), arguments.overrides, out)
    return 0 if well else 1


if __name__ == "__main__":
    sys.exit(main())
