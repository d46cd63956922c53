"""A user's own scorer, named as `module:function` or `file.py:function`."""

import importlib
import inspect
import math
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from tuneoff.errors import InputError, suggest
from tuneoff.files import digest, file_digest
from tuneoff.tasks.scoring.score import Score, Scorer


def load_scorer(name: str) -> tuple[Scorer, str]:
    """The scorer, and a fingerprint that changes when its file does."""
    origin, _, attribute = name.rpartition(":")
    module = _load_module(origin, name)
    function = getattr(module, attribute, None)
    if not callable(function):
        functions = [key for key, _ in inspect.getmembers(module, inspect.isfunction)]
        hint = suggest(attribute, functions) if functions else "Define it as f(output, reference)."
        raise InputError(f"metric {name}: {origin} has no function {attribute!r}. {hint}")
    files = [getattr(module, "__file__", None)]
    with suppress(TypeError):  # Built-in functions and callable objects have no file of their own.
        files.append(inspect.getsourcefile(function))
    sources = sorted({file_digest(file) for file in files if file and Path(file).is_file()})
    return partial(_judge, name, function), digest([sources or origin, attribute])


def _load_module(origin: str, name: str) -> ModuleType:
    is_file = origin.endswith(".py")
    if is_file and not Path(origin).is_file():
        raise InputError(f"metric {name}: there is no file {origin}. Check the path.")
    try:
        with _importing_from(Path(origin).parent if is_file else Path.cwd()):
            return _run_file(Path(origin)) if is_file else importlib.import_module(origin)
    except (Exception, SystemExit) as error:
        raise InputError(f"metric {name}: cannot import {origin} ({error!r}). Correct it.") from error


def _run_file(path: Path) -> ModuleType:
    # Compiled afresh, since cached bytecode misses an edit within the same second.
    module = ModuleType(f"tuneoff_scorer_{file_digest(path)[:12]}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module  # Data classes look their module up.
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module


@contextmanager
def _importing_from(folder: Path) -> Iterator[None]:
    sys.path.append(str(folder))
    try:
        yield
    finally:
        sys.path.remove(str(folder))


def _judge(name: str, function: Callable[[str, str], Any], output: str, reference: str) -> Score:
    output, reference = output.strip(), reference.strip()
    try:
        score = function(output, reference)
    except (Exception, SystemExit) as error:
        raise _failure(name, f"raised {error!r}", output, reference) from error
    with suppress(TypeError, ValueError, OverflowError):
        if math.isfinite(score):
            return Score(float(score))
    raise _failure(name, f"returned {score!r:.80}", output, reference)


def _failure(name: str, event: str, output: str, reference: str) -> InputError:
    return InputError(
        f"metric {name} {event} for the output {output[:80]!r} and the reference {reference[:80]!r}. "
        "It must return a finite number for any two strings."
    )
