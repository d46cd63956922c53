"""Data sets on the Hugging Face Hub."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from itertools import islice
from typing import Any

from tuneoff.errors import InputError
from tuneoff.spec.data import HUB_PREFIX, Source
from tuneoff.tasks.reading.arrow import name_records
from tuneoff.tasks.reading.row import Request, Row

_TIMEOUT_SECONDS = 10
_ADDRESS = re.compile(rf"{HUB_PREFIX}(?P<name>\w[\w.-]*/\w[\w.-]*)(?:/(?P<config>[^:]+))?:(?P<split>\S+)")
# A stream has no known length, so it cannot be sliced by a percentage or from its end.
_STREAMABLE = re.compile(r"(?P<whole>[^\[(]+)|(?P<split>[\w.]+)\[(?P<start>\d+)?:(?P<stop>\d+)?\]")


def read_hub(request: Request) -> Iterator[Row]:
    from datasets import load_dataset

    source = request.source
    address = _parse(source)
    online = _look_up(address["name"], source.revision) is not None
    stream = _as_stream(address["split"]) if online and source.first is not None else None
    split, start, stop = stream or (address["split"], 0, None)
    try:
        with nullcontext() if online else _offline():
            dataset = load_dataset(
                address["name"],
                address["config"],
                split=split,
                revision=source.revision,
                streaming=stream is not None,
            )
        yield from name_records(source.path, islice(dataset, start, stop), dataset.features)
    except Exception as error:  # `datasets` has no common base for its errors, nor for its transports'.
        _look_up.cache_clear()  # A notebook tries again in the same process, once logged in or connected.
        cure = (
            "Check its configuration and split."
            if online
            else "The Hub did not give it and the cache has no copy. Check its name and revision and "
            "your connection, and run `hf auth login` if it is private or gated."
        )
        detail = f" ({str(error).strip()[:300]})" if online else ""
        raise InputError(f"{source.path}: cannot load this data set{detail}. {cure}") from error


def describe_hub(source: Source) -> dict[str, str | None]:
    info = _look_up(_parse(source)["name"], source.revision)
    return {
        "revision": source.revision,
        "commit": info.sha if info else None,
        "created_at": info.created_at.isoformat() if info and info.created_at else None,
    }


def _parse(source: Source) -> re.Match[str]:
    if address := _ADDRESS.fullmatch(source.path):
        return address
    raise InputError(f"{source.path}: write a Hub data set as {HUB_PREFIX}OWNER/NAME[/CONFIG]:SPLIT.")


def _as_stream(split: str) -> tuple[str, int, int | None] | None:
    """The split to stream and the range of its rows, since `datasets` refuses to stream a slice."""
    if not (parts := _STREAMABLE.fullmatch(split)):
        return None
    stop = int(parts["stop"]) if parts["stop"] else None
    return parts["whole"] or parts["split"], int(parts["start"] or 0), stop


@cache
def _look_up(name: str, revision: str | None) -> Any:
    """What the Hub says of a data set, or None. It is asked once, so an outage costs one timeout."""
    from huggingface_hub import HfApi

    try:
        return HfApi().dataset_info(name, revision=revision, timeout=_TIMEOUT_SECONDS)
    except Exception:  # Whatever the cause, the cache may still have the data.
        return None


@contextmanager
def _offline() -> Iterator[None]:
    """Send `datasets` straight to its cache. Left alone, it would retry the Hub for minutes first."""
    from datasets import config
    from huggingface_hub import constants

    before = config.HF_HUB_OFFLINE, constants.HF_HUB_OFFLINE
    config.HF_HUB_OFFLINE = constants.HF_HUB_OFFLINE = True
    try:
        yield
    finally:
        config.HF_HUB_OFFLINE, constants.HF_HUB_OFFLINE = before
