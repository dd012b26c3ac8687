"""Where compiled kernels are kept between runs.

numba's own cache notices edits to a kernel's file only, so it can return code that has an old callee inlined.
Here each module's cache folder is named after its source and that of all the modules that it imports.
"""

import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import _CacheLocator

_PACKAGE = Path(__file__).parents[1]
SHIPPED = _PACKAGE / "kernels/compiled"  # filled when an environment or an image is built for a cluster
_IMPORT = re.compile(r"^from (krimp_spark[\w.]*) import (\([^)]*|.*)", re.MULTILINE)


class SourceLocator(_CacheLocator):
    """Finds compiled kernels by their sources alone, so that a copy unpacked elsewhere does not compile again."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self._py_file = function, function.__code__.co_filename

    @classmethod
    def from_function(cls, function: Callable[..., Any], _file: str) -> SourceLocator:
        return cls(function)

    def get_cache_path(self) -> str:
        return _module_folder(self._function.__module__)

    def get_source_stamp(self) -> int:
        return 0

    def get_disambiguator(self) -> str:
        return str(self._function.__code__.co_firstlineno)


@cache
def cache_root() -> Path | None:
    """Return a writable folder of this user's, or None if there is none or the package is inside an archive."""
    home = numba.config.CACHE_DIR or os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    roots = Path(home, "krimp-spark"), Path(tempfile.gettempdir(), f"krimp-spark-{os.getuid()}")
    for root in roots if _PACKAGE.is_dir() else ():
        with suppress(OSError):
            root.mkdir(0o700, parents=True, exist_ok=True)
            if root.lstat().st_uid == os.getuid() and os.access(root, os.W_OK):  # another's could hold any code
                return root
    return None


@cache
def _module_folder(module: str) -> str:
    """A new folder starts with the shipped kernels. numba ignores those that were built for another processor."""
    digest = hashlib.sha256(f"bounds checked: {numba.config.BOUNDSCHECK}".encode())
    digest.update("".join(map(_source, sorted(_with_imports(module)))).encode())
    folder = Path(cache_root() or "", f"{module}-{digest.hexdigest()[:16]}")
    if (SHIPPED / folder.name).is_dir() and not folder.exists():
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch, suppress(OSError):  # another worker may win
            for file in (SHIPPED / folder.name).iterdir():
                shutil.copyfile(file, Path(scratch, file.name))
            os.rename(scratch, folder)
    return str(folder)


def _with_imports(module: str) -> set[str]:
    """Return the module's name, and the names of the package's modules that it imports, directly or not."""
    found: set[str] = set()
    waiting = [module]
    while waiting:
        if (name := waiting.pop()) not in found:
            found.add(name)
            for parent, members in _IMPORT.findall(_source(name)):
                waiting += [parent, *(f"{parent}.{member}" for member in re.findall(r"\w+", members))]
    return found


@cache
def _source(module: str) -> str:
    file = _PACKAGE.parent / f"{module.replace('.', '/')}.py"
    return file.read_text(encoding="utf-8") if file.is_file() else ""
