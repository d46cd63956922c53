"""File our runs where PEFT's harness would."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tuneoff.errors import InputError
from tuneoff.files import digest, read_json, value_at, write_json
from tuneoff.interop.result_document import MAIN_BRANCH, ScoredRun, result_document

_MOST_NAME_BYTES = 160


def write_results(runs: Iterable[ScoredRun], out: Path, force: bool = False) -> list[Path]:
    """Write one file for each run, and return their paths. Nothing is written if any run cannot be."""
    documents: dict[Path, dict[str, Any]] = {}
    taken: set[str] = set()  # In one letter case, as on Windows and macOS.
    for run in runs:
        if not run.metric.higher_is_better or not 0 <= (run.score or 0) <= 1:
            raise InputError(
                f"PEFT's result files hold an accuracy from 0 to 1, and {run.metric.name} is not one. "
                "Choose another metric with --metric or `tuneoff rescore`."
            )
        document = result_document(run)
        folder, stem = _place(document)
        seeded = f"{stem}-seed{document['run_info']['train_config']['seed']}"
        unique = f"{seeded}-{digest([run.name, str(run.folder.path)])[:8]}"
        stem = next((name for name in (stem, seeded) if f"{folder}/{name}".casefold() not in taken), unique)
        taken.add(f"{folder}/{stem}".casefold())
        documents[out / folder / f"{stem}.json"] = document
    if not force and (foreign := next(filter(_is_foreign, documents), None)):
        raise InputError(
            f"{foreign} is not a result of tuneoff's. Name another folder, or replace it with --force."
        )
    for path, document in documents.items():
        try:
            write_json(path, document)
        except OSError as error:
            raise InputError(f"Cannot write {path}: {error.strerror}. Choose another folder.") from None
    return list(documents)


def _is_foreign(path: Path) -> bool:
    try:
        return value_at(read_json(path), "meta_info", "tuneoff") is None
    except (FileNotFoundError, NotADirectoryError):
        return False
    except (OSError, ValueError, RecursionError):
        return True


def _place(document: dict[str, Any]) -> tuple[str, str]:
    run = document["run_info"]
    stem = _as_file_name(run["experiment_name"].replace("/", "--"))
    finished = document["train_info"]["status"] == "success"
    if finished and run["peft_branch"] == MAIN_BRANCH:
        return "results", stem
    stamp = _as_file_name((run["created_at"] or "undated").replace(":", "-"))
    return "temporary_results" if finished else "cancelled_results", f"{stem}--{stamp}"


def _as_file_name(text: str) -> str:
    """One visible file's name on any system, whatever the text holds."""
    safe = re.sub(r"^[.-]|[^\w.+=,-]", "_", text)
    return safe.encode()[:_MOST_NAME_BYTES].decode(errors="ignore")
