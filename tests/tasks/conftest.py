import json

import pytest

from tuneoff.spec import DataSettings
from tuneoff.tasks import audit, get_metric, load_task, tokenize

import tiny


@pytest.fixture
def write(tmp_path):
    """Writes bytes, text, or rows as JSON Lines, and returns the path."""

    def write(name, content):
        if isinstance(content, list):
            content = "".join(json.dumps(row) + "\n" for row in content)
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def load_whole():
    """Loads one source as all three splits, so that no row is carved away."""

    def load_whole(source, **settings):
        return load_task(
            DataSettings(train=source, validation=source, test=source, overlap="keep", **settings)
        )

    return load_whole


@pytest.fixture
def prepare(write, load_whole, tmp_path):
    """Takes rows through to tokens, and returns those with their audit."""

    def prepare(rows, tokenizer=None, *, loss_on="target", max_length=None, metric="loss", **settings):
        tokenizer = tiny.tokenizer() if tokenizer is None else tokenizer
        task = load_whole(write("rows.jsonl", rows), **settings)
        tokenized = tokenize(task, tokenizer, tmp_path / "tokens", loss_on=loss_on, max_length=max_length)
        return tokenized, audit(task, tokenized, tokenizer, [get_metric(metric)])

    return prepare
