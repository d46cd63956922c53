"""Train every preset for a few steps on a real model, and print a row for each.

python benchmarks/presets.py [PRESET ...]

It fails if a preset does not lower the validation loss.
All runs share this process, so the table holds no times and no memory.
"""

import argparse
import sys
import tempfile
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

from tuneoff import tasks
from tuneoff.jobs.execute import execute
from tuneoff.model import PRESETS
from tuneoff.spec import load_study
from tuneoff.store import Result, Store, StudyFolder
from tuneoff.study.planning import make_plan
from tuneoff.telemetry import read_log

SETTINGS = [
    "model={name: HuggingFaceTB/SmolLM2-135M, dtype: float32}",
    "data.limit={validation: 6, test: 2}",
    # The one step of warm-up has a rate of 0, so the first validation is of the method as it starts.
    "train={steps: 6, batch_size: 4, schedule: constant, warmup: 1, eval_every: 1}",
    "generate.max_new_tokens=2",
    "forgetting=false",
]


@dataclass(frozen=True)
class Trial:
    name: str
    result: Result
    loss_before: float

    @property
    def row(self) -> str:
        preset, result = PRESETS[self.name], self.result
        sizes = [f"{preset.lr:g}", f"{result.trainable_parameters:,}"]
        losses = [f"{loss:.2f}" for loss in (self.loss_before, result.validation_loss)]
        paths = [result.backend.train, result.backend.generate]
        return table_row([f"`{self.name}`", preset.summary, *sizes, *losses, *paths])


def table_row(cells: list[str]) -> str:
    return f"| {' | '.join(cells)} |"


def try_preset(name: str) -> Trial:
    overrides = [*SETTINGS, f"candidates=[{name}]", f"train.lr={PRESETS[name].lr}"]
    study = load_study(str(files("tuneoff") / "demo/study.yaml"), overrides)
    with tempfile.TemporaryDirectory() as scratch:
        out = StudyFolder(Path(scratch))
        plan = make_plan(study, tasks.load_task(study.data), out)
        if not plan.candidates:
            sys.exit(plan.problems[-1].message)
        folder = Store(out).prepare(plan.candidates[0].run)
        result = execute(folder)
        if result.status != "done":
            sys.exit(f"{name}: {result.status}: {result.cause}")
        events = read_log(folder.metrics).events
    return Trial(name, result, next(row["validation_loss"] for row in events if "validation_loss" in row))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("presets", nargs="*", metavar="PRESET")
    chosen = parser.parse_args().presets
    if unknown := set(chosen) - PRESETS.keys():
        parser.error(f"no such preset: {', '.join(sorted(unknown))}")
    trials = []
    for name in chosen or PRESETS:
        trials.append(trial := try_preset(name))
        print(trial.row, *dict.fromkeys(trial.result.fallbacks.values()), flush=True)
    if failed := [trial.name for trial in trials if trial.result.validation_loss >= trial.loss_before]:
        sys.exit(f"The loss did not fall for: {', '.join(failed)}")


if __name__ == "__main__":
    main()
