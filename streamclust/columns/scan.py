"""Helpers for searching and parsing bytes inside kernels. Searches take 32 bytes at a time.

A helper's result depends only on `data[start:end]`.
"""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.cpython.unsafe import numbers
from numba.extending import intrinsic

from streamclust.columns.arrays import Bytes, Ints
from streamclust.columns.jit import inlined

# Bytes as typed constants. With plain ints, numba would compile a helper once for each value.
NEWLINE, RETURN, SPACE, QUOTE, HASH, PERCENT, AMPERSAND = np.frombuffer(b'\n\r "#%&', "u1")
PLUS, COMMA, DASH, DOT, SLASH, COLON, SEMICOLON = np.frombuffer(b"+,-./:;", "u1")
EQUALS, QUESTION, AT_SIGN, BACKSLASH, UNDERSCORE = np.frombuffer(b"=?@\\_", "u1")
OPEN_BRACKET, CLOSE_BRACKET, OPEN_BRACE, CLOSE_BRACE = np.frombuffer(b"[]{}", "u1")

LETTER_E, LETTER_U, LETTER_W, LETTER_X, LETTER_Z = np.frombuffer(b"euwxz", "u1")

ANY_CASE = np.uint64(0x2020202020202020)  # `LOWER_CASE` for eight bytes at once.
LOWER_CASE = 0x20  # The bit that makes an ASCII letter lower case.
_BLOCK = 32
_ROWS_AHEAD = 12

# Makes a number an int64 in a kernel. Numba would turn a mix of signed and unsigned numbers into a
# float, and would compile a helper again for each type or literal that it is given.
i64 = cast(Callable[[Any], int], np.int64)
_trailing_zeros = cast(Callable[[int], int], numbers.trailing_zeros)


@cast(Callable[[Any], Callable[..., int]], intrinsic)
def _equal_bits(_typing: Any, data: Any, position: Any, byte: Any) -> Any:
    """A bit for each of the 32 bytes from `position`, set where it equals `byte`."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = context.make_array(signature.args[0])(context, builder, arguments[0])
        if context.enable_boundscheck:
            for index in (arguments[1], builder.add(arguments[1], cgutils.intp_t(_BLOCK - 1))):
                cgutils.do_boundscheck(context, builder, index, array.nitems)
        vector = ir.VectorType(ir.IntType(8), _BLOCK)
        address = builder.bitcast(builder.gep(array.data, [arguments[1]]), vector.as_pointer())
        first = builder.insert_element(vector(ir.Undefined), arguments[2], cgutils.int32_t(0))
        copies = builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), _BLOCK)(None))
        equal = builder.icmp_unsigned("==", builder.load(address, align=1), copies)
        return builder.zext(builder.bitcast(equal, ir.IntType(_BLOCK)), ir.IntType(64))

    return types.int64(data, types.int64, types.uint8), build


@cast(Callable[[Any], Callable[..., np.uint64]], intrinsic)
def fold(_typing: Any, left: Any, right: Any) -> Any:
    """One quick step of a hash: multiply to 128 bits, and XOR the two halves."""

    def build(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        wide = ir.IntType(128)
        product = builder.mul(*(builder.zext(argument, wide) for argument in arguments))
        return builder.trunc(builder.xor(product, builder.lshr(product, wide(64))), ir.IntType(64))

    return types.uint64(types.uint64, types.uint64), build


@cast(Callable[[Any], Callable[..., None]], intrinsic)
def prefetch(_typing: Any, array: Any, index: Any) -> Any:
    """Start to fetch `array[index]` into the cache. Any index is harmless."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), ir.IntType(8).as_pointer())
        to_read, to_keep, as_data = map(ir.IntType(32), (0, 3, 1))
        kind = ir.FunctionType(ir.VoidType(), [address.type, *[to_read.type] * 3])
        function = builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind)
        builder.call(function, [address, to_read, to_keep, as_data])

    return types.void(array, types.int64), build


@inlined
def fetch_ahead(data: Bytes, start: Ints, end: Ints, row: int) -> None:
    """Prefetch the text of a later row. A field's rows lie far apart in the block that was read."""
    if row + _ROWS_AHEAD < len(start):
        prefetch(data, start[np.uint64(row + _ROWS_AHEAD)])
        prefetch(data, end[np.uint64(row + _ROWS_AHEAD)])


@inlined
def find_either(data: Bytes, start: int, end: int, one: np.uint8, other: np.uint8) -> int:
    """The position of the first byte that is `one` or `other`, or `end` if there is none."""
    while start < end and start + _BLOCK <= len(data):
        bits = _equal_bits(data, start, one) | _equal_bits(data, start, other)
        if bits:
            found = start + _trailing_zeros(bits)
            return found if found < end else end
        start += _BLOCK
    while start < end and data[start] != one and data[start] != other:
        start += 1
    return start if start < end else end


@inlined
def find(data: Bytes, start: int, end: int, byte: np.uint8) -> int:
    return find_either(data, start, end, byte, byte)


@inlined
def closing_quote(data: Bytes, start: int, end: int) -> int:
    """The position of the first quote that no backslash escapes, or `end`."""
    while True:
        start = find_either(data, start, end, QUOTE, BACKSLASH)
        if start == end or data[np.uint64(start)] == QUOTE:
            return start
        start += 2


@inlined
def peek(data: Bytes, position: int, end: int) -> int:
    """The byte at `position`, or 0 from `end` on."""
    return i64(data[np.uint64(position)]) if position < end else 0


@inlined
def skip_space(data: Bytes, start: int, end: int) -> int:
    """The first position that holds neither white space nor a control character, or `end`."""
    while start < end and data[np.uint64(start)] <= SPACE:
        start += 1
    return start


@inlined
def trim_space(data: Bytes, start: int, end: int) -> int:
    """`end`, moved back over white space."""
    while start < end and data[np.uint64(end - 1)] <= SPACE:
        end -= 1
    return end


@inlined
def is_digit(byte: int) -> bool:
    return 48 <= byte <= 57


@inlined
def is_letter(byte: int) -> bool:
    return 97 <= (byte | LOWER_CASE) <= 122


@inlined
def is_capital(byte: int) -> bool:
    return 65 <= byte <= 90


@inlined
def hex_digit(byte: int) -> int:
    """The value of a hexadecimal digit, or -1."""
    if is_digit(byte):
        return byte - 48
    return (byte | LOWER_CASE) - 87 if 97 <= (byte | LOWER_CASE) <= 102 else -1


@inlined
def hex_pair(data: Bytes, start: int, end: int) -> int:
    """The value of two hexadecimal digits, or a negative number."""
    return hex_digit(peek(data, start, end)) << 4 | hex_digit(peek(data, start + 1, end))


@inlined
def read_digits(data: Bytes, start: int, end: int) -> tuple[int, int]:
    """The number that begins at `start`, and where it ends. Past 18 digits it may wrap around."""
    number = 0
    while is_digit(peek(data, start, end)):
        number = number * 10 + peek(data, start, end) - 48
        start += 1
    return number, start
