"""Arithmetic on 32 floats at once, for kernels.

Numba vectorises only long loops, and keeps their sums in memory. A `Lanes` value lives in the
processor's vector registers. It has `+`, `-`, `*` and `/`, and `<=` gives a mask: an integer with a
bit for each lane. Every lane is rounded exactly as a plain float would be.
"""

import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any, cast

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.datamodel import models
from numba.extending import intrinsic, lower_builtin, register_model, type_callable

from streamclust.columns.arrays import Floats

LANES = 32
_LINE = 8  # The floats in a cache line.

type Lanes = Any
type _Emitter = Callable[..., Any]  # Takes an instruction builder and LLVM values.

_intrinsic = cast(Callable[[Any], Callable[..., Any]], intrinsic)
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)
_LINE_VECTOR = ir.VectorType(ir.DoubleType(), _LINE)


class _LanesType(types.Type):
    pass


_lanes = _LanesType("Lanes")
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _operator(symbol: Callable[..., Any], result: Any, emit: _Emitter) -> None:
    """Teach numba an operator on two `Lanes` values."""
    type_callable(symbol)(lambda _: lambda left, right: result if left == right == _lanes else None)
    lower_builtin(symbol, _lanes, _lanes)(lambda _, builder, __, pair: emit(builder, *pair))


def _function(signature: Any, emit: _Emitter) -> Callable[..., Any]:
    """A function for kernels that has `signature`, and whose instructions `emit` writes."""
    typed = signature, lambda _, builder, __, values: emit(builder, *values)
    typers = (lambda _, a: typed, lambda _, a, b: typed, lambda _, a, b, c: typed)
    return _intrinsic(typers[len(signature.args) - 1])


def _shuffle(builder: Any, vector: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(cgutils.int32_t, len(lanes))(lanes))


def _splat(builder: Any, number: Any, width: int = LANES) -> Any:
    first = builder.insert_element(_VECTOR(None), number, cgutils.int32_t(0))
    return _shuffle(builder, first, [0] * width)


def _at_most(builder: Any, left: Any, right: Any) -> Any:
    bits = builder.bitcast(builder.fcmp_ordered("<=", left, right), ir.IntType(left.type.count))
    return builder.zext(bits, ir.IntType(64))


def _pick(comparison: str, builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered(comparison, left, right), left, right)


def _fold(combine: _Emitter, builder: Any, vector: Any) -> Any:
    while half := vector.type.count // 2:
        halves = (list(range(start, start + half)) for start in (0, half))
        vector = combine(builder, *(_shuffle(builder, vector, lanes) for lanes in halves))
    return builder.extract_element(vector, cgutils.int32_t(0))


def _sum_where(builder: Any, numbers: Any, left: Any, right: Any) -> Any:
    chosen = builder.select(builder.fcmp_ordered("<=", left, right), numbers, _VECTOR(None))
    return _fold(ir.IRBuilder.fadd, builder, chosen)


def _rough_power(builder: Any, bases: Any, exponent: Any) -> Any:
    # The upper half of a float's bits, less that of 1.0, is close to a multiple of its logarithm.
    words, halves = (ir.VectorType(ir.IntType(bits), LANES) for bits in (64, 32))
    shift, one = words([32] * LANES), halves([0x3FF00000] * LANES)
    upper = builder.trunc(builder.lshr(builder.bitcast(bases, words), shift), halves)
    logs = builder.fmul(builder.sitofp(builder.sub(upper, one), _VECTOR), _splat(builder, exponent))
    upper = builder.add(builder.fptosi(logs, halves), one)
    return builder.bitcast(builder.shl(builder.zext(upper, words), shift), _VECTOR)


def _row_pointer(context: Any, builder: Any, kind: Any, array: Any, row: Any) -> Any:
    array = context.make_array(kind)(context, builder, array)
    if context.enable_boundscheck:
        rows = builder.udiv(array.nitems, row.type(LANES))
        cgutils.do_boundscheck(context, builder, row, rows)
    return builder.gep(builder.bitcast(array.data, _VECTOR.as_pointer()), [row])


@_intrinsic
def load(_: Any, array: Any, row: Any) -> Any:
    """One row of a contiguous array, which is taken as rows of `LANES` floats."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.load(_row_pointer(context, builder, array, *values), align=8)

    return _lanes(array, types.int64), emit


@_intrinsic
def store(_: Any, array: Any, row: Any, lanes: Any) -> Any:
    """Write `lanes` to the row that `load` would read."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        builder.store(values[2], _row_pointer(context, builder, array, *values[:2]), align=8)

    return types.void(array, types.int64, _lanes), emit


def _search(builder: Any, row_at: _Emitter, point: Any, dimensions: Any, lines: int) -> list[Any]:
    """The nearest lane in the first `lines` cache lines of some rows, and its squared distance."""
    sums = [cgutils.alloca_once_value(builder, _LINE_VECTOR(None)) for _ in range(lines)]
    with cgutils.for_range(builder, dimensions) as loop:
        row = builder.bitcast(row_at(loop.index), _LINE_VECTOR.as_pointer())
        number = _splat(builder, builder.load(builder.gep(point, [loop.index])), _LINE)
        for line, so_far in enumerate(sums):
            gaps = builder.fsub(builder.load(cgutils.gep(builder, row, line), align=8), number)
            builder.store(builder.fadd(builder.load(so_far), builder.fmul(gaps, gaps)), so_far)
    squares, smaller = [builder.load(each) for each in sums], partial(_pick, "<")
    gap = _fold(smaller, builder, reduce(partial(smaller, builder), squares))
    masks = [_at_most(builder, each, _splat(builder, gap, _LINE)) for each in squares]
    masks = [builder.shl(mask, mask.type(line * _LINE)) for line, mask in enumerate(masks)]
    lane = builder.cttz(reduce(builder.or_, masks), cgutils.false_bit)
    return [builder.and_(lane, lane.type(LANES - 1)), gap]


@_intrinsic
def nearest_lane(_: Any, centres: Any, block: Any, used: Any, points: Any, row: Any) -> Any:
    """The first lane of `centres[block]` that is nearest to `points[row]`, and the squared gap.

    `centres` is indexed by block, dimension and lane. Lanes past the first `used` may be skipped,
    so they must be no nearer. With NaN the lane is 0.
    """
    found = types.Tuple([types.int64, types.float64])

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        centre_rows, block, used, point_rows, row = values
        table = context.make_array(points)(context, builder, point_rows)
        count, dimensions = cgutils.unpack_tuple(builder, table.shape)
        if context.enable_boundscheck:
            cgutils.do_boundscheck(context, builder, row, count)
        point = builder.gep(table.data, [builder.mul(row, dimensions)])

        def row_at(dimension: Any) -> Any:
            at = builder.add(builder.mul(block, dimensions), dimension)
            return _row_pointer(context, builder, centres, centre_rows, at)

        result = cgutils.alloca_once(builder, context.get_value_type(found))
        done = builder.append_basic_block()
        for lines in range(1, LANES // _LINE + 1):
            is_enough = builder.icmp_signed("<=", used, used.type(lines * _LINE))
            with builder.if_then(cgutils.true_bit if lines * _LINE == LANES else is_enough):
                pair = _search(builder, row_at, point, dimensions, lines)
                builder.store(context.make_tuple(builder, found, pair), result)
                builder.branch(done)
        builder.unreachable()
        builder.position_at_end(done)
        return builder.load(result)

    return found(centres, types.int64, types.int64, points, types.int64), emit


def aligned_zeros(*shape: int) -> Floats:
    """Zeros that begin on a cache line, so that no vector load straddles two."""
    size = math.prod(shape)
    memory = np.zeros(size + _LINE)
    first = -memory.ctypes.data // memory.itemsize % _LINE
    return memory[first : first + size].reshape(shape)


def aligned(array: Floats) -> Floats:
    """A copy that begins on a cache line."""
    copy = aligned_zeros(*array.shape)
    copy[...] = array
    return copy


_operator(operator.add, _lanes, ir.IRBuilder.fadd)
_operator(operator.sub, _lanes, ir.IRBuilder.fsub)
_operator(operator.mul, _lanes, ir.IRBuilder.fmul)
_operator(operator.truediv, _lanes, ir.IRBuilder.fdiv)
_operator(operator.le, types.int64, _at_most)

splat = _function(_lanes(types.float64), _splat)  # One number in every lane.
larger = _function(_lanes(_lanes, _lanes), partial(_pick, ">"))  # Lane by lane.
# Positive lanes to a power from 0 to 1, within 7%, and in the same order.
rough_power = _function(_lanes(_lanes, types.float64), _rough_power)

least = _function(types.float64(_lanes), partial(_fold, partial(_pick, "<")))
greatest = _function(types.float64(_lanes), partial(_fold, partial(_pick, ">")))
total = _function(types.float64(_lanes), partial(_fold, ir.IRBuilder.fadd))
# sum_where(numbers, left, right) adds the lanes in which `left <= right`.
sum_where = _function(types.float64(_lanes, _lanes, _lanes), _sum_where)

# The lowest lane of a mask, or 64 if it is empty.
first_lane = _function(
    types.int64(types.int64), lambda builder, mask: builder.cttz(mask, cgutils.false_bit)
)
count_bits = _function(types.int64(types.uint64), ir.IRBuilder.ctpop)
