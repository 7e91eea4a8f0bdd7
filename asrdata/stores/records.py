"""One array as one LMDB record. docs/stores.md gives the layout."""

import struct
import zlib

import numpy as np
import xxhash

_HEADER = struct.Struct("<BBB5x4I")  # element type, whether compressed, rank, sizes
_CHECKSUM_BYTES = 8
_DTYPES = tuple(map(np.dtype, ("<f2", "<f4", "<i2", "u1")))


def record_key(row: int) -> bytes:
    return row.to_bytes(8, "big")


def encode_record(row: int, array: np.ndarray, compress: bool) -> bytes:
    sizes = (*array.shape, 0, 0, 0)[:4]
    values = zlib.compress(array.tobytes(), 1) if compress else array.tobytes()
    body = _HEADER.pack(_DTYPES.index(array.dtype), compress, array.ndim, *sizes) + values
    return xxhash.xxh3_64_digest(body, row) + body


def is_intact(row: int, record: bytes) -> bool:
    """The checksum is seeded with the row, so a record under the wrong key fails too."""
    return xxhash.xxh3_64_digest(memoryview(record)[_CHECKSUM_BYTES:], row) == record[:_CHECKSUM_BYTES]


def decode_record(record: bytes) -> np.ndarray:
    dtype, compressed, rank, *sizes = _HEADER.unpack_from(record, _CHECKSUM_BYTES)
    values = memoryview(record)[_CHECKSUM_BYTES + _HEADER.size :]
    return np.frombuffer(zlib.decompress(values) if compressed else values, _DTYPES[dtype]).reshape(sizes[:rank])
