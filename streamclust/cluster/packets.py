"""Arithmetic on 32 numbers at once, for kernels.

Numba vectorises only long loops, and keeps their sums in memory. A `Lanes` value lives in the
processor's vector registers. It has `+`, `-` and `*`, and `<=` gives a mask: an integer with a bit
for each lane. Every lane is rounded exactly as a plain float would be.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 32

Lanes: TypeAlias = Any

_VECTOR = ir.VectorType(ir.DoubleType(), LANES)
_MASK = ir.IntType(LANES)


class _LanesType(types.Type):  # type: ignore[misc]
    pass


_lanes = _LanesType("Packet")
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _lanewise(symbol: Callable[..., Any], result: Any, emit: Callable[..., Any]) -> None:
    """Define the operator `symbol` between two `Lanes`."""
    type_callable(symbol)(lambda _: lambda left, right: result if left == right == _lanes else None)
    lower_builtin(symbol, _lanes, _lanes)(lambda _, builder, __, pair: emit(builder, *pair))


def _at_most(builder: Any, left: Any, right: Any) -> Any:
    bits = builder.bitcast(builder.fcmp_ordered("<=", left, right), _MASK)
    return builder.zext(bits, ir.IntType(64))


_lanewise(operator.add, _lanes, ir.IRBuilder.fadd)
_lanewise(operator.sub, _lanes, ir.IRBuilder.fsub)
_lanewise(operator.mul, _lanes, ir.IRBuilder.fmul)
_lanewise(operator.le, types.int64, _at_most)


def _shuffle(builder: Any, vector: Any, lanes: list[int]) -> Any:
    picks = ir.Constant(ir.VectorType(ir.IntType(32), len(lanes)), lanes)
    return builder.shuffle_vector(vector, vector, picks)


def _load(_: Any, array: Any, row: Any) -> Any:
    """Row `row` of a contiguous array of floats whose rows are `LANES` long."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        data = context.make_array(array)(context, builder, values[0]).data
        rows = builder.bitcast(data, _VECTOR.as_pointer())
        return builder.load(builder.gep(rows, [values[1]]), align=8)

    return _lanes(array, types.int64), emit


def _splat(_: Any, number: Any) -> Any:
    """`number` in every lane."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        first = builder.insert_element(_VECTOR(None), values[0], cgutils.int32_t(0))
        return _shuffle(builder, first, [0] * LANES)

    return _lanes(types.float64), emit


def _larger(_: Any, left: Any, right: Any) -> Any:
    """The larger number in each lane."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *values), *values)

    return _lanes(_lanes, _lanes), emit


def _sum_where(_: Any, numbers: Any, left: Any, right: Any) -> Any:
    """The sum of `numbers` over the lanes in which `left <= right`."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        sums = builder.select(builder.fcmp_ordered("<=", *values[1:]), values[0], _VECTOR(None))
        while half := sums.type.count // 2:
            halves = (list(range(start, start + half)) for start in (0, half))
            sums = builder.fadd(*(_shuffle(builder, sums, lanes) for lanes in halves))
        return builder.extract_element(sums, cgutils.int32_t(0))

    return types.float64(_lanes, _lanes, _lanes), emit


def _first_lane(_: Any, mask: Any) -> Any:
    """The lowest lane of a mask that is not empty."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.cttz(values[0], cgutils.true_bit)

    return types.int64(types.int64), emit


load, splat, larger, sum_where, first_lane = map(
    intrinsic, (_load, _splat, _larger, _sum_where, _first_lane)
)
