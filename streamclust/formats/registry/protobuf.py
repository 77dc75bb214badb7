"""Values in Protobuf.

The library's own conversion to JSON is not used. It writes 64-bit integers as text, leaves out the
first value of an enum, and is several times slower.
"""

import json
from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal
from functools import lru_cache
from typing import Any

import numpy as np

from streamclust.errors import UserError
from streamclust.formats.registry.client import Schema

try:
    from google.protobuf import json_format, message_factory
    from google.protobuf.descriptor import Descriptor, FieldDescriptor
    from google.protobuf.descriptor_pb2 import FileDescriptorProto
    from google.protobuf.message import DecodeError, Message

    from streamclust.formats.registry.descriptors import file_descriptor
except ImportError:
    raise UserError("values in Protobuf need protobuf: install streamclust[protobuf]") from None

type _Convert = Callable[[Any], Any]

_UNSET = ("UNSPECIFIED", "UNKNOWN")  # How the name of an enum's first value says "no value".

# The messages that stand for one plain value.
_WELL_KNOWN: dict[str, _Convert] = {
    "google.protobuf.Timestamp": lambda it: it.seconds * 10**6 + it.nanos // 1000,
    "google.protobuf.Duration": lambda it: it.seconds + it.nanos / 1e9,
    "google.protobuf.Struct": json_format.MessageToDict,
    "google.protobuf.Value": json_format.MessageToDict,
    "google.protobuf.ListValue": json_format.MessageToDict,
    "google.type.Money": lambda it: it.units + it.nanos / 1e9,
    "google.type.Decimal": lambda it: it.value,
    "confluent.type.Decimal": lambda it: float(
        Decimal(f"{int.from_bytes(it.value, signed=True)}e{-it.scale}")
    ),
}


class ProtobufConverter:
    def __init__(self, schema: Schema, references: Iterable[tuple[str, Schema]]) -> None:
        file = file_descriptor(schema, references)
        declared = FileDescriptorProto.FromString(file.serialized_pb).message_type
        self._classes = {
            indexes: message_factory.GetMessageClass(file.pool.FindMessageTypeByName(name))
            for indexes, name in _message_names(declared, file.package)
        }

    def __call__(self, payload: bytes) -> bytes | None:
        """The value as JSON, or None if it doesn't fit the schema."""
        try:
            indexes, start = _message_indexes(payload)
            message = self._classes[indexes].FromString(payload[start:])
            return json.dumps(_converter(message.DESCRIPTOR)(message), default=bytes.hex).encode()
        except DecodeError, json_format.Error, LookupError, ValueError, ArithmeticError:
            return None


def _message_indexes(payload: bytes) -> tuple[tuple[int, ...], int]:
    r"""Which of a file's messages the payload is, and where the message begins.

    A count and that many indexes come first, as zigzag varints. A count of 0 stands for `(0,)`.

    >>> _message_indexes(b"\x00..."), _message_indexes(b"\x04\x02\x80\x01...")
    (((0,), 1), ((1, 64), 4))
    """
    count, at = _zigzag(payload, 0)
    indexes = []
    for _ in range(count):
        index, at = _zigzag(payload, at)
        indexes.append(index)
    return tuple(indexes) if count else (0,), at


def _zigzag(payload: bytes, start: int) -> tuple[int, int]:
    """The 32-bit varint at `start`, and where it ends."""
    number = 0
    for at, byte in enumerate(payload[start : start + 5]):
        number |= (byte & 0x7F) << 7 * at
        if byte < 0x80:
            return number >> 1 ^ -(number & 1), start + at + 1
    raise ValueError("the varint does not end")


def _message_names(
    messages: Iterable[Any], scope: str, above: tuple[int, ...] = ()
) -> Iterator[tuple[tuple[int, ...], str]]:
    """The indexes and full name of each message, nested ones too."""
    for index, message in enumerate(messages):
        indexes, name = (*above, index), f"{scope}.{message.name}".lstrip(".")
        yield indexes, name
        yield from _message_names(message.nested_type, name, indexes)


@lru_cache(maxsize=4096)
def _converter(descriptor: Descriptor) -> _Convert:
    """A function that gives a message of this type as plain Python values."""
    if descriptor.full_name in _WELL_KNOWN:
        return _WELL_KNOWN[descriptor.full_name]
    if descriptor.file.name == "google/protobuf/wrappers.proto":
        unwrap = _item_converter(descriptor.fields[0]) or (lambda value: value)
        return lambda wrapper: unwrap(wrapper.value)
    fields = {field: (field.name, _field_converter(field)) for field in descriptor.fields}
    # An enum's first value is not sent, though it may be a real one, such as ADD_TO_CART.
    defaults = {
        field.name: first
        for field in descriptor.fields
        if field.enum_type and not field.has_presence and not field.is_repeated
        if not (first := field.enum_type.values[0].name).upper().endswith(_UNSET)
    }

    def convert(message: Message) -> dict[str, Any]:
        plain: dict[str, Any] = defaults.copy()
        for field, value in message.ListFields():
            if field in fields:  # Extensions are not.
                name, convert_field = fields[field]
                plain[name] = convert_field(value) if convert_field else value
        return plain

    return convert


def _field_converter(field: FieldDescriptor) -> _Convert | None:
    if not field.is_repeated:
        return _item_converter(field)
    entry = field.message_type
    is_map = entry and entry.GetOptions().map_entry
    convert = _item_converter(entry.fields_by_name["value"] if entry and is_map else field)
    if is_map:
        return (lambda it: {key: convert(it[key]) for key in it}) if convert else dict
    return (lambda it: list(map(convert, it))) if convert else list


def _item_converter(field: FieldDescriptor) -> _Convert | None:
    """The conversion of one value of the field, or None if it needs none."""
    if message_type := field.message_type:
        # It is looked up late, because a message may contain its own type.
        return lambda message: _converter(message_type)(message)
    if field.enum_type:
        names = {value.number: value.name for value in field.enum_type.values}
        return lambda number: names.get(number, number)
    if field.type == FieldDescriptor.TYPE_FLOAT:  # Otherwise 9.99 would be 9.989999771118164.
        return lambda number: float(str(np.float32(number)))
    return None
