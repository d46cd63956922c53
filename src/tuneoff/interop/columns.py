"""Let MetaMathQA's and GSM8K's columns stand for each other in local files."""

import os
from pathlib import Path

from tuneoff.files import value_at
from tuneoff.spec import Source, Study, StudyLike
from tuneoff.spec.data import HUB_PREFIX
from tuneoff.spec.yaml_text import read_yaml
from tuneoff.tasks.reading import Request, read_rows
from tuneoff.tasks.templates import names_in

_FROM_GSM8K = {"query": "question", "response": "answer"}


def is_metamathqa_study(given: StudyLike) -> bool:
    """Whether a study's own file, before any override, trains on MetaMathQA, as the bundled example does."""
    if not isinstance(given, str | os.PathLike):
        return False
    train = value_at(read_yaml(Path(given)), "data", "train")
    return str(value_at(train, "path") or train).startswith("hf:meta-math/MetaMathQA:")


def fit_columns(study: Study) -> Study:
    """Let a study whose templates name `query` and `response` also read `question` and `answer`."""
    data = study.data
    if names_in(f"{data.prompt}{data.target}") != _FROM_GSM8K.keys():
        return study
    return study.model_copy(update={"data": data.with_sources(_fitted)})


def _fitted(source: Source) -> Source:
    if source.path.startswith(HUB_PREFIX) or source.columns not in ({}, _FROM_GSM8K):
        return source
    head = source.model_copy(update={"columns": {}, "first": 1})
    for row in list(read_rows(Request(head, expected=frozenset([*_FROM_GSM8K, *_FROM_GSM8K.values()])))):
        if all(map(row.has, _FROM_GSM8K)):
            return source.model_copy(update={"columns": {}})
        if all(map(row.has, _FROM_GSM8K.values())):
            return source.model_copy(update={"columns": _FROM_GSM8K})
    return source
