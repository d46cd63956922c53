"""A user's own scorer, named as `module:function` or `file.py:function`, or given as a callable."""

import inspect
import math
import pickle
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial
from hashlib import sha256
from itertools import takewhile
from pathlib import Path
from types import ModuleType
from typing import Any

from tuneoff.errors import InputError, suggest
from tuneoff.files import digest
from tuneoff.spec.objects import FUNCTION_PREFIX, NamedFunction
from tuneoff.tasks.scoring.handover import find_pickle
from tuneoff.tasks.scoring.reasoning import with_think_tags
from tuneoff.tasks.scoring.score import UNPARSED, Answer, Metric, Score, best
from tuneoff.tasks.scoring.user_code import UserCode


@dataclass(frozen=True)
class PickledMetric(Metric):
    """A callable's metric. Here as in a worker, it scores with a copy that is loaded from its pickle."""

    pickled: bytes = field(default=b"", repr=False)


def pickles_of(metrics: Iterable[Metric]) -> dict[str, bytes]:
    """What workers need to load these metrics, by fingerprint."""
    return {each.fingerprint: each.pickled for each in metrics if isinstance(each, PickledMetric)}


def handed_over(name: str, fingerprint: str) -> Metric | None:
    """The metric of a callable, as a study has left it for its workers. None if `name` is no callable's."""
    if not name.startswith(FUNCTION_PREFIX):
        return None
    return _unpickled(name, fingerprint, find_pickle(fingerprint))


def load_metric(name: str) -> Metric:
    return _pickled(str(name), name.function) if isinstance(name, NamedFunction) else _imported(name)


def _pickled(name: str, function: Callable[..., Any]) -> Metric:
    """Its fingerprint covers its code, and every value and helper of the user's that it can reach."""
    from tuneoff.tasks.scoring.pickling import Fingerprinter, dumps

    fingerprinter = Fingerprinter()
    try:
        content = fingerprinter.hash(function)
        code = UserCode.of_imports(fingerprinter.imports)
        pickled = dumps((function, code), fingerprinter.modules)
    except Exception as error:  # Each object refuses in its own way.
        culprit = f"`{fingerprinter.trail[-1]}`" if fingerprinter.trail else "something that it holds"
        raise InputError(
            f"metric {name}: {culprit} cannot be pickled for the workers ({error!r:.200}). "
            "Create that inside the function, or put the function in a file and name it file.py:function."
        ) from error
    sources = {each: code.sources.get(spec.origin or "") for each, spec in sorted(code.specs.items())}
    return _unpickled(name, fingerprinter.hash([name, content, sources]).hex(), pickled)


def _unpickled(name: str, fingerprint: str, pickled: bytes) -> Metric:
    try:
        function, code = pickle.loads(pickled)
    except Exception as error:
        raise InputError(f"metric {name} cannot be loaded from its pickle ({error!r:.200}).") from error
    return PickledMetric(name, partial(_scores, name, function, code), fingerprint, pickled=pickled)


def _imported(name: str) -> Metric:
    """Import a scorer. Its fingerprint covers every module of the user's that it can reach."""
    if name.startswith(FUNCTION_PREFIX):
        raise InputError(f"metric {name} is a function that was given in Python. Pass that function again.")
    origin, _, attribute = name.rpartition(":")
    module, code = _load_module(origin, name)
    function = getattr(module, attribute, None)
    if not callable(function):
        functions = [key for key, _ in inspect.getmembers(module, inspect.isfunction)]
        hint = suggest(attribute, functions) if functions else "Define it as f(output, reference)."
        raise InputError(f"metric {name}: {origin} has no function {attribute!r}. {hint}")
    own_file = getattr(module, "__file__", None)
    files = [own_file]
    with suppress(TypeError):  # Built-in functions and callable objects have no file of their own.
        files.append(inspect.getsourcefile(function))

    def content(file: str) -> str:
        return sha256(code.sources.get(file) or Path(file).read_bytes()).hexdigest()

    sources = sorted({content(file) for file in files if file and Path(file).is_file()})
    helpers = {
        helper: content(spec.origin)
        for helper, spec in code.specs.items()
        if spec.origin and spec.origin != own_file and code.sources[spec.origin]
    }
    return Metric(
        name,
        partial(_scores, name, function, code),
        digest([sources or origin, attribute, *filter(None, [helpers])]),
        files=tuple(sorted(map(Path, code.sources))),
    )


def _load_module(origin: str, name: str) -> tuple[ModuleType, UserCode]:
    file = Path(origin).absolute() if origin.endswith(".py") else None
    if file and not file.is_file():
        raise InputError(f"metric {name}: there is no file {origin}. Check the path.")
    try:
        if not file:
            code = UserCode([Path.cwd()])
            return code.load(origin), code
        packages = list(takewhile(lambda folder: (folder / "__init__.py").is_file(), file.parents))
        code = UserCode([file.parent, *(top.parent for top in packages[-1:])])
        return code.load(".".join([*(each.name for each in packages[::-1]), "tuneoff_scorer"]), file), code
    except (Exception, SystemExit) as error:
        raise InputError(f"metric {name}: cannot import {origin} ({error!r}). Correct it.") from error


def _scores(
    name: str, function: Callable[..., Any], code: UserCode, answers: Sequence[Answer], _: Sequence[str]
) -> list[Score]:
    takes_row = _takes_row(function)
    if takes_row and any(answer.row is None for answer in answers):
        raise InputError(
            f"metric {name} takes the row, and these outputs come without theirs. "
            "Run the study again: that stores the rows, and trains nothing."
        )
    with code.active():
        return [
            best(
                _judge(name, function, answer.output, reference, *[answer.row] * takes_row)
                for reference in answer.references
            )
            for answer in answers
        ]


def _takes_row(function: Callable[..., Any]) -> bool:
    """Whether it has a third argument that is required or is called `row`. Others keep their defaults."""
    try:
        third = list(inspect.signature(function).parameters.values())[2]
    except (IndexError, ValueError):  # Some built-in functions have no signature.
        return False
    is_positional = third.kind in (third.POSITIONAL_ONLY, third.POSITIONAL_OR_KEYWORD)
    return is_positional and (third.default is third.empty or third.name == "row")


def _judge(name: str, function: Callable[..., Any], output: str, reference: str, *row: object) -> Score:
    output, reference = with_think_tags(output).strip(), with_think_tags(reference).strip()
    try:
        score = function(output, reference, *deepcopy(row))
    except (Exception, SystemExit) as error:
        raise _failure(name, f"raised {error!r}", output, reference) from error
    if score is None:
        return UNPARSED
    with suppress(TypeError, ValueError, OverflowError):
        if math.isfinite(score):
            return Score(float(score))
    raise _failure(name, f"returned {score!r:.80}", output, reference)


def _failure(name: str, event: str, output: str, reference: str) -> InputError:
    return InputError(
        f"metric {name} {event} for the output {output[:80]!r} and the reference {reference[:80]!r}. "
        "It must return a finite number for any two strings, or None for an output that holds no answer."
    )
