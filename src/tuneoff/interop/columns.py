"""Let MetaMathQA's and GSM8K's columns stand for each other in local files."""

from tuneoff.spec import Source, Study
from tuneoff.spec.data import HUB_PREFIX
from tuneoff.tasks.reading import Request, read_rows
from tuneoff.tasks.templates import names_in

_FROM_GSM8K = {"query": "question", "response": "answer"}


def fit_columns(study: Study) -> Study:
    """A study whose templates name `query` and `response` also reads `question` and `answer`."""
    data = study.data
    if names_in(f"{data.prompt}{data.target}") != _FROM_GSM8K.keys():
        return study
    fitted = {split: _fitted(source) for split, source in data if isinstance(source, Source)}
    return study.model_copy(update={"data": data.model_copy(update=fitted)})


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
