"""The decorators behind all compiled code."""

from collections.abc import Callable
from typing import Any

import numba

from krimp_spark.kernels.cache import SourceLocator, cache_root

_INLINED = {"_nrt": False, "forceinline": True, "no_cpython_wrapper": True}
_REORDERING = {"reassoc", "contract", "nsz", "nnan"}


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function. It releases the GIL, and starts no threads: Spark owns the cores."""
    return _compile(function)


def step[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a part of a kernel, to be inlined. It cannot allocate, return arrays or be called by Python.

    In exchange it counts no references, which would cost more than most steps do.
    """
    return _compile(function, **_INLINED)


def vector_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """A kernel whose floating-point sums may be reordered, which lets the compiler vectorise them."""
    return _compile(function, fastmath=_REORDERING)


def vector_step[Function: Callable[..., Any]](function: Function) -> Function:
    return _compile(function, fastmath=_REORDERING, **_INLINED)


def _compile[Function: Callable[..., Any]](function: Function, **options: object) -> Function:
    # numba reads this global while decorating; other libraries' kernels keep their own locators.
    usual = numba.config.CACHE_LOCATOR_CLASSES
    numba.config.CACHE_LOCATOR_CLASSES = f"{SourceLocator.__module__}.{SourceLocator.__name__}"
    try:
        return numba.njit(nogil=True, error_model="numpy", cache=bool(cache_root()), **options)(function)
    finally:
        numba.config.CACHE_LOCATOR_CLASSES = usual
