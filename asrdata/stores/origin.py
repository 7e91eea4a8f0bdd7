"""Which split a store was built from, for when there is no audio to tell by."""

import os
import re
from pathlib import Path
from typing import Any

from asrdata.corpora.an4 import An4
from asrdata.corpora.corpus import HasRoot
from asrdata.corpora.librispeech import LibriSpeech
from asrdata.corpora.listing import Listing
from asrdata.corpora.manifest import Manifest
from asrdata.corpora.snips import Snips
from asrdata.storage import bare, is_url, joined
from asrdata.stores.store import Store

_LIBRISPEECH_SPLIT = re.compile(r"(train|dev|test)-(clean|other)(-\d+)?")


def origin_of(listing: Listing) -> dict[str, Any]:
    """`place` is where the split lies, and `nearby` the same from the working directory, if it is within that."""
    corpus, entry = listing.corpus, bare(listing.split)
    origin = {"entry": entry, "prefix": listing.id_prefix, "place": None, "nearby": None}
    if isinstance(corpus, HasRoot):
        place = bare(joined(corpus.root, listing.split))
        origin["place"] = place if is_url(place) else os.path.normpath(place)
        if not is_url(place) and Path(place).is_relative_to(Path.cwd()):
            origin["nearby"] = Path(os.path.relpath(place)).as_posix()
    return origin


def is_same_place(built: dict[str, Any], asked: dict[str, Any]) -> bool:
    return any(built[key] == asked[key] is not None for key in ("place", "nearby"))


def doubt(store: Store, kept: Manifest, listing: Listing, *, is_listed: bool) -> str:
    """Say why the store may be another split's. With `is_listed`, the split's own list has agreed with it."""
    asked = origin_of(listing)
    if not (built := store.header.get("origin")):
        return _doubt_of_released(kept, listing, asked["place"], is_listed)
    if built["prefix"] != asked["prefix"]:
        return f"it was built from the split {built['prefix']}{built['entry']}"
    if is_same_place(built, asked):
        return ""
    if built["entry"] == asked["entry"] and (is_listed or not asked["place"] or _is_published(listing)):
        return ""
    # A list that is named by its whole path, and has gone from the old one, has moved.
    old, new = Path(built["entry"]), Path(asked["entry"])
    if is_listed and old.is_absolute() and new.is_absolute() and old.name == new.name and not os.path.lexists(old):
        return ""
    return f"it was built from {built['place'] or built['entry']}, and not {asked['place'] or asked['entry']}"


def _doubt_of_released(kept: Manifest, listing: Listing, place: str | None, is_listed: bool) -> str:
    """Version 1 has only the paths of its audio. Where those lead to a corpus other than this, it is that one's."""
    if not kept.ids.text(0).startswith(listing.id_prefix):
        return "it was built from another part of a mix"
    if not place or _is_published(listing) or kept.commands.any():
        return ""
    audio, asked = Path(kept.paths.text(0)), Path(place)
    beside = (folder / asked.name for folder in audio.parents)
    twin = next((path for path in beside if os.path.lexists(path)), None)
    if twin and twin.resolve() != asked.resolve() and not audio.is_relative_to(asked.parent) and not is_listed:
        return f"it seems to have been built from {twin}, and not {asked}"
    if os.path.exists(audio) and (is_listed or not audio.is_relative_to(asked.parent)):  # noqa: PTH110 (never raises)
        return f"it was built from the audio in {audio.parent}, which is here and is not known to be that of {asked}"
    return ""


def _is_published(listing: Listing) -> bool:
    """Whether the split's name alone says what it holds, wherever the corpus lies."""
    if isinstance(listing.corpus, LibriSpeech):
        return bool(_LIBRISPEECH_SPLIT.fullmatch(listing.split))
    return isinstance(listing.corpus, An4 | Snips)
