"""What a job's result for a row depends on."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress

from asrdata.core.cache import Cache
from asrdata.core.fingerprints import fingerprint
from asrdata.io import is_url
from asrdata.manifest.freshness import file_stamps
from asrdata.manifest.manifest import Manifest


def row_keys(manifest: Manifest, rows: Iterable[int], cache: Cache, *, with_texts: bool = True) -> Iterator[str]:
    """Yield a digest of each row: of its audio, its text and its language, which picks a video's track."""
    urls = list(filter(is_url, manifest.files()))  # asked for together, as one listing gives a thousand
    url_stamps = dict(zip(urls, file_stamps(urls, cache).tolist(), strict=True))
    for row in rows:
        place = manifest.location(row)
        stamp = [url_stamps[place.path]] if place.path in url_stamps else []
        for file in place.files():
            with suppress(OSError, ValueError):
                stamp += [(status := os.stat(file)).st_size, status.st_mtime_ns]  # noqa: PTH116 (a URL is no Path)
        numbers = [str(column[row]) for column in (manifest.offsets, manifest.durations, manifest.channels)]
        texts = [manifest.keys.text(row), manifest.languages.text(row), manifest.texts.text(row) if with_texts else ""]
        yield fingerprint([place.path, place.span, place.chunk, stamp, numbers, texts])
