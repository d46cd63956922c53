"""Import a user's modules from a snapshot of their sources, apart from any others of the same names."""

import ast
import importlib
import sys
import sysconfig
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import resolve_name, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any, Self

_NEVER_THE_USERS = sys.stdlib_module_names | {"tuneoff", "__main__"}
_LOCK = threading.RLock()


class UserCode(MetaPathFinder, Loader):
    """The modules that one scorer can reach, other than installed ones.

    Each file is read once, and what is compiled is those bytes, never cached bytecode. The modules are in
    `sys.modules` only inside `active()`.
    """

    def __init__(self, folders: Sequence[Path]) -> None:
        self.sources: dict[str, bytes] = {}
        """The content of each file, by its path."""
        self.specs: dict[str, ModuleSpec] = {}
        self._folders = list(map(str, folders))
        self._imported: set[str] = set()
        self._modules: dict[str, ModuleType] = {}
        self._path = list(sys.path)
        self._loading = True

    @classmethod
    def of_imports(cls, names: Iterable[str]) -> Self:
        """The snapshot of these modules, as far as they are the user's. None of them is run yet."""
        importlib.invalidate_caches()
        code = cls([])
        for name in sorted(names):
            code._follow(name)
        code._loading = False
        return code

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _path=list(sys.path))  # It may be unpickled on another machine.

    def load(self, name: str, file: Path | None = None) -> ModuleType:
        """Import the first module, by name or from a file, and complete the snapshot."""
        importlib.invalidate_caches()
        if file:
            self._add(name, _spec(name, str(file), None))
        else:
            self._follow(name)
        with self.active():
            module = self._run(name) if file else importlib.import_module(name)
            # Running may have put more folders on `sys.path`, for imports inside functions.
            for imported in sorted(self._imported):
                self._follow(imported)
        self._loading = False
        return module

    @contextmanager
    def active(self) -> Iterator[None]:
        """Let imports find this code, and put back afterwards what it displaced."""
        with _LOCK:
            displaced = self._take_modules()
            sys.modules.update(self._modules)
            path, sys.path = sys.path, self._path
            sys.meta_path.insert(0, self)
            try:
                yield
            finally:
                sys.meta_path.remove(self)
                self._path, sys.path = sys.path, path
                self._modules = self._take_modules()
                sys.modules.update(displaced)

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        top = name.partition(".")[0]
        if self._loading and (top in self.specs or top in self._imported or self._beside(top)):
            self._follow(name)
        elif name not in self.specs and top in self.specs and self._locate(name):
            raise ImportError(f"{name} is imported by a computed name. Import it at the top of the scorer.")
        spec = self.specs.get(name)
        if spec and spec.origin and spec.origin.endswith(".py"):
            spec.loader = self
        return spec

    def exec_module(self, module: ModuleType) -> None:
        file = str(module.__file__)
        exec(compile(self.sources[file], file, "exec", dont_inherit=True), vars(module))

    def _run(self, name: str) -> ModuleType:
        """Run a file without first importing the package that it lies in."""
        module = sys.modules[name] = ModuleType(name)  # Data classes look their module up.
        module.__file__, module.__package__ = self.specs[name].origin, self.specs[name].parent
        self.exec_module(module)
        return module

    def _take_modules(self) -> dict[str, ModuleType]:
        return {name: sys.modules.pop(name) for name in self.specs if name in sys.modules}

    def _follow(self, name: str) -> None:
        """Add a module, the packages above it and all that they import, as far as they are the user's."""
        if parent := name.rpartition(".")[0]:
            self._follow(parent)
        self._imported.add(name)
        if name not in self.specs and (spec := self._locate(name)):
            self._add(name, spec)

    def _add(self, name: str, spec: ModuleSpec) -> None:
        self.specs[name] = spec
        if spec.origin:
            source = self.sources.setdefault(spec.origin, Path(spec.origin).read_bytes())
            for imported in _imports(source, spec.parent or ""):
                self._follow(imported)

    def _locate(self, name: str) -> ModuleSpec | None:
        """Find a module of the user's without running it. An installed one of that name comes first."""
        parent, _, last = name.rpartition(".")
        if parent:
            inside = self.specs[parent].submodule_search_locations if parent in self.specs else None
            found = PathFinder.find_spec(last, inside or [])
        elif name in _NEVER_THE_USERS:
            return None
        else:
            # The finders are asked, since `sys.modules` may hold a namesake from another folder.
            others = (each.find_spec(name, None) for each in sys.meta_path if not isinstance(each, UserCode))
            usual = next(filter(None, others), None)
            if usual and _is_installed(usual):
                return None
            beside = self._beside(name)
            found = beside if beside and (beside.origin or not usual) else usual
        return found and _spec(name, found.origin, found.submodule_search_locations)

    def _beside(self, name: str) -> ModuleSpec | None:
        return PathFinder.find_spec(name, self._folders)


def _spec(name: str, file: str | None, folders: Sequence[str] | None) -> ModuleSpec:
    spec = (file and spec_from_file_location(name, Path(file).absolute())) or ModuleSpec(name, None)
    spec.submodule_search_locations = None if folders is None else list(folders)
    return spec


def is_users(module: ModuleType) -> bool:
    """Whether an imported module is Python code of the user's: `__main__`, or one that is not installed."""
    if module.__name__ == "__main__":
        return True
    spec = module.__spec__
    if spec is None or spec.name.partition(".")[0] in _NEVER_THE_USERS:
        return False
    is_python = spec.origin.endswith(".py") if spec.origin else bool(spec.submodule_search_locations)
    return is_python and not _is_installed(spec)


def _is_installed(spec: ModuleSpec) -> bool:
    places = [Path(each) for each in spec.submodule_search_locations or [spec.origin or ""]]
    return any(
        not place.exists()  # Built in, or inside an archive.
        or place.is_relative_to(sysconfig.get_path("stdlib"))
        or {"site-packages", "dist-packages"} & set(place.parts)
        for place in places
    )


def _imports(source: bytes, package: str) -> Iterator[str]:
    """The full name of all that a source imports, anywhere in it. Some are attributes and no modules."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):  # It is compiled code, or importing it will report the fault.
        return
    for node in ast.walk(tree):
        names = []
        match node:
            case ast.Import():
                names = [alias.name for alias in node.names]
            case ast.ImportFrom():
                base = "." * node.level + (f"{node.module}." if node.module else "")
                names = [base + alias.name for alias in node.names]
            case ast.Call(function, [ast.Constant(str(name)), *_]):
                names = [name] if ast.unparse(function).endswith(("import_module", "__import__")) else []
        for name in names:
            with suppress(ImportError):  # It reaches above the top package.
                yield resolve_name(name, package)
