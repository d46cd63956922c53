"""Our fast backend against our reference, a plain loop, TRL's SFTTrainer, `generate` and CTranslate2.

    python -m benchmarks.speed [WORK ...] [--rounds 3] [--only NAME ...] [--set KEY=VALUE ...] [--folder DIR]

Every measurement is a fresh process, and the contenders take turns. Only each target's fastest rival goes
on after the first round. Exits with 1 if a target is missed, or if any losses or outputs differ from ours.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from benchmarks.speed.table import WORKS
from benchmarks.works import spread
from tuneoff.study.launch.local import CPU_ENVIRONMENT

LOSS_TOLERANCE = {"float32": 1e-3, "float16": 2e-2, "bfloat16": 2e-2}
NEAR_TIE = {"float32": 1e-2, "float16": 0.5, "bfloat16": 0.5}


def call(work, contender, folder, overrides=()):
    command = [sys.executable, "-m", "benchmarks.speed.measure", work, contender, str(folder), *overrides]
    as_a_worker = CPU_ENVIRONMENT if contender in ("ours", "reference", "trl-with-our-heap") else {}
    ended = subprocess.run(command, capture_output=True, text=True, env=os.environ | as_a_worker)
    if ended.returncode:
        sys.exit(f"{contender} failed on {work}:\n{ended.stderr[-3000:]}")
    return json.loads((folder / work / f"{contender}.json").read_text())


def disagreement(name, contender, found, ours, dtype, folder):
    if "losses" in ours:
        gap = max(abs(one / other - 1) for one, other in zip(found["losses"], ours["losses"], strict=True))
        return f"losses within {gap:.0e}", gap > LOSS_TOLERANCE[dtype]
    differing = sum(one != other for one, other in zip(found["outputs"], ours["outputs"], strict=True))
    if not differing:
        return "same outputs", False
    gap = call(name, "ties", folder)[contender]
    return f"{differing} outputs part at a logit gap of at most {gap:.0e}", gap > NEAR_TIE[dtype]


def report(name, rounds, facts, folder):
    """Print one work's table, and return whether all is well."""
    work, well = WORKS[name], True
    print(f"\n{name}. {work.title}\n")
    print("| Contender | Seconds | Tokens/s | Peak GiB | Against ours |\n|---|---|---|---|---|")
    for contender, found in rounds.items():
        verdict, wrong = disagreement(name, contender, found[-1], rounds["ours"][-1], facts["dtype"], folder)
        well &= not wrong
        cells = [
            spread([each["seconds"] for each in found], ".1f"),
            f"{median(each['tokens'] / each['seconds'] for each in found):.0f}",
            spread([each["peak_memory_bytes"] / 2**30 for each in found], ".2f"),
        ]
        print(f"| {contender} | {' | '.join(cells)} | {verdict}{' (WRONG)' * wrong} |")
    least = rounds["ours"][-1]["flops"] / facts["flops_per_second"]
    print(
        f"\nCeiling: {least:.1f} s at {facts['flops_per_second'] / 1e9:.0f} GFLOP/s on {facts['hardware']}."
    )
    for target in work.targets:
        if rival := fastest(target, rounds):
            pairs = list(zip(rounds["ours"], rounds[rival], strict=True))
            speed = [theirs["seconds"] / ours["seconds"] for ours, theirs in pairs]
            memory = [ours["peak_memory_bytes"] / theirs["peak_memory_bytes"] for ours, theirs in pairs]
            met = median(speed) >= target.speed and median(memory) <= target.memory
            found = f"{spread(speed, '.2f')}x in {spread(memory, '.2f')} of the memory"
            aim = f"{target.speed}x" + f" in {target.memory} of the memory" * (target.memory < math.inf)
            print(f"Against {rival}: {found}. Target {aim}: {'met' if met else 'MISSED'}.", flush=True)
            well &= met
    return well


def fastest(target, rounds):
    """The target's rival that was fastest in the first round, if any ran."""
    timed = [rival for rival in target.rivals if rival in rounds]
    return min(timed, key=lambda rival: rounds[rival][0]["seconds"], default=None)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("works", nargs="*", default=list(WORKS), metavar="WORK", help=", ".join(WORKS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="*", help="the contenders to time beside ours")
    parser.add_argument("--set", action="append", default=[], dest="overrides", help="change every work")
    parser.add_argument("--folder", type=Path, help="keep the tokens and the trained adapters here")
    arguments = parser.parse_args()
    well = True
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.folder or Path(scratch)
        for name in arguments.works:
            facts = call(name, "prepare", folder, arguments.overrides)
            others = [
                each for each in WORKS[name].contenders if arguments.only is None or each in arguments.only
            ]
            rounds = {contender: [] for contender in ["ours", *others]}
            running = list(rounds)
            for _ in range(arguments.rounds):
                for contender in running:
                    rounds[contender].append(found := call(name, contender, folder))
                    print(f"{name} {contender}: {found['seconds']:.1f} s", file=sys.stderr)
                running = ["ours", *filter(None, (fastest(each, rounds) for each in WORKS[name].targets))]
            well &= report(name, rounds, facts, folder)
    return 0 if well else 1


if __name__ == "__main__":
    sys.exit(main())
