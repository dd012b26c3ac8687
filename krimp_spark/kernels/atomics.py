"""Numbers that the threads within kernels share. All threads see these operations in one order."""

from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from krimp_spark.kernels.decorators import step


def _address(context: Any, builder: Any, kind: Any, arguments: Any) -> Any:
    return builder.gep(context.make_array(kind)(context, builder, arguments[0]).data, [arguments[1]])


def _update(operation: str) -> Any:
    @intrinsic
    def update(_typing: Any, array: Any, _index: Any, _value: Any) -> Any:
        def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
            return builder.atomic_rmw(operation, _address(context, builder, array, arguments), arguments[2], "seq_cst")

        return numba.int64(array, numba.int64, numba.int64), generate

    return update


# Each takes an array of int64, an index and a value, and returns what the entry was before.
add, lower = _update("add"), _update("min")


@intrinsic
def load(_typing: Any, array: Any, _index: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.load_atomic(_address(context, builder, array, arguments), "seq_cst", 8)

    return numba.int64(array, numba.int64), generate


@intrinsic
def _give_way(_typing: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, _arguments: Any) -> None:
        builder.call(
            cgutils.get_or_insert_function(builder.module, ir.FunctionType(ir.IntType(32), []), "sched_yield"), []
        )

    return numba.void(), generate


@step
def await_change(array: Any, index: int, value: int) -> int:
    """Return an entry once it differs from `value`. A long wait leaves the core to others."""
    n_looks = 0
    while load(array, index) == value:
        n_looks += 1
        if n_looks > 2000:
            _give_way()
    return int(load(array, index))
