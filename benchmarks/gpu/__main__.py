"""All that needs a GPU, offline and in under ten minutes: the doctor, the tests, a study, and the speeds.

    python -m benchmarks.gpu [STAGE ...] [--out gpu-check.json] [--rounds 3]

Without a GPU it is a rehearsal on a tiny model, whose speeds mean nothing. Exits with 1 if a stage fails.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "DO_NOT_TRACK": "1"}
GPU_TESTS = ["tests/test_cuda.py", "tests/backends/test_varlen.py"]
LOG_CHARACTERS = 20_000


def commands(folder, rounds):
    """Each but pytest prints its result as JSON."""
    processes = max((os.cpu_count() or 1) // 2, 1)
    return {
        "doctor": ["tuneoff", "doctor", "--json"],
        "tests": ["pytest", *GPU_TESTS, "-q", "--tb=short", "--disable-warnings", f"-n{processes}"],
        "study": ["benchmarks.gpu.study", str(folder / "study")],
        "speed": ["benchmarks.gpu.speed", str(folder / "speed"), str(rounds)],
    }


def carry_out(name, command):
    # The tiny models gain nothing from threads, and their stages run side by side.
    threads = {} if name == "speed" else {"OMP_NUM_THREADS": "1"}
    started = time.perf_counter()
    ended = subprocess.run(
        [sys.executable, "-m", *command], capture_output=True, text=True, env=os.environ | OFFLINE | threads
    )
    stage = {"passed": ended.returncode == 0, "seconds": round(time.perf_counter() - started)}
    print(f"{name}: {'passed' if stage['passed'] else 'FAILED'} in {stage['seconds']} s", flush=True)
    try:
        stage["result"] = json.loads(ended.stdout)
    except ValueError:
        stage["result"] = ended.stdout[-LOG_CHARACTERS:].splitlines()
    return stage if stage["passed"] else stage | {"log": ended.stderr[-LOG_CHARACTERS:].splitlines()}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("stages", nargs="*", metavar="STAGE", help="doctor, tests, study or speed")
    parser.add_argument("--out", type=Path, default=Path("gpu-check.json"))
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    results = {}
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor() as threads:
        known = commands(Path(scratch), arguments.rounds)
        wanted = arguments.stages or list(known)
        if unknown := set(wanted) - set(known):
            parser.error(f"there is no stage {unknown.pop()!r}")
        # What is timed has the machine to itself.
        for names in ([name for name in wanted if name != "speed"], {"speed"} & set(wanted)):
            results |= zip(names, threads.map(carry_out, names, map(known.get, names)), strict=True)
            arguments.out.write_text(json.dumps(results, indent=2) + "\n")
    print(f"The results are in {arguments.out}")
    return 0 if all(stage["passed"] for stage in results.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
