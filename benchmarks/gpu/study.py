"""A whole small study at the device's own precision: python -m benchmarks.gpu.study FOLDER"""

import json
import sys
from contextlib import redirect_stdout
from importlib.util import find_spec
from pathlib import Path

from tuneoff import run_study
from tuneoff.study.doctor.toy import Toy

FIELDS = ("name", "status", "cause", "score", "peak_memory_bytes", "fallbacks", "hardware")


def main(folder):
    settings = Toy(folder).study(
        model={"dtype": "auto"},
        train={"optimizer": "AdamW", "lr": [0.003, 0.01], "steps": 60, "batch_size": 8},
        candidates=["lora", "full", *["qlora"] * bool(find_spec("bitsandbytes"))],
        forgetting={"passages": 4},
        seeds=2,
    )
    with redirect_stdout(sys.stderr):
        comparison = run_study(settings, folder / "out")
    rows = [{key: row[key] for key in FIELDS} for row in comparison.to_dict()["candidates"]]
    print(json.dumps({"verdict": comparison.verdict.text, "candidates": rows}))
    untrained = comparison.baseline.score.mean
    return (
        0 if all(row.status == "done" and row.score.mean > untrained for row in comparison.candidates) else 1
    )


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
