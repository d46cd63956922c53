"""The exceptions that users see, and the wording they share."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from importlib import import_module
from types import ModuleType

_MOST_CHOICES_LISTED = 12


class TuneoffError(Exception):
    """Something that tuneoff can explain in a sentence or two, without a traceback."""


class InputError(TuneoffError, ValueError):
    """A mistake in what the user gave us. The message names the place and the cure."""


class DamagedError(InputError):
    """A stored file is not what tuneoff wrote."""


class InputChangedError(InputError):
    """A file that a worker loaded is not the one that the study was planned with."""

    def __init__(self, what: str, detail: str = "") -> None:
        super().__init__(
            f"{what} changed after the study was planned{detail}. Nothing that depends on the change was "
            "stored. Run the same command again."
        )


class MissingExtraError(InputError, ImportError):
    """A feature needs a package that a plain install leaves out."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the choice nearest to a mistyped word, or else lists the choices."""
    by_folded = {choice.casefold(): choice for choice in choices}
    swapped = [choice for choice in by_folded if sorted(choice) == sorted(word.casefold())]
    if nearest := swapped or get_close_matches(word.casefold(), by_folded, n=1):
        return f"Did you mean {by_folded[nearest[0]]!r}?"
    names = list(by_folded.values())
    more = ", ..." if len(names) > _MOST_CHOICES_LISTED else ""
    return f"Choose from: {', '.join(names[:_MOST_CHOICES_LISTED])}{more}."


def listed(phrases: Sequence[str], most: int = 4) -> str:
    """Join phrases as in "a, b and c". Of more than `most`, the last ones are only counted."""
    if len(phrases) > most:
        phrases = [*phrases[: most - 1], f"{len(phrases) - most + 1} others"]
    return " and ".join(filter(None, [", ".join(phrases[:-1]), phrases[-1]]))


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"This needs {module}, which is not installed. Install tuneoff with its {extra!r} extra: "
            f"pip install '.[{extra}]' in a clone."
        ) from error
