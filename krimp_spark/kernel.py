"""The decorators behind all compiled code, and the cache that they share."""

import hashlib
import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.core.caching import _CacheLocator
from numba.extending import intrinsic

Function = TypeVar("Function", bound=Callable[..., Any])

_INLINED = {"_nrt": False, "forceinline": True, "no_cpython_wrapper": True}
_REORDERING = {"reassoc", "contract", "nsz", "nnan"}


def kernel(function: Function) -> Function:
    """Compile a function. It releases the GIL, and starts no threads: Spark owns the cores."""
    return _compile(function)


def step(function: Function) -> Function:
    """Compile a part of a kernel, to be inlined. It cannot allocate, return arrays or be called by Python.

    In exchange it counts no references, which would cost more than most steps do.
    """
    return _compile(function, **_INLINED)


def vector_kernel(function: Function) -> Function:
    """A kernel whose floating-point sums may be reordered, which lets the compiler vectorise them."""
    return _compile(function, fastmath=_REORDERING)


def vector_step(function: Function) -> Function:
    return _compile(function, fastmath=_REORDERING, **_INLINED)


@intrinsic
def population(_typing: Any, word: Any) -> Any:
    """`population(word)` counts the bits that are set."""
    return word(word), lambda _context, builder, _signature, arguments: builder.ctpop(arguments[0])


@intrinsic
def prefetch(_typing: Any, array: Any, index: Any) -> Any:
    """`prefetch(array, index)` asks the processor for an entry that is needed soon. Any index is safe."""

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        address = builder.gep(context.make_array(array)(context, builder, arguments[0]).data, [arguments[1]])
        byte_pointer, option = ir.IntType(8).as_pointer(), ir.IntType(32)
        signature = ir.FunctionType(ir.VoidType(), [byte_pointer, option, option, option])
        for_reading, keep_close, is_data = option(0), option(3), option(1)
        builder.call(
            builder.module.declare_intrinsic("llvm.prefetch", [byte_pointer], signature),
            [builder.bitcast(address, byte_pointer), for_reading, keep_close, is_data],
        )

    return numba.void(array, index), generate


@intrinsic
def find_byte(_typing: Any, data: Any, _byte: Any, _start: Any, _end: Any) -> Any:
    """`find_byte(data, byte, start, end)` gives its first place in that span, or `end`. It is C's memchr."""

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        array, byte, start, end = arguments
        first, number = context.make_array(data)(context, builder, array).data, ir.IntType(64)
        signature = ir.FunctionType(first.type, [first.type, ir.IntType(32), number])
        size = builder.select(builder.icmp_signed("<", start, end), builder.sub(end, start), number(0))
        found = builder.call(
            cgutils.get_or_insert_function(builder.module, signature, "memchr"),
            [builder.gep(first, [start]), builder.trunc(byte, ir.IntType(32)), size],
        )
        place = builder.sub(builder.ptrtoint(found, number), builder.ptrtoint(first, number))
        return builder.select(cgutils.is_null(builder, found), end, place)

    return numba.int64(data, numba.int64, numba.int64, numba.int64), generate


@intrinsic
def local_word(_typing: Any) -> Any:
    """`local_word()` is indexed like an array of one uint64, but the compiler may keep it in a register."""

    def generate(_context: Any, builder: Any, _signature: Any, _arguments: Any) -> Any:
        return cgutils.alloca_once(builder, ir.IntType(64))

    return numba.types.CPointer(numba.uint64)(), generate


class SharedLocator(_CacheLocator):
    """Finds compiled kernels by their sources alone, so that a copy unpacked elsewhere does not compile again."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self._py_file = function, function.__code__.co_filename

    @classmethod
    def from_function(cls, function: Callable[..., Any], _file: str) -> "SharedLocator":
        return cls(function)

    def get_cache_path(self) -> str:
        return os.path.join(_cache_folder(), self._function.__module__)

    def get_source_stamp(self) -> int:
        return 0

    def get_disambiguator(self) -> str:
        return str(self._function.__code__.co_firstlineno)


def _compile(function: Function, **options: object) -> Function:
    # numba reads this global while decorating; other libraries' kernels keep their own locators.
    usual, numba.config.CACHE_LOCATOR_CLASSES = numba.config.CACHE_LOCATOR_CLASSES, f"{__name__}.SharedLocator"
    try:
        return numba.njit(nogil=True, error_model="numpy", cache=bool(_cache_folder()), **options)(function)
    finally:
        numba.config.CACHE_LOCATOR_CLASSES = usual


@cache
def _cache_folder() -> str:
    """A writable folder named after all kernel sources, or "" where caching is unsafe.

    numba notices edits to a caller's own file only, and cannot cache from inside an archive.
    """
    if not Path(__file__).is_file():
        return ""
    sources = {path: path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py"))}
    # Whole folders count, because kernels freeze constants from the plain modules beside them.
    folders = {path.parent for path, source in sources.items() if b"krimp_spark.kernel" in source}
    digest = hashlib.sha256(b"".join(source for path, source in sources.items() if path.parent in folders))
    digest.update(f"bounds checked: {numba.config.BOUNDSCHECK}".encode())
    home = numba.config.CACHE_DIR or os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    for root in (Path(home, "krimp-spark"), Path(tempfile.gettempdir(), f"krimp-spark-{os.getuid()}")):
        with suppress(OSError):
            root.mkdir(0o700, parents=True, exist_ok=True)
            if root.lstat().st_uid == os.getuid() and os.access(root, os.W_OK):  # another's could hold any code
                (root / digest.hexdigest()[:16]).mkdir(exist_ok=True)
                return str(root / digest.hexdigest()[:16])
    return ""
