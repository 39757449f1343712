"""Thrift's compact protocol, in which a Parquet file describes itself. Only what is asked for is opened."""

from collections.abc import Mapping
from typing import Any, TypeAlias

Struct: TypeAlias = dict[int, list[Any]]
"""By each field's number, its type and its value: an int64, an opened struct or list, or else its bytes."""

Plan: TypeAlias = Mapping[int, "Plan"]
"""The fields to open, each a struct or a list of structs, and what to open within them."""

_BYTE, _INT64, _DOUBLE, _BINARY, _LIST, _STRUCT = 3, 6, 7, 8, 9, 12
_LONG_LIST = 15


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = shift = 0
    while (byte := data[at]) > 127:
        value, shift, at = value | (byte & 127) << shift, shift + 7, at + 1
    return value | byte << shift, at + 1


def _list_length(data: bytes, at: int) -> tuple[int, int]:
    return _varint(data, at + 1) if (count := data[at] >> 4) == _LONG_LIST else (count, at + 1)


def _end(data: bytes, at: int, kind: int) -> int:
    if kind < _BYTE:  # A field's header holds its boolean.
        return at
    if _BYTE < kind <= _INT64:
        while data[at] > 127:
            at += 1
        return at + 1
    if kind == _STRUCT:
        while header := data[at]:
            at = _end(data, at + 1 if header > 15 else _varint(data, at + 1)[1], header & 15)
        return at + 1
    if kind == _BINARY:
        return sum(_varint(data, at))
    if kind == _LIST:
        kind, (count, at) = max(data[at] & 15, _BYTE), _list_length(data, at)
        for _ in range(count):
            at = _end(data, at, kind)
        return at
    return at + {_BYTE: 1, _DOUBLE: 8}[kind]


def decoded(data: bytes, plan: Plan, at: int = 0) -> tuple[Struct, int]:
    """The struct that starts at `at`, and its end."""
    struct: Struct = {}
    value: Any
    number = 0
    while header := data[at]:
        kind, number, at = header & 15, number + (header >> 4), at + 1
        if header <= 15:
            number, at = _varint(data, at)
            number >>= 1
        if kind == _INT64:
            value, at = _varint(data, at)
            value = (value >> 1) ^ -(value & 1)
        elif number not in plan:
            value = data[at : (at := _end(data, at, kind))]
        elif kind == _STRUCT:
            value, at = decoded(data, plan[number], at)
        else:
            (count, at), value = _list_length(data, at), []
            for _ in range(count):
                item, at = decoded(data, plan[number], at)
                value.append(item)
        struct[number] = [kind, value]
    return struct, at + 1


def _append_varint(out: bytearray, value: int) -> None:
    while value > 127:
        out.append(value & 127 | 128)
        value >>= 7
    out.append(value)


def list_header(count: int) -> bytes:
    """What comes before so many structs."""
    out = bytearray([min(count, _LONG_LIST) << 4 | _STRUCT])
    if count >= _LONG_LIST:
        _append_varint(out, count)
    return bytes(out)


def append(out: bytearray, struct: Struct) -> None:
    last = 0
    for number, (kind, value) in struct.items():
        if 0 < number - last <= 15:
            out.append((number - last) << 4 | kind)
        else:
            out.append(kind)
            _append_varint(out, number << 1)
        last = number
        if kind == _INT64:
            _append_varint(out, (value << 1) ^ (value >> 63))
        elif type(value) is bytes:
            out += value
        elif kind == _STRUCT:
            append(out, value)
        else:
            out += list_header(len(value))
            for item in value:
                append(out, item)
    out.append(0)
