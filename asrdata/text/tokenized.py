"""Text that is tokenised once, in parallel, into a memory-mapped table."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path

import numpy as np

from asrdata.cache import Cache
from asrdata.errors import ConfigError, DataError
from asrdata.parallel import chunks, map_processes, progress
from asrdata.tables import Ragged, Table, TableWriter
from asrdata.text.tokenizer import Tokenizer

_CHUNK_LINES = 10_000


class Tokenized:
    """`tokens` include the eos. `ctc_frames` is the fewest frames that can emit a row without it."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self.tokens = table.ragged("tokens")
        self.ctc_frames = table.array("ctc_frames")
        self.numbers = table.array("numbers")
        self.unknown: int = table.meta["unknown"]

    def __reduce__(self) -> tuple[type, tuple[Table]]:
        return type(self), (self._table,)

    def __len__(self) -> int:
        return len(self._table)


def tokenize(
    name: str, texts: Iterable[tuple[int, str | np.ndarray]], key: object, tokenizer: Tokenizer, cache: Cache
) -> Tokenized:
    """Tokenise numbered texts, unless the cache has them under `key`. An array is ids already."""

    def build(folder: Path) -> None:
        unknown = 0
        with TableWriter(folder) as writer, progress(None, f"Tokenising {name}", unit=" lines") as bar:
            writer.append(_encode(tokenizer, name, [])[0])
            for columns, count in map_processes(partial(_encode, tokenizer, name), chunks(texts, _CHUNK_LINES)):
                writer.append(columns)
                unknown += count
                bar.update(writer.rows - bar.n)
            writer.finish(unknown=unknown)

    return Tokenized(Table(cache.folder("tokens", [key, tokenizer.fingerprint(), tokenizer.code_digest()], build)))


def learn(tokenizer: Tokenizer, texts: Iterable[str], key: object, cache: Cache) -> None:
    """Learn the vocabulary from `texts`, unless the cache has one for them under `key`."""

    def compute() -> object:
        with progress(texts, "Learning the vocabulary", unit=" lines") as lines:
            tokenizer.learn(lines)
        return tokenizer.state()

    tokenizer.load_state(cache.value("tokenizers", [key, tokenizer.learning, tokenizer.code_digest()], compute))
    if tokenizer.learning is not None:
        raise ConfigError("The training text is empty, so no vocabulary can be learned. Set tokenizer.path.")


def ctc_frames(tokens: Ragged, eos_id: int | None) -> np.ndarray:
    """For each row: a frame for each label but the eos, and a blank between two equal ones."""
    ids, starts = tokens.values, tokens.offsets[:-1]
    repeats = np.append(False, ids[1:] == ids[:-1])[: len(ids)]
    repeats[starts[starts < len(ids)]] = False
    frames = np.append(0, np.cumsum((ids != eos_id) * (1 + repeats)))
    return np.diff(frames[tokens.offsets]).astype(np.int32)


def _encode(
    tokenizer: Tokenizer, name: str, chunk: list[tuple[int, str | np.ndarray]]
) -> tuple[dict[str, np.ndarray | Ragged], int]:
    rows = []
    for number, text in chunk:
        try:
            rows.append(tokenizer.encode(text) if isinstance(text, str) else text.tolist())
        except DataError as error:
            raise DataError(f"Text {number} of {name}: {error}") from None
    tokens = Ragged.from_lists(rows, "u2" if tokenizer.vocab_size <= 1 << 16 else "i4")
    columns: dict[str, np.ndarray | Ragged] = {
        "tokens": tokens,
        "ctc_frames": ctc_frames(tokens, tokenizer.eos_id),
        "numbers": np.array([number for number, _ in chunk], np.int64),
    }
    return columns, int((tokens.values == tokenizer.unk_id).sum())
