"""Pickle a callable with all of the user's that it uses, and hash the same things.

The pickle's own bytes would not do as a fingerprint: they vary with line numbers, the order of sets and
which equal strings are one object, so a new kernel would never resume.
"""

import dis
import io
import pickle
import sys
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import cached_property, lru_cache
from hashlib import sha256
from importlib.util import resolve_name
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any, TypeVar

import cloudpickle

from tuneoff.tasks.scoring.user_code import is_users

_PROTOCOL = 4
_DEFINED_AT_RUN_TIME = 1 << 9  # Py_TPFLAGS_HEAPTYPE
_LRU_CACHE = type(lru_cache(len))
_CODE = ("code", "consts", "names", "varnames", "freevars", "cellvars", "exceptiontable", "flags")
_ARGUMENTS = ("argcount", "posonlyargcount", "kwonlyargcount")
_NOT_BEHAVIOUR = {"__dict__", "__doc__", "__firstlineno__", "__slotnames__", "__weakref__", "_abc_impl"}


class Fingerprinter:
    """Hashes a value by its content, and notes what it meets of the user's modules."""

    def __init__(self) -> None:
        self.modules: set[ModuleType] = set()
        """Those that define a function or class in it."""
        self.imports: set[str] = set()
        """What its functions import as they run."""
        self.trail: list[str] = []
        """The globals that lead to the value being hashed. After an error, to the one at fault."""
        self._seen: dict[int, tuple[Any, bytes]] = {}
        self._class_addresses: set[str] = set()
        self._depth = 0

    def hash(self, value: Any) -> bytes:
        if type(value) is str and (address := value.rpartition(":")[2]) in self._class_addresses:
            value = value.removesuffix(address)  # pydantic refers to a class as `name:address`.
        if value is None or type(value) in (bool, int, float, complex, str):
            return sha256(ascii(value).encode()).digest()
        if type(value) is bytes:
            return sha256(b"\0" + value).digest()
        if id(value) not in self._seen:
            # A value that leads back to itself finds its depth. Keeping it keeps its id from being reused.
            self._depth += 1
            self._seen[id(value)] = value, self.hash(f"cycle {self._depth}")
            whole = sha256(self.hash(type(value).__qualname__))
            for part in self._parts(value):
                whole.update(self.hash(part))
            self._seen[id(value)] = value, whole.digest()
            self._depth -= 1
        return self._seen[id(value)][1]

    def _parts(self, value: Any) -> Iterator[Any]:
        if type(value) in (list, tuple):
            yield from value
        elif type(value) is dict:
            yield from (part for pair in value.items() for part in pair)
        elif isinstance(value, set | frozenset):
            yield from (type(value), getattr(value, "__dict__", None), *sorted(map(self.hash, value)))
        elif isinstance(value, CodeType):
            yield from (getattr(value, f"co_{name}") for name in (*_CODE, *_ARGUMENTS))
        elif isinstance(value, TypeVar) or (isinstance(value, ModuleType) and not is_users(value)):
            yield value.__name__
        elif isinstance(value, FunctionType | type) and self._is_installed(value):
            yield from (value.__module__, value.__qualname__)
        elif isinstance(value, FunctionType):
            yield from self._function_parts(value)
        elif isinstance(value, type):
            self._class_addresses.add(str(id(value)))
            yield from (value.__name__, value.__bases__)
            yield {name: each for name, each in sorted(vars(value).items()) if name not in _NOT_BEHAVIOUR}
        else:
            yield from _reduced(value)

    def _is_installed(self, value: FunctionType | type) -> bool:
        """Whether importing its name gives it, from a library."""
        module: Any = sys.modules.get(value.__module__)
        if module and is_users(module):
            self.modules.add(module)
            return False
        for name in value.__qualname__.split("."):
            module = getattr(module, name, None)
        return module is value or (isinstance(value, type) and not value.__flags__ & _DEFINED_AT_RUN_TIME)

    def _function_parts(self, function: FunctionType) -> Iterator[Any]:
        yield from (function.__code__, function.__defaults__, function.__kwdefaults__, vars(function))
        names = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        steps = list(_instructions(function.__code__))
        used = {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
        self.imports.update(_imported(steps, function.__globals__.get("__package__")))
        globals_ = [(name, function.__globals__[name]) for name in sorted(used & function.__globals__.keys())]
        for name, value in [*names.items(), *globals_]:
            self.trail.append(name)
            yield from (name, value)
            self.trail.pop()


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from (step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG")
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _instructions(inner)


def _imported(steps: list[dis.Instruction], package: str | None) -> Iterator[str]:
    """The full names in import statements. The two steps before one load its dots and its `from` names."""
    for dots, names, step in zip(steps, steps[1:], steps[2:], strict=False):
        if step.opname == "IMPORT_NAME":
            with suppress(ImportError):  # It reaches above the top package.
                yield (module := resolve_name("." * dots.argval + step.argval, package))
                yield from (f"{module}.{name}" for name in names.argval or ())


def _reduced(value: Any) -> list[Any]:
    """What pickle would store of a value."""
    if isinstance(value, CellType):
        with suppress(ValueError):  # It is empty.
            return [value.cell_contents]
        return []
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):  # Its pickle has an address.
        content = value.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().tobytes()
        return [str(value.dtype), tuple(value.shape), content]
    reducer = cloudpickle.Pickler.dispatch_table.get(type(value))
    reduced = _our_reduction(value) or (reducer(value) if reducer else value.__reduce_ex__(_PROTOCOL))
    if isinstance(reduced, str):
        return [getattr(value, "__module__", None), reduced]
    return [list(part) if isinstance(part, Iterator) else part for part in reduced]


def _our_reduction(value: Any) -> tuple[Any, ...] | None:
    """How to rebuild what cloudpickle would refuse, or would look up by name in a worker's `__main__`."""
    if isinstance(value, ModuleType) and is_users(value):
        content = {name: each for name, each in vars(value).items() if not name.startswith("__")}
        return ModuleType, (value.__name__,), content
    if isinstance(value, _LRU_CACHE) and is_users(sys.modules.get(value.__module__, sys)):
        return _cached, (value.__wrapped__, value.cache_parameters())
    if isinstance(value, cached_property):
        return cached_property, (value.func,), {"attrname": value.attrname}
    return None


def _cached(function: Any, parameters: dict[str, Any]) -> Any:
    return lru_cache(**parameters)(function)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        reduced = _our_reduction(value) or super().reducer_override(value)
        if isinstance(value, type) and reduced is not NotImplemented and len(reduced) > 2:
            # With its tracking id, loading it here would put frozen methods on the user's own class.
            make, (*arguments, _, extra), *rest = reduced
            return make, (*arguments, None, extra), *rest
        return reduced


def dumps(value: Any, modules: set[ModuleType]) -> bytes:
    """Pickle a value. What these modules define goes in whole: their files may differ from what runs."""
    registered = cloudpickle.cloudpickle.list_registry_pickle_by_value()
    with ExitStack() as stack, io.BytesIO() as file:
        for module in modules:
            if module.__name__ not in registered:
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        _Pickler(file, pickle.HIGHEST_PROTOCOL).dump(value)
        return file.getvalue()
