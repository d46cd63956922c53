"""Hand pickled metrics to workers, through a folder that only the user can read.

A pickle never goes into the study's folder. That gets shared, and a function may have captured a key.
"""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from tuneoff.errors import InputError
from tuneoff.files import digest, remove, replacing


def leave_pickles(pickles: Mapping[str, bytes], study: Path) -> None:
    """Make these, by fingerprint, the only pickles that wait for the workers of the study in a folder."""
    own = _root() / digest(str(study.resolve()))[:16]
    try:
        if pickles:
            _root().mkdir(mode=0o700, parents=True, exist_ok=True)
        for fingerprint, pickled in pickles.items():
            with replacing(own / fingerprint) as scratch:
                scratch.touch(mode=0o600)
                scratch.write_bytes(pickled)
    except OSError as error:
        raise InputError(
            f"Cannot hand the metric to the workers through {_root()}: {error.strerror}. "
            "Set XDG_CACHE_HOME to a folder of your own."
        ) from None
    if os.path.isdir(own):  # noqa: PTH112 (never raises)
        for path in [each for each in own.iterdir() if each.name not in pickles] if pickles else [own]:
            remove(path)


@contextmanager
def lending_pickles(pickles: Mapping[str, bytes], study: Path) -> Iterator[None]:
    """As `leave_pickles`, until the block ends."""
    try:
        leave_pickles(pickles, study)
        yield
    finally:
        leave_pickles({}, study)


def find_pickle(fingerprint: str) -> bytes:
    """The pickle that any study has left under this fingerprint, since all are of one function."""
    for folder in _root().glob("*"):
        with suppress(OSError):
            return (folder / Path(fingerprint).name).read_bytes()
    raise InputError(f"it is a Python function, which {_root()} does not hold")


def _root() -> Path:
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111 (never raises)
    return Path(cache, "tuneoff", "metrics")
