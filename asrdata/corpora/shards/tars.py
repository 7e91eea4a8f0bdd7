"""One pass over a tar's members. Nothing is extracted, so a member's name is never a path."""

import io
import tarfile
from collections.abc import Callable, Iterable, Iterator
from typing import BinaryIO, NamedTuple, Self, cast

from asrdata.corpora.shards.index import Row, RowColumns, Run, plain_runs
from asrdata.errors import DataError
from asrdata.io import is_url
from asrdata.io.files import BLOCK_BYTES
from asrdata.io.unpacking import DECOMPRESSION_ERRORS, check_chunk_size, check_member_size, damaged, decompressed

TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
_PICKLES = (".pth", ".pyd", ".pt", ".pkl", ".pickle")


class TarMember(NamedTuple):
    name: str
    start: int
    size: int
    read: Callable[[], bytes]  # only until the next member is asked for


class _StrictInfo(tarfile.TarInfo):
    """tarfile takes a damaged or missing header for the end of the archive."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Self:
        try:
            return super().fromtarfile(archive)
        except tarfile.EOFHeaderError:  # type: ignore[attr-defined]
            raise
        except tarfile.HeaderError as error:
            raise tarfile.ReadError(f"{error} at byte {archive.offset:,}") from None


def tar_runs(file: BinaryIO, path: str, rows_of: Callable[[Iterator[TarMember]], Iterable[Row]]) -> Iterator[Run]:
    """Return the chunks of the rows that `rows_of` makes of the members. A compressed tar is one chunk."""
    buffered = io.BufferedReader(cast(io.RawIOBase, file), BLOCK_BYTES if is_url(path) else 1 << 14)
    try:
        source = decompressed(buffered)
        rows = sorted(rows_of(_members(source, path, source is not buffered)), key=lambda row: row.start)
        if source is buffered:
            yield from plain_runs(rows)
        else:
            unpacked = source.tell()
            yield Run("compressed", "", 0, buffered.seek(0, io.SEEK_END), unpacked, RowColumns.of(rows))
    except (tarfile.TarError, *DECOMPRESSION_ERRORS) as error:
        raise damaged(path, error) from None
    finally:
        buffered.detach()


def audio_rows(members: Iterator[TarMember]) -> Iterator[Row]:
    """For tars whose columns are in a manifest beside them."""
    return (
        Row(one.name, one.start, one.size) for one in members if not one.name.endswith((".json", ".nodata", ".nometa"))
    )


def _members(source: BinaryIO, path: str, is_compressed: bool) -> Iterator[TarMember]:
    with tarfile.TarFile(fileobj=source, tarinfo=_StrictInfo, encoding="utf-8") as archive:
        for info in archive:
            name = info.name.removeprefix("./")
            if info.isdir() or name.rpartition("/")[2].startswith("."):  # such as macOS's `._a.wav`
                continue
            if name.lower().endswith(_PICKLES):
                raise DataError(
                    f"{path} holds {name}, a pickle, which could run any code and is never loaded. Write the shard "
                    "with audio files, .txt and .json."
                )
            if not info.isreg() or info.issparse():
                raise DataError(
                    f"{path} holds {name} as a link, or as no plain file. Write it with tar -h --hard-dereference."
                )
            check_member_size(info.size, f"{path} ({name})")
            if is_compressed:
                check_chunk_size(info.offset_data + info.size, path)
            yield TarMember(name, info.offset_data, info.size, lambda info=info: _read(source, info))  # type: ignore[misc]
    while block := source.read(1 << 20):
        if is_compressed:
            check_chunk_size(source.tell(), path)
        if block.strip(b"\0"):
            raise DataError(f"{path} continues after its end, as tars joined with cat do. Give each as its own shard.")


def _read(source: BinaryIO, info: tarfile.TarInfo) -> bytes:
    source.seek(info.offset_data)
    if len(data := source.read(info.size)) < info.size:
        raise tarfile.ReadError(f"it ends within {info.name}")
    return data
