"""The version of the code behind a cell: a hash of the source files that its job can execute.

The files are found by following import statements from the agent's class, its base classes, the evaluator, and a
user's prior or simulated user. Comments, docstrings and formatting do not count. Installed libraries are not
followed, but for the package that defines one of those classes.
"""

import ast
import hashlib
import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache
from importlib.machinery import ModuleSpec
from importlib.util import resolve_name
from pathlib import Path
from typing import Any, NamedTuple

from mtamcr_bench.jobs import Job
from mtamcr_bench.registry import resolve_agent_class
from mtamcr_env import __version__
from mtamcr_env.extras import import_user_class

UNVERSIONED_RELEASE = "0.1.0"  # wrote format 1, which records no version
PROJECT_PACKAGES = frozenset({"mtamcr_env", "cochpl_agent", "baselines", "mtamcr_bench"})

# An entry point, as in the tables of lazily imported classes.
_ENTRY_POINT_PATTERN = re.compile(r"([A-Za-z_][\w.]*):[A-Za-z_][\w.]*")


class _Source(NamedTuple):
    digest: bytes
    imports: frozenset[str]  # module names, possibly relative, and candidates such as `module.attribute`
    lazy_imports: frozenset[str]  # under `if TYPE_CHECKING:`, which a package's `__getattr__` may load


def _list_imports(nodes: Iterable[ast.AST]) -> Iterator[str]:
    for node in (descendant for root in nodes for descendant in ast.walk(root)):
        match node:
            case ast.Import(names=aliases):
                yield from (alias.name for alias in aliases)
            case ast.ImportFrom(module=module, names=aliases, level=level):
                parent = "." * level + (module or "")
                yield parent
                yield from (parent + "." * bool(module) + alias.name for alias in aliases)
            case ast.Call(
                func=ast.Name(id="import_module" | "__import__") | ast.Attribute(attr="import_module"),
                args=[ast.Constant(value=str(name)), *_],
            ):
                yield name
            case ast.Constant(value=str(text)) if entry_point := _ENTRY_POINT_PATTERN.fullmatch(text):
                yield entry_point[1]


@cache
def _parse_source(content: bytes) -> _Source:
    try:
        tree = ast.parse(content)
    except SyntaxError, ValueError:  # an extension module, or a file in mid-edit
        return _Source(hashlib.sha256(content).digest(), frozenset(), frozenset())
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node) is not None:
            del node.body[0]
    lazy = [node for node in tree.body if isinstance(node, ast.If) and "TYPE_CHECKING" in ast.unparse(node.test)]
    eager = [node for node in tree.body if node not in lazy] + [child for node in lazy for child in node.orelse]
    digest = hashlib.sha256(ast.unparse(tree).encode(errors="backslashreplace")).digest()
    return _Source(digest, frozenset(_list_imports(eager)), frozenset(_list_imports(lazy)))


def _find_spec(name: str) -> ModuleSpec | None:
    """Locate a module without importing its parent packages, as `importlib.util.find_spec` would."""
    if spec := getattr(sys.modules.get(name), "__spec__", None):
        return spec
    search_path = None
    if parent_name := name.rpartition(".")[0]:
        parent = _find_spec(parent_name)
        if parent is None or parent.submodule_search_locations is None:
            return None
        search_path = list(parent.submodule_search_locations)
    try:
        specs = (finder.find_spec(name, search_path) for finder in sys.meta_path if _is_passive(finder, name))
        return next(filter(None, specs), None)
    except ImportError, KeyError:  # a namespace package inside a package that is not imported
        directories = [str(path) for root in search_path or () if (path := Path(root, name.split(".")[-1])).is_dir()]
        namespace = ModuleSpec(name, None)
        namespace.submodule_search_locations = directories
        return namespace


def _is_passive(finder: object, name: str) -> bool:
    """setuptools' finder imports setuptools when it is asked for `distutils`, and patches it when asked for `pip`."""
    return hasattr(finder, "find_spec") and name not in ("distutils", "pip")


def _is_library(origin: str) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(Path(origin).parts)


class SourceHasher:
    """Hashes modules as they are on disk. With `pin_imported`, a module keeps the source that it had when it was
    first seen in `sys.modules`, since a long-lived worker goes on executing that source after an edit.
    """

    def __init__(self, pin_imported: bool = False) -> None:
        self._pin_imported = pin_imported
        self._pinned: dict[str, _Source] = {}

    def _read_source(self, name: str, origin: str) -> _Source:
        if origin in self._pinned:
            return self._pinned[origin]
        path = Path(origin)
        source = _parse_source(path.read_bytes() if path.is_file() else b"")
        if self._pin_imported and name in sys.modules:
            self._pinned[origin] = source
        return source

    def hash_modules(self, named_modules: Iterable[str], base_modules: Iterable[str] = ()) -> str:
        """Hash `named_modules`, `base_modules`, and the project's and local modules that they import."""
        roots = {*named_modules, *base_modules}
        followed = PROJECT_PACKAGES | {name.partition(".")[0] for name in named_modules}
        digests: dict[str, bytes] = {}
        visited: set[tuple[str, bool]] = set()
        pending = [(name, True) for name in roots]  # (module, whether an import statement names it)
        while pending:
            name, is_named = entry = pending.pop()
            package = name.partition(".")[0]
            if entry in visited or not package or (package in sys.stdlib_module_names and package not in followed):
                continue
            visited.add(entry)
            root_spec = _find_spec(package)
            locations = [root_spec.origin, *(root_spec.submodule_search_locations or ())] if root_spec else []
            is_tracked = package in followed or not any(map(_is_library, filter(None, locations)))
            spec = _find_spec(name) if is_tracked or name in roots else None
            if is_tracked and "." in name:
                pending.append((name.rpartition(".")[0], False))
            if spec is None or spec.origin is None or not spec.has_location:
                continue
            source = self._read_source(name, spec.origin)
            digests[name] = source.digest
            if is_tracked:
                for imported in source.imports | (source.lazy_imports if is_named else set()):
                    try:
                        pending.append((resolve_name(imported, spec.parent), True))
                    except ImportError:  # a relative import beyond the top-level package
                        continue
        return hashlib.sha256(b"".join(name.encode() + digests[name] for name in sorted(digests))).hexdigest()[:8]

    def _hash_class(self, hashed_class: type, named_modules: list[str]) -> str:
        base_modules = [base.__module__ for base in hashed_class.__mro__]
        return self.hash_modules([*named_modules, hashed_class.__module__], base_modules)

    def compute_version(self, job: Job, settings: dict[str, Any]) -> str:
        """`RELEASE+HASH` for the agent of `job`, then `.HASH` for a user's prior and for a user's simulated user.

        Args:
            job: The job of a cell.
            settings: Every setting of its agent.
        """
        own_classes = replace(job, settings=settings).own_classes
        agent_modules = ["mtamcr_env.evaluation"]
        if "agent" in own_classes:
            agent_modules.append(own_classes.pop("agent").partition(":")[0])
        hashes = [self._hash_class(resolve_agent_class(job.agent), agent_modules)]
        for role, name in own_classes.items():
            own_class = import_user_class(name, role.replace("_", " "))
            hashes.append(self._hash_class(own_class, [name.partition(":")[0]]))
        return f"{__version__}+{'.'.join(hashes)}"


def get_release(version: str | None) -> str:
    return version.partition("+")[0] if version else UNVERSIONED_RELEASE


def get_agent_version(version: str | None) -> str:
    """`version` without the hashes of a user's prior and simulated user."""
    if version is None:
        return UNVERSIONED_RELEASE
    release, _, hashes = version.partition("+")
    return f"{release}+{hashes.partition('.')[0]}"
