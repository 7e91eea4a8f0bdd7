"""Recordings in an archive, as Kaldi's `wav-copy` and ESPnet write them."""

from asrdata.formats.kaldi_io import Buffer, Damaged


def audio_span(data: Buffer, offset: int) -> tuple[int, int]:
    """Return the first byte and the size of the recording at `offset`."""
    head = bytes(data[offset : offset + 16])
    if head.startswith(b"RIFF"):
        start, size = offset, 8 + int.from_bytes(head[4:8], "little")
    elif head.startswith(b"AUDIO") and len(head) == 16:  # then a count of bytes, and in those the size
        start, size = offset + 6 + head[5], int.from_bytes(head[6 : 6 + head[5]], "little")
    elif head.startswith(b"\0B"):
        raise Damaged("there is a matrix and no audio. List it in feats.scp, and set features=precomputed")
    else:
        raise Damaged("there is no audio. The archive is truncated, or is not the one that the list was made for")
    if start + size > len(data):
        raise Damaged("the recording is truncated. Copy the archive again")
    return start, size
