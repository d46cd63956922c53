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
        baselines="auto",
        seeds=2,
    )
    with redirect_stdout(sys.stderr):
        comparison = run_study(settings, folder / "out")
    document = comparison.to_dict()
    rows = {
        kind: [{key: row[key] for key in FIELDS} for row in document[kind]]
        for kind in ("candidates", "baselines")
    }
    print(json.dumps({"verdict": comparison.verdict.text} | rows))
    if any(row.status != "done" for row in (*comparison.candidates, *comparison.baselines)):
        return 1
    return 0 if all(row.score.mean > comparison.baseline.score.mean for row in comparison.candidates) else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
