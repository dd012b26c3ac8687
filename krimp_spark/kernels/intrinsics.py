"""Processor instructions and C library calls that numba does not offer, for use inside kernels."""

from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic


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
def load_word(_typing: Any, data: Any, _start: Any) -> Any:
    """`load_word(data, start)` gives the eight bytes from `start` on as one uint64."""

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        address = builder.gep(context.make_array(data)(context, builder, arguments[0]).data, [arguments[1]])
        return builder.load(builder.bitcast(address, ir.IntType(64).as_pointer()), align=1)

    return numba.uint64(data, numba.int64), generate


@intrinsic
def local_word(_typing: Any) -> Any:
    """`local_word()` is indexed like an array of one uint64, but the compiler may keep it in a register."""

    def generate(_context: Any, builder: Any, _signature: Any, _arguments: Any) -> Any:
        return cgutils.alloca_once(builder, ir.IntType(64))

    return numba.types.CPointer(numba.uint64)(), generate
