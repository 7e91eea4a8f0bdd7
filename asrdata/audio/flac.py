"""A faster way through whole mono 16-bit FLAC files, the form that speech corpora come in.

Decoding is most of the loader's time, and miniaudio needs about two thirds of libsndfile's for the same
samples. For any other file, or a damaged one, soundfile decodes it or says what is wrong with it.
"""

import miniaudio
import numpy as np

_HEADER_BYTES = 26
_MAX_SAMPLES = 1 << 26  # over an hour at 16 kHz; miniaudio allocates whatever a header declares


def decode_plain_flac(data: bytes | memoryview) -> tuple[np.ndarray, int] | None:
    info = int.from_bytes(data[18:_HEADER_BYTES], "big")  # rate (20 bits), channels - 1 (3), bits - 1 (5), count (36)
    rate, is_plain, count = info >> 44, (info >> 36) & 0xFF == 15, info & (1 << 36) - 1
    if data[:4] != b"fLaC" or not (rate and is_plain and 0 < count <= _MAX_SAMPLES):
        return None
    try:
        samples = np.frombuffer(miniaudio.flac_read_s16(miniaudio.ffi.from_buffer(data)).samples, np.int16)
    except miniaudio.DecodeError:
        return None
    # It skips a frame whose checksum fails, so damage shows in the count.
    return (samples * np.float32(1 / 32768), rate) if len(samples) == count else None
