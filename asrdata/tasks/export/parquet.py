"""Parquet as the Hugging Face Hub has it."""

import json
import logging
import math
import re
from collections.abc import Iterable, Iterator
from fnmatch import fnmatch
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO

from asrdata.core.outputs import adopt, changed_files, write_lines
from asrdata.core.parallel import chunks
from asrdata.errors import ConfigError, import_extra
from asrdata.manifest.words import with_shifted_words
from asrdata.tasks.export.formats import Format, Item, Staging, file_stem

log = logging.getLogger(__name__)

_GROUP_ROWS, _GROUP_BYTES = 100, 32 << 20  # a reader fetches a row group whole
_CARD = ("---", "# asrdata writes this file anew at each export, unless it has been edited.", "configs:")
_UNRECORDED_CARD = re.compile(  # as exports without a ledger wrote it
    rb"---\n# asrdata writes [^\n]*delete this line\.\nconfigs:\n- config_name: default\n  data_files:\n"
    rb'(  - split: "[^\n]*"\n    path:\n(    - "data/[^\n]*"\n)+)+---\n'
)


class ParquetFiles(Format):
    name = "parquet"

    def files(self, split: str, count: int) -> list[str]:
        return [f"data/{split}-{number:05}-of-{count:05}.parquet" for number in range(count)]

    def settings(self) -> object:
        return str(self._types)

    def write(self, file: BinaryIO, items: Iterable[Item], stage: Staging) -> None:
        arrow, parquet = (import_extra(name, "shards") for name in ("pyarrow", "pyarrow.parquet"))
        audio = arrow.struct({"bytes": arrow.binary(), "path": arrow.string()})
        types = {"id": arrow.string(), "audio": audio, "text": arrow.string(), "duration": arrow.float64()}
        types |= {name: self._types.get(name) or arrow.string() for name in (*self.columns.fields, *self._types)}
        features = json.dumps({"info": {"features": {"audio": {"_type": "Audio"}}}})
        schema = arrow.schema(types, {"huggingface": features})
        as_text = [*self.columns.fields, *(name for name, kind in self._types.items() if kind is None)]
        options = {"compression": "none", "use_dictionary": False, "write_page_checksum": True, "write_batch_size": 8}
        with parquet.ParquetWriter(file, schema, **options) as writer:
            for rows in _groups(items):
                for row in rows:
                    row |= {name: _text(row[name]) for name in as_text if row.get(name) is not None}
                writer.write_table(arrow.Table.from_pylist(rows, schema))

    def describe(self, files: dict[str, list[str]]) -> None:
        """The card names each file, so `datasets` refuses an unfinished export, and takes any name of a split."""
        card, lines, names = self.folder / "README.md", [], {"all"}
        if card.is_file() and _UNRECORDED_CARD.fullmatch(card.read_bytes()):
            adopt(card)
        if changed_files(card):
            _check_card(card, {path for paths in files.values() for path in paths})
            return
        for split, paths in files.items():
            name = re.sub(r"\W", "_", split)
            while name in names:
                name += "_"
            names.add(name)
            lines += [f"  - split: {json.dumps(name)}", "    path:", *(f"    - {json.dumps(path)}" for path in paths)]
        write_lines(card, [*_CARD, "- config_name: default", "  data_files:", *lines, "---"])

    @cached_property
    def _types(self) -> dict[str, Any]:
        """Each extra column's type, or None where its values have none in common and are written as text."""
        arrow = import_extra("pyarrow", "shards")
        types: dict[str, Any] = dict.fromkeys(self.columns.extras, arrow.null())
        texts = (text for manifest in self.manifests for text in manifest.extras.texts() if text) if types else ()
        columns = (with_shifted_words(json.loads(text), 0, math.inf) for text in texts)  # whose times are floats
        for rows in chunks(columns, 10_000):
            for name in [name for name, kind in types.items() if kind is not None]:
                try:
                    seen = (types[name], arrow.array([row.get(name) for row in rows]).type)
                    both = arrow.unify_schemas([arrow.schema({"x": one}) for one in seen], promote_options="permissive")
                    types[name] = None if "struct<>" in str(both.types[0]) else both.types[0]
                except (arrow.ArrowException, OverflowError):
                    types[name] = None
        if mixed := [name for name, kind in types.items() if kind is None]:
            log.warning("Written as text, as their values are of no one type: the columns %s.", ", ".join(mixed))
        return {self.columns.extras[name]: kind for name, kind in types.items()}


def _check_card(card: Path, files: set[str]) -> None:
    """A user's card stays. Where it names no files, `datasets` finds the splits by the files' names."""
    header = re.match(r"\s*---\n.*?\n---", card.read_text(encoding="utf-8-sig", errors="replace"), re.DOTALL)
    if header and "data_files" in header[0]:
        words = re.findall(r"[^\s\"',\[\]]+", header[0])
        listed = {json.loads(f'"{word}"') if "\\u" in word else word for word in words if word.startswith("data/")}
        patterns = [word for word in listed if "*" in word]
        unlisted = {file for file in files - listed if not any(fnmatch(file, pattern) for pattern in patterns)}
        if wrong := unlisted | (listed - files - set(patterns)):
            raise ConfigError(
                f"{card} has been edited, and its data_files would be wrong about {min(wrong)}. Move it away, and "
                "copy your text into the new one afterwards."
            )


def _groups(items: Iterable[Item]) -> Iterator[list[dict[str, Any]]]:
    rows: list[dict[str, Any]] = []
    size = 0
    for record, recording in items:
        assert recording
        if len(rows) == _GROUP_ROWS or (rows and size + len(recording.data) > _GROUP_BYTES):
            yield rows
            rows, size = [], 0
        rows.append(record | {"audio": {"bytes": recording.data, "path": file_stem(record["id"]) + recording.suffix}})
        size += len(recording.data)
    yield rows


def _text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
