"""Which column of an Arrow table is the audio, and which are light enough for the index."""

import json
from contextlib import suppress
from typing import Any

from asrdata.corpora.lists.columns import ColumnOptions
from asrdata.corpora.lists.mismatches import is_time_name
from asrdata.corpora.lists.nested import audio_fields
from asrdata.corpora.shards.index import RowColumns
from asrdata.errors import DataError, suggest
from asrdata.formats.delimited import column_key
from asrdata.io import bare
from asrdata.io.sample_arrays import SEPARATOR, is_samples, table_column

_SAMPLES = ("array", "samples", "audio", "audio_array", "waveform", "wav", "speech", "signal")
_RATES = ("sampling_rate", "sample_rate", "samplerate", "sr", "rate", "fs")


class TableColumns:
    """`audio` names the bytes, or the samples and their rate, as `Shard.column` does. It is empty for paths."""

    def __init__(self, options: ColumnOptions, schema: Any, path: str) -> None:
        features: dict[str, Any] = {}
        with suppress(ValueError, KeyError, TypeError, AttributeError):
            described = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
            features = {name: feature for name, feature in described.items() if isinstance(feature, dict)}
        self._name = name = _audio_column(options, schema, features, path)
        kind = schema.field(name).type
        children = _children(kind)
        self.holds_samples = _holds_samples(kind) and not _has_bytes(kind)
        if self.holds_samples:
            self.audio = _samples_and_rate(schema, name, path)
        else:
            self.audio = f"{name}.bytes" if "bytes" in children else name if _has_bytes(kind) else ""
        self._inner = {key: f"{name}.{key}" for key, inner in children.items() if not _is_heavy(key, inner)}
        self._inner |= {} if children or self.audio else {"path": name}
        self._others = [one.name for one in schema if one.name != name and not _is_heavy(one.name, one.type)]
        self.light = [*self._others, *self._inner.values()]
        self._labels = {
            name: dict(enumerate(feature.get("names") or ()))
            for name, feature in features.items()
            if feature.get("_type") == "ClassLabel" and name in self._others
        }

    def rows(self, table: Any) -> RowColumns:
        """Return the rows as if the table held no audio."""
        cells = {name: table.column(name).to_pylist() for name in self._others}
        for name, labels in self._labels.items():
            cells[name] = [labels.get(cell) for cell in cells[name]] if labels else cells[name]
        inner = {key: table_column(table, name).to_pylist() for key, name in self._inner.items()}
        cells |= audio_fields(self._name, inner)
        count = table.num_rows
        paths, zeros = [path or "" for path in inner.get("path", [""] * count)], [0] * count
        records: list[dict[str, Any]] = [] if cells else [{}] * count
        return RowColumns(
            paths, [-1] * count, zeros, zeros, zeros, [None] * count, records, list(map(_stem, paths)), cells
        )


def _stem(path: str) -> str:
    name = (bare(path) if ":" in path else path).replace("\\", "/").rpartition("/")[2]
    return name.rpartition(".")[0] or name


def _audio_column(options: ColumnOptions, schema: Any, features: dict[str, Any], path: str) -> str:
    usable = [field.name for field in schema if _may_be_audio(field.type)]
    by_key = {column_key(name): name for name in usable}
    named = [by_key[name] for name in options.names("audio") if name in by_key]
    declared = [name for name in usable if features.get(name, {}).get("_type") == "Audio"]
    arrays = [name for name in usable if _holds_samples(kind := schema.field(name).type) and not _has_bytes(kind)]
    holding = declared or [name for name in usable if _has_bytes(schema.field(name).type) and name not in features]
    holding = holding or [name for name in arrays if _children(schema.field(name).type) or column_key(name) in _SAMPLES]
    if holding and not options.audio_column:
        named = [name for name in named if name in holding] or holding
        if len(holding) > 1 and (declared or len(named) > 1):
            raise DataError(f"{path} has several columns of audio: {', '.join(holding)}. Set corpus.audio_column.")
    if named:
        return named[0]
    wanted = options.audio_column or "audio"
    if wanted in schema.names:
        kind = str(schema.field(wanted).type)[:100]
        raise DataError(f"{path}: the column {wanted!r} is not audio files' bytes, paths or samples, but {kind}.")
    raise DataError(
        f"{path} has no column {wanted!r} of audio files' bytes, paths or samples. Its columns are "
        f"{', '.join(schema.names[:20])}. Set corpus.audio_column.{suggest(options.audio_column or '', usable)}"
    )


def _samples_and_rate(schema: Any, name: str, path: str) -> str:
    children = _children(schema.field(name).type)
    samples = next((f"{name}.{key}" for key in _SAMPLES if key in children and is_samples(children[key])), name)
    beside = {column_key(other).removeprefix(f"{column_key(name)}_"): other for other in schema.names}
    rates = [f"{name}.{key}" for key in _RATES if key in children] + [beside[key] for key in _RATES if key in beside]
    if not rates:
        raise DataError(f"{path}: the column {name!r} holds samples, but not their rate. Add a column sampling_rate.")
    return samples + SEPARATOR + rates[0]


def _children(kind: Any) -> dict[str, Any]:
    return {child.name: child.type for child in kind} if str(kind).startswith("struct") else {}


def _holds_samples(kind: Any) -> bool:
    return is_samples(kind) or any(key in _SAMPLES and is_samples(inner) for key, inner in _children(kind).items())


def _may_be_audio(kind: Any) -> bool:
    if _holds_samples(kind):
        return True
    if children := _children(kind):
        return "bytes" in children or "path" in children
    return not kind.num_fields and ("binary" in str(kind) or "string" in str(kind))


def _has_bytes(kind: Any) -> bool:
    if not kind.num_fields:
        return "binary" in str(kind)
    return any(_has_bytes(kind.field(number).type) for number in range(kind.num_fields))


def _is_heavy(name: str, kind: Any) -> bool:
    """Images, other audio, samples and embeddings, but not a pair of times."""
    spelled = str(kind)
    is_array = spelled.startswith(("list", "large_list", "fixed_size_list", "extension")) and "struct" not in spelled
    is_numbers = is_array and ("float" in spelled or "double" in spelled or "extension" in spelled)
    is_audio = _holds_samples(kind) and (not is_array or column_key(name) in _SAMPLES)
    return _has_bytes(kind) or is_audio or (is_numbers and not is_time_name(name))
