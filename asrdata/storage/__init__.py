"""From where a row says that its bytes are, to those bytes. Nothing here knows a corpus or a codec."""

from asrdata.storage.place import Place
from asrdata.storage.reading import read_bytes

__all__ = ["Place", "read_bytes"]
