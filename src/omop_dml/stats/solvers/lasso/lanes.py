"""A float32 vector type for numba, so that one instruction advances many fits.

In a kernel, `table[i]` reads or writes one row of a `LaneTable` as a vector, and arithmetic
works lane by lane, with scalars broadcast. A plain loop over lanes compiles to scalar code,
several times slower. Only generic LLVM vectors are used: LLVM picks each processor's
instructions. No other module touches numba's extension interface.
"""

import operator
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import (
    NativeValue,
    intrinsic,
    lower_builtin,
    models,
    register_model,
    type_callable,
    unbox,
)

CACHE_LINE = 64
FLOAT, INT = ir.FloatType(), ir.IntType(32)


class VectorType(types.Type):
    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(f"float32x{width}")


class TableType(types.Type):
    def __init__(self, width: int, stride: int) -> None:
        self.width, self.stride = width, stride
        super().__init__(f"LaneTable{width}x{stride}")


_table_type = cache(TableType)


class LaneTable:
    """`values[row, lane]`, aligned so that no row straddles two cache lines."""

    def __init__(self, values: np.ndarray) -> None:
        self.values, self.address = values, values.ctypes.data
        self._numba_type_ = _table_type(values.shape[1], values.strides[0] // 4 // values.shape[1])

    @classmethod
    def allocate(cls, width: int, **lengths: int) -> dict[str, "LaneTable"]:
        """Zeroed tables in one block, which costs fewer page faults than a block each."""
        size = sum(lengths.values()) * width * 4
        memory = np.zeros(size + CACHE_LINE, np.uint8)
        start = -memory.ctypes.data % CACHE_LINE
        values = memory[start : start + size].view(np.float32).reshape(-1, width)
        parts = np.split(values, np.cumsum(list(lengths.values())[:-1]))
        return dict(zip(lengths, map(cls, parts), strict=True))

    def interleaved(self) -> tuple["LaneTable", "LaneTable"]:
        """The even rows and the odd ones: two tables that are read together."""
        return LaneTable(self.values[::2]), LaneTable(self.values[1::2])


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: VectorType) -> None:
        super().__init__(manager, kind, ir.VectorType(FLOAT, kind.width))


@register_model(TableType)
class _TableModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: TableType) -> None:
        super().__init__(manager, kind, ir.VectorType(FLOAT, kind.width).as_pointer())


@unbox(TableType)
def _unbox(kind: TableType, table: Any, call: Any) -> Any:
    address = call.pyapi.object_getattr_string(table, "address")
    pointer = call.pyapi.long_as_voidptr(address)
    call.pyapi.decref(address)
    return NativeValue(call.builder.bitcast(pointer, call.context.get_value_type(kind)))


def _broadcast(context: Any, builder: Any, value: Any, kind: Any, width: int) -> Any:
    if isinstance(kind, VectorType):
        return value
    scalar = context.cast(builder, value, kind, types.float32)
    first = builder.insert_element(ir.VectorType(FLOAT, width)(None), scalar, INT(0))
    return builder.shuffle_vector(first, first, ir.VectorType(INT, width)(None))


def _llvm(builder: Any, name: str, vector: Any, returns: Any) -> Any:
    signature = ir.FunctionType(returns, [vector.type])
    name = f"llvm.{name}.v{vector.type.count}f32"
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), [vector])


def _row(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    row = context.cast(builder, args[1], signature.args[1], types.intp)
    return builder.gep(args[0], [builder.mul(row, row.type(signature.args[0].stride))])


@type_callable(operator.getitem)
def _type_read(context: Any) -> Any:
    return lambda table, row: VectorType(table.width) if isinstance(table, TableType) else None


@lower_builtin(operator.getitem, TableType, types.Integer)
def _read(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.load(_row(context, builder, signature, args), align=4)


@type_callable(operator.setitem)
def _type_write(context: Any) -> Any:
    return lambda table, row, value: types.none if isinstance(table, TableType) else None


@lower_builtin(operator.setitem, TableType, types.Integer, VectorType)
def _write(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    builder.store(args[2], _row(context, builder, signature, args), align=4)
    return context.get_dummy_value()


def _lanewise(function: Callable[..., Any], emit: Callable[..., Any]) -> None:
    """Teach numba a function of two vectors, or of a vector and a scalar."""

    def result_type(x: Any, y: Any) -> Any:
        return next((kind for kind in (x, y) if isinstance(kind, VectorType)), None)

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        width = signature.return_type.width
        pairs = zip(args, signature.args, strict=True)
        return emit(builder, *(_broadcast(context, builder, *pair, width) for pair in pairs))

    type_callable(function)(lambda context: result_type)
    for kinds in (VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType):
        lower_builtin(function, *kinds)(lower)


def maximum(x: Any, y: Any) -> Any:
    """The larger in each lane. Like the next two, it exists only inside kernels."""


def minimum(x: Any, y: Any) -> Any:
    """The smaller in each lane."""


def exceeds(x: Any, y: Any) -> Any:
    """1 in the lanes where x > y, 0 in the others."""


for _instruction, _operators in {
    "fadd": (operator.add, operator.iadd),
    "fsub": (operator.sub, operator.isub),
    "fmul": (operator.mul, operator.imul),
    "fdiv": (operator.truediv,),
}.items():
    for _operator in _operators:
        _lanewise(
            _operator, lambda b, x, y, f=_instruction: getattr(b, f)(x, y, flags=["contract"])
        )
_lanewise(maximum, lambda b, x, y: b.select(b.fcmp_ordered(">", x, y), x, y))
_lanewise(minimum, lambda b, x, y: b.select(b.fcmp_ordered("<", x, y), x, y))
_lanewise(exceeds, lambda b, x, y: b.uitofp(b.fcmp_ordered(">", x, y), x.type))


@intrinsic
def zeros(typing: Any, table: TableType) -> Any:
    """A vector of zeros, as wide as the table's rows."""
    vector = ir.VectorType(FLOAT, table.width)
    return VectorType(table.width)(table), lambda context, builder, signature, args: vector(None)


@intrinsic
def absolute(typing: Any, x: VectorType) -> Any:
    return x(x), lambda context, builder, _, args: _llvm(builder, "fabs", args[0], args[0].type)


@intrinsic
def any_positive(typing: Any, x: VectorType) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        positive = builder.fcmp_ordered(">", args[0], args[0].type(None))
        bits = builder.bitcast(positive, ir.IntType(x.width))
        return builder.icmp_unsigned("!=", bits, bits.type(0))

    return types.boolean(x), emit


@intrinsic
def nearest_integer(typing: Any, x: VectorType) -> Any:
    return x(x), lambda context, builder, _, args: _llvm(builder, "rint", args[0], args[0].type)


@intrinsic
def power_of_two(typing: Any, exponent: VectorType) -> Any:
    """2 ** exponent for whole exponents from -126 to 127, written straight into the float."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        integers = ir.VectorType(INT, exponent.width)
        biased = builder.add(builder.fptosi(args[0], integers), integers([127] * exponent.width))
        return builder.bitcast(builder.shl(biased, integers([23] * exponent.width)), args[0].type)

    return exponent(exponent), emit
