"""The disk cache of compiled kernels.

numba invalidates a kernel only when its own file changes, although the compiled code includes the kernels and
constants that it imports. This cache is keyed on the source of every project module that the kernel's module imports.
"""

import hashlib
import re
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from numba.core.caching import FunctionCache, IndexDataCacheFile

_IMPORT_PATTERN = re.compile(rb"^from ([\w.]+) import (\([^)]*\)|.*)|^import ([\w.]+)", re.MULTILINE)
_PACKAGES = (b"mtamcr_env", b"cochpl_agent", b"baselines", b"mtamcr_bench")
_SOURCE_ROOT = Path(__file__).parents[1]


@cache
def _scan_module(path: Path) -> tuple[bytes, list[Path]]:
    """The digest of the file at `path`, and the project files that it imports at module level."""
    source = path.read_bytes()
    module_names = []
    for package, members, module in _IMPORT_PATTERN.findall(source):
        if (package or module).startswith(_PACKAGES):
            module_names += [package or module, *(package + b"." + name for name in re.findall(rb"\w+", members))]
    paths = (_SOURCE_ROOT.joinpath(*name.decode().split(".")).with_suffix(".py") for name in module_names)
    return hashlib.sha256(source).digest(), [imported for imported in paths if imported.is_file()]


@cache
def hash_sources(filename: str) -> str:
    """A hash of the Python file `filename` and of all the project files that it imports, transitively."""
    digests: dict[Path, bytes] = {}
    pending = [Path(filename)]
    while pending:
        path = pending.pop()
        if path not in digests:
            digests[path], imported = _scan_module(path)
            pending += imported
    return hashlib.sha256(b"".join(sorted(digests.values()))).hexdigest()


@cache
def _announce_compilation() -> None:
    print("mtamcr: compiling kernels on first use; this can take a minute.", file=sys.stderr, flush=True)


class KernelCache(FunctionCache):
    """numba's function cache, with `hash_sources` as the source stamp."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        source_stamp = hash_sources(function.__code__.co_filename)
        self._cache_file = IndexDataCacheFile(self.cache_path, self._impl.filename_base, source_stamp)

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        overload = super().load_overload(signature, target_context)
        if overload is None:
            _announce_compilation()
        return overload
