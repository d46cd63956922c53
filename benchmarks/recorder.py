"""What `Recorder.step` costs beside wandb's offline `log`, and whether its memory stays flat.

    python benchmarks/recorder.py [--rounds 9] [--calls 2000] [--steps 1000000]

Exits with 1 if a target is missed.
"""

import argparse
import os
import statistics
import tempfile
import time
from pathlib import Path

# Before wandb loads: nothing here may leave the machine.
os.environ |= {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "WANDB_SILENT": "true"}

import psutil
import torch
import wandb

from tuneoff.telemetry import Recorder
from tuneoff.toolkit import device_name

MOST_SHARE_OF_WANDB = 1 / 20
MOST_GROWTH_BYTES = 2**20
COUNTS = {"samples": 8, "tokens": 900, "trained_tokens": 70, "lr": 1e-4}
LOSSES = {"float": 0.25, "tensor": torch.tensor(0.5, requires_grad=True) ** 2}


def seconds_per_call(call, values, calls):
    started = time.perf_counter()
    for _ in range(calls):
        call(values)
    return (time.perf_counter() - started) / calls


def time_recorder(folder, values, calls, log_interval):
    """The seconds of one `step`, with closing windows and writing rows, but without opening the log."""
    with tempfile.TemporaryDirectory(dir=folder) as fresh, Recorder(f"{fresh}/log", log_interval) as rec:
        return seconds_per_call(lambda values: rec.step(**values), values, calls)


def time_wandb(run, values, calls):
    seconds = seconds_per_call(lambda values: run.log(dict(values)), values, calls)
    # Its service process is still writing, and would otherwise slow whatever is timed next.
    time.sleep(0.5)
    return seconds


def compare_speed(folder, rounds, calls):
    """Time both in rounds of alternating order, so that drift falls on both. True if the target is met."""
    met = True
    print(f"{'loss':8}{'interval':>9}{'step, us':>10}{'wandb, us':>11}{'wandb/step':>12}  range over rounds")
    with wandb.init(dir=folder) as run:
        for kind, loss in LOSSES.items():
            values = {"loss": loss, **COUNTS}
            rivals = {
                "wandb": lambda values=values: time_wandb(run, values, calls),
                10: lambda values=values: time_recorder(folder, values, calls, 10),
                100: lambda values=values: time_recorder(folder, values, calls, 100),
            }
            seconds = {name: [] for name in rivals}
            for number in range(rounds + 1):
                for name in list(rivals)[:: 1 if number % 2 else -1]:
                    seconds[name].append(rivals[name]())
            theirs = seconds.pop("wandb")[1:]  # The first round warms up.
            for interval, (_, *ours) in seconds.items():
                ratios = [their / our for their, our in zip(theirs, ours, strict=True)]
                ratio = statistics.median(ratios)
                met &= ratio >= 1 / MOST_SHARE_OF_WANDB
                print(
                    f"{kind:8}{interval:9}{statistics.median(ours) * 1e6:10.1f}"
                    f"{statistics.median(theirs) * 1e6:11.1f}{ratio:12.1f}"
                    f"  {min(ratios):.1f} to {max(ratios):.1f}"
                )
    return met


def watch_memory(folder, steps):
    """Whether memory stays flat while every step has a new loss with a graph, which must not be kept."""
    weight = torch.ones(64, requires_grad=True)
    process = psutil.Process()
    resident = []
    with Recorder(folder / "long.jsonl", smooth_window=20) as rec:
        for _ in range(10):
            for _ in range(steps // 10):
                rec.step(loss=(weight * weight).mean(), **COUNTS)
            resident.append(process.memory_info().rss)
    growth = max(resident) - resident[0]
    print(f"Resident MiB after each tenth of {steps:,} steps:", *(f"{size / 2**20:.1f}" for size in resident))
    print(f"Growth after the first tenth: {growth / 2**10:,.0f} KiB")
    return growth <= MOST_GROWTH_BYTES


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--calls", type=int, default=2000, help="calls of each rival in a round")
    parser.add_argument("--steps", type=int, default=1_000_000, help="steps over which memory is watched")
    arguments = parser.parse_args()
    print(f"{device_name('cpu')}, torch {torch.__version__}, wandb {wandb.__version__}")
    with tempfile.TemporaryDirectory() as folder:
        flat = watch_memory(Path(folder), arguments.steps)
        fast = compare_speed(Path(folder), arguments.rounds, arguments.calls)
        wandb.teardown()
    print(f"Flat memory: {'yes' if flat else 'NO'}. A twentieth of wandb's time: {'yes' if fast else 'NO'}.")
    raise SystemExit(0 if flat and fast else 1)


if __name__ == "__main__":
    main()
