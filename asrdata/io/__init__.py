"""From where a row says that its bytes are, to those bytes. Nothing here knows a corpus or a codec."""

from asrdata.io.fetcher import Fetcher
from asrdata.io.files import is_file, open_binary, stamp
from asrdata.io.location import Chunk, Location, Shard, split_span
from asrdata.io.reading import read_bytes
from asrdata.io.urls import are_mostly_urls, bare, is_url, joined, name_of, parent_of, redacted, redacted_url

__all__ = [
    "Chunk",
    "Fetcher",
    "Location",
    "Shard",
    "are_mostly_urls",
    "bare",
    "is_file",
    "is_url",
    "joined",
    "name_of",
    "open_binary",
    "parent_of",
    "read_bytes",
    "redacted",
    "redacted_url",
    "split_span",
    "stamp",
]
