"""How long `tuneoff compare` takes on 100 and on 1,000 stored runs of 1,319 items.

python benchmarks/compare.py [--runs 100 1000] [--folder DIR]

Each study has five seeds a candidate, and outputs as long as GSM8K's. 1,000 runs take about 1 GiB of disk.
The candidates are equally good, which is the slowest case: none drops out, and the verdict also works out
what would settle it. Times are the least of three, with the files in the page cache.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from tuneoff import compare_runs
from tuneoff.spec import (
    GenerateSpec,
    Method,
    MetricRef,
    ModelSettings,
    PredictSpec,
    Pretrained,
    RunSpec,
    TokensRef,
    TrainSettings,
    TrainSpec,
)
from tuneoff.store import Manifest, PlannedCandidate, Prediction, Result, StudyFolder

ITEMS = 1319
SEEDS = 5
REPEATS = 3
SOLUTION = "She sells 16 - 3 - 4 = 9 eggs a day, and makes 9 * 2 = $18.\n" * 5 + "#### 18"
METRIC = MetricRef(name="number", fingerprint="number", higher_is_better=True)
UNTRAINED = RunSpec(
    name="untrained",
    source=Pretrained(
        model=ModelSettings(name="some/model", dtype="float32"), model_digest="model", backend="auto"
    ),
    tokens=TokensRef(folder="tokens", digest="files"),
    predict=PredictSpec(
        data_digest="prompts", items_digest="items", generate=GenerateSpec(max_new_tokens=300)
    ),
    metric=METRIC,
)


def store_study(folder: StudyFolder, runs: int) -> None:
    rng = np.random.default_rng(0)
    chances = rng.random(ITEMS)
    answers = [
        [Prediction(id=str(item), split="test", output=SOLUTION, reference=SOLUTION, score=s) for s in (0, 1)]
        for item in range(ITEMS)
    ]

    def store(spec: RunSpec) -> str:
        right = (rng.random(ITEMS) < chances).tolist()
        run = folder.job_named(spec.folder_name)
        run.reset(spec)
        run.write_predictions(pair[is_right] for pair, is_right in zip(answers, right, strict=True))
        costs = {"peak_memory_bytes": int(rng.integers(2**30, 2**32)), "train_seconds": rng.uniform(60, 600)}
        run.write_result(Result(status="done", score=sum(right) / ITEMS, test_items=ITEMS, **costs))
        return run.path.name

    candidates = []
    for rank in range(1, runs // SEEDS + 1):
        name, method = f"lora-r{rank}", Method(peft_type="LORA", options={"r": rank})
        shared = dict(
            UNTRAINED.source, method=method, train=TrainSettings(steps=200, lr=1e-3), data_digest="rows"
        )
        sources = (TrainSpec(**shared, seed=seed) for seed in range(SEEDS))
        names = tuple(store(UNTRAINED.model_copy(update={"name": name, "source": each})) for each in sources)
        candidates.append(PlannedCandidate(name=name, runs=names))
    untrained = store(UNTRAINED.model_copy(update={"baseline": True}))
    folder.write_manifest(
        Manifest(
            study={},
            metric=METRIC,
            margin=0.03,
            baseline=untrained,
            baselines=(PlannedCandidate(name=UNTRAINED.name, runs=(untrained,)),),
            candidates=tuple(candidates),
        )
    )


def least_seconds(work: Callable[[], object]) -> float:
    times = []
    for _ in range(REPEATS):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return min(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--runs", type=int, nargs="+", default=[100, 1000], help="the sizes of the studies")
    parser.add_argument("--folder", type=Path, help="where the studies are stored for the while")
    arguments = parser.parse_args()

    print("  runs  compare_runs  for each run  the whole command")
    for runs in arguments.runs:
        with tempfile.TemporaryDirectory(dir=arguments.folder) as out:
            store_study(StudyFolder(Path(out)), runs)
            inside = least_seconds(partial(compare_runs, out))
            command = [sys.executable, "-m", "tuneoff", "compare", out]
            whole = least_seconds(partial(subprocess.run, command, check=True, capture_output=True))
        print(f"{runs:>6,} {inside:>11.2f} s {1000 * inside / runs:>10.1f} ms {whole:>16.2f} s", flush=True)


if __name__ == "__main__":
    main()
