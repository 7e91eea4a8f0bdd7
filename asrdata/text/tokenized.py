"""Text that is tokenised once, in parallel, into a memory-mapped table."""

from collections import Counter
from collections.abc import Iterable, Iterator
from copy import copy
from dataclasses import replace
from functools import cache as memoized
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from asrdata.core.cache import Cache
from asrdata.core.custom_classes import code_digest
from asrdata.core.parallel import chunks, map_processes, progress
from asrdata.core.tables import Ragged, Table, TableWriter
from asrdata.errors import ConfigError, DataError
from asrdata.text.normalizer import Style
from asrdata.text.tokenizer import UNKNOWN, AdaptedTokenizer, Tokenizer

_VERSION = 3  # raise it when the same tokenizer and text give other ids
_CHUNK_LINES = 10_000
_SEARCHED_ROWS = 300  # of each chunk, for what its unknown tokens were
_MOST_UNKNOWN = 1000  # distinct unknown pieces that are counted; the rarest are dropped

Text = str | np.ndarray | tuple[str, Style]  # an array is ids already


class Tokenized:
    """`tokens` include the eos. `ctc_frames` is the fewest frames that can emit a row without it."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self.tokens = table.ragged("tokens")
        self.ctc_frames = table.array("ctc_frames")
        self.numbers = table.array("numbers")
        self.lacking = table.array("lacking")  # for each row, the unknown tokens that are not written as such
        self.unknown: int = table.meta["unknown"]
        self.unknown_pieces: Counter[str] = Counter(table.meta.get("unknown_pieces", {}))  # the commonest

    def __reduce__(self) -> tuple[type, tuple[Table]]:
        return type(self), (self._table,)

    def __len__(self) -> int:
        return len(self._table)


def tokenize(
    name: str, texts: Iterable[tuple[int, Text]], key: object, tokenizer: Tokenizer, cache: Cache
) -> Tokenized:
    """Tokenise numbered texts, unless the cache has them under `key`, which must cover their styles."""

    def build(folder: Path) -> None:
        unknown, pieces = 0, Counter[str]()
        with TableWriter(folder) as writer, progress(None, f"Tokenising {name}", unit=" lines") as bar:
            writer.append(_encode(tokenizer, name, [])[0])
            for columns, count, more in map_processes(partial(_encode, tokenizer, name), chunks(texts, _CHUNK_LINES)):
                writer.append(columns)
                unknown, pieces = unknown + count, Counter(dict((pieces + more).most_common(_MOST_UNKNOWN)))
                bar.update(writer.rows - bar.n)
            writer.finish(unknown=unknown, unknown_pieces=dict(pieces.most_common(20)))

    key = [_VERSION, key, tokenizer.fingerprint(), _code_digest(tokenizer)]
    return Tokenized(Table(cache.folder("tokens", key, build)))


def learn(tokenizer: Tokenizer, texts: Iterable[str | tuple[str, Style]], key: object, cache: Cache) -> None:
    """Learn the vocabulary from `texts`, unless the cache has one for them under `key`."""

    def compute() -> object:
        with progress(texts, "Learning the vocabulary", unit=" lines") as lines:
            learn_styled(tokenizer, lines)
        return tokenizer.state()

    key = [_VERSION, key, tokenizer.learning, _code_digest(tokenizer)]
    tokenizer.load_state(cache.value("tokenizers", key, compute))
    if tokenizer.learning is not None:
        raise ConfigError("The training text is empty, so no vocabulary can be learned. Set tokenizer.path.")


def learn_styled(tokenizer: Tokenizer, texts: Iterable[str | tuple[str, Style]]) -> None:
    """Learn from each text as its own style normalises it. Either every text has a style, or none has."""
    rest: Iterator[Any] = iter(texts)
    first = list(islice(rest, 1))
    if not first or isinstance(first[0], str):
        tokenizer.learn(chain(first, rest))
        return
    original, styled = tokenizer.normalizer, memoized(copy(tokenizer).styled)
    tokenizer.normalizer = replace(original, case="keep", strip_punctuation=False)  # or it would undo the styles
    try:
        tokenizer.learn(styled(style).normalize(text) for text, style in chain(first, rest))
    finally:
        tokenizer.normalizer = original


def ctc_frames(tokens: Ragged, eos_id: int | None) -> np.ndarray:
    """For each row: a frame for each label but the eos, and a blank between two equal ones."""
    ids, starts = tokens.values, tokens.offsets[:-1]
    repeats = np.append(False, ids[1:] == ids[:-1])[: len(ids)]
    repeats[starts[starts < len(ids)]] = False
    frames = np.append(0, np.cumsum((ids != eos_id) * (1 + repeats)))
    return np.diff(frames[tokens.offsets]).astype(np.int32)


def _code_digest(tokenizer: Tokenizer) -> str | None:
    return code_digest(tokenizer.wrapped if isinstance(tokenizer, AdaptedTokenizer) else tokenizer)


def _encode(
    tokenizer: Tokenizer, name: str, chunk: list[tuple[int, Text]]
) -> tuple[dict[str, np.ndarray | Ragged], int, Counter[str]]:
    rows, styled = [], memoized(tokenizer.styled)
    for number, text in chunk:
        try:
            if isinstance(text, tuple):
                rows.append(styled(text[1]).encode(text[0]))
            else:
                rows.append(tokenizer.encode(text) if isinstance(text, str) else text.tolist())
        except DataError as error:
            raise DataError(f"Text {number} of {name}: {error}") from None
    tokens = Ragged.from_lists(rows, np.min_scalar_type(tokenizer.vocab_size - 1).str)
    columns: dict[str, np.ndarray | Ragged] = {
        "tokens": tokens,
        "ctc_frames": ctc_frames(tokens, tokenizer.eos_id),
        "numbers": np.array([number for number, _ in chunk], np.int64),
    }
    positions = np.flatnonzero(tokens.values == tokenizer.unk_id)
    pieces = Counter[str]()
    columns["lacking"] = lacking = np.bincount(
        tokens.offsets.searchsorted(positions, "right") - 1, minlength=len(rows)
    ).astype("i4")
    for row in (with_unknown := np.flatnonzero(lacking)):
        written = str(text[0] if isinstance(text := chunk[row][1], tuple) else text).lower()
        lacking[row] = max(lacking[row] - written.count(UNKNOWN) - written.count("[unk]"), 0)
    for row in with_unknown[:_SEARCHED_ROWS]:
        if not isinstance(text := chunk[row][1], np.ndarray):
            pieces.update(
                styled(text[1]).unknown_in(text[0]) if isinstance(text, tuple) else tokenizer.unknown_in(text)
            )
    return columns, len(positions), pieces
