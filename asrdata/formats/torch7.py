"""Torch7's binary serialisation: data only. Lua functions and unknown classes are refused."""

import math
import struct
from typing import Any

import numpy as np

from asrdata.errors import DataError

MAX_DEPTH = 64
_MAX_RANK = 16
_NIL, _NUMBER, _STRING, _TABLE, _OBJECT, _BOOLEAN = range(6)
_FUNCTIONS = (6, 7, 8)
_ELEMENTS = {
    "Byte": "u1",
    "Char": "i1",
    "Short": "<i2",
    "Int": "<i4",
    "Long": "<i8",
    "Half": "<f2",
    "Float": "<f4",
    "Cuda": "<f4",
    "Double": "<f8",
}


def loads(data: bytes | memoryview, source: str) -> Any:
    """Return the value: strings as bytes, tensors as read-only arrays, tables keyed 1..n as lists."""
    return _Reader(data, source).value(0)


class _Reader:
    def __init__(self, data: bytes | memoryview, source: str) -> None:
        self._data, self._source, self._position = data, source, 0
        self._seen: dict[int, Any] = {}

    def value(self, depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise self._refuse(f"is nested more than {MAX_DEPTH} deep")
        kind = self._scalar("<i")
        if kind == _NIL:
            return None
        if kind == _NUMBER:
            number = self._scalar("<d")
            return int(number) if number.is_integer() else number
        if kind == _STRING:
            return self._string()
        if kind == _BOOLEAN:
            return bool(self._scalar("<i"))
        if kind in _FUNCTIONS:
            raise self._refuse("holds a Lua function, which is never loaded")
        if kind not in (_TABLE, _OBJECT):
            raise self._refuse(f"is not a Torch7 value (type {kind})")
        reference = self._scalar("<i")
        if reference not in self._seen:
            self._seen[reference] = self._table(reference, depth) if kind == _TABLE else self._object(depth)
        return self._seen[reference]

    def _table(self, reference: int, depth: int) -> dict | list:
        table: dict[Any, Any] = {}
        self._seen[reference] = table  # it may contain itself
        count = self._scalar("<i")
        self._check_size(count * 8)
        for _ in range(count):
            key = self.value(depth + 1)
            if isinstance(key, dict | list | np.ndarray):
                raise self._refuse("has a table or a tensor as a key")
            table[key] = self.value(depth + 1)
        numbers = range(1, len(table) + 1)
        return [table[number] for number in numbers] if all(number in table for number in numbers) else table

    def _object(self, depth: int) -> np.ndarray:
        name = self._string()
        if name.startswith(b"V "):  # a version, which the oldest files lack
            name = self._string()
        for element, dtype in _ELEMENTS.items():
            if name == f"torch.{element}Storage".encode():
                return self._array(dtype, self._scalar("<q"))
            if name == f"torch.{element}Tensor".encode():
                return self._tensor(dtype, depth)
        raise self._refuse(f"holds an object of class {name[:40].decode(errors='replace')!r}, not a tensor")

    def _tensor(self, dtype: str, depth: int) -> np.ndarray:
        if not 0 <= (rank := self._scalar("<i")) <= _MAX_RANK:
            raise self._refuse(f"has a tensor of rank {rank}")
        sizes, strides = self._array("<i8", rank).tolist(), self._array("<i8", rank).tolist()
        offset, storage = self._scalar("<q") - 1, self.value(depth + 1)
        if not rank or 0 in sizes:
            return np.empty(0, dtype)
        if not isinstance(storage, np.ndarray) or storage.ndim != 1 or not storage.flags.c_contiguous:
            raise self._refuse("has a tensor without a storage")
        strides = [stride if size > 1 else 0 for size, stride in zip(sizes, strides, strict=True)]
        last = offset + sum((size - 1) * stride for size, stride in zip(sizes, strides, strict=True))
        if min(offset, *sizes, *strides) < 0 or max(last + 1, math.prod(sizes)) > len(storage):
            raise self._refuse(f"has a tensor of size {sizes}, larger than its data")
        steps = [stride * storage.itemsize for stride in strides]
        return np.lib.stride_tricks.as_strided(storage[offset:], sizes, steps, writeable=False)

    def _string(self) -> bytes:
        return self._array("u1", self._scalar("<i")).tobytes()

    def _scalar(self, layout: str) -> Any:
        return struct.unpack_from(layout, self._data, self._skip(struct.calcsize(layout)))[0]

    def _array(self, dtype: str, count: int) -> np.ndarray:
        return np.frombuffer(self._data, dtype, count, self._skip(count * np.dtype(dtype).itemsize))

    def _skip(self, size: int) -> int:
        self._check_size(size)
        self._position += size
        return self._position - size

    def _check_size(self, size: int) -> None:
        left = len(self._data) - self._position
        if not 0 <= size <= left:
            raise self._refuse(f"is truncated, or declares a size larger than its data ({size} bytes of {left})")

    def _refuse(self, cause: str) -> DataError:
        return DataError(f"{self._source} {cause}.")
