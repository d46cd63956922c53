"""The studies that the benchmarks time, on the public data in the folder that TUNEOFF_TEST_DATA names."""

import csv
import os
import sys
from pathlib import Path
from statistics import median

MODEL = {"name": "HuggingFaceTB/SmolLM2-135M", "dtype": "float32"}
# The search and the forecast are judged on this data, with these training settings.
TUNED = {"clinc-banking": {"steps": 25, "batch_size": 8}, "banking77": {"steps": 30, "batch_size": 16}}


def data_folder(name):
    folder = Path(os.environ.get("TUNEOFF_TEST_DATA") or "data").resolve() / name
    if not folder.is_dir():
        sys.exit(f"{folder} is missing. docs/benchmarks.md says what TUNEOFF_TEST_DATA must hold.")
    return folder


def gsm8k(**limit):
    folder = data_folder("gsm8k")
    files = {"train": folder / "train.jsonl", "test": folder / "test.jsonl"}
    return files | {"prompt": "Question: {question}\nAnswer:", "target": " {answer}", "limit": limit}


def intents(name, *, instructed=False, **limit):
    """With `instructed`, every prompt starts with a list of the labels."""
    folder = data_folder(name)
    files = {path.stem: path for path in folder.glob("*.csv")}
    with files["train"].open(newline="") as file:
        rows = csv.DictReader(file)
        label = rows.fieldnames[1]
        labels = sorted({row[label] for row in rows})
    instruction = f"Classify the request as one of: {', '.join(labels)}.\nRequest: " if instructed else ""
    return files | {"prompt": instruction + "{text}\nIntent:", "target": f" {{{label}}}", "limit": limit}


def tuned(name):
    return {
        "model": MODEL,
        "data": intents(name, validation=120, test=400),
        "metric": "exact",
        "train": TUNED[name],
        "forgetting": {"passages": 3},
        "candidates": ["lora", "ia3", "full"],
        "seeds": 3,
        "keep": "none",
    }


def wall_seconds(run):
    """From the moment that it was launched to its result."""
    return (run.path / "result.json").stat().st_mtime - (run.path / "spec.json").stat().st_mtime


def spread(values, form):
    return f"{median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def add_study_arguments(parser):
    parser.add_argument("studies", nargs="*", default=list(TUNED), metavar="STUDY", help=", ".join(TUNED))
    parser.add_argument("--set", action="append", default=[], dest="overrides", help="change every study")
    parser.add_argument("--out", type=Path, help="keep each study's runs in a folder under this one")
