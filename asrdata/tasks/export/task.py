"""`task=export`."""

import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from asrdata.config.assemble import build_pipeline
from asrdata.errors import ConfigError, DataError, check_choice, check_range
from asrdata.io import is_url
from asrdata.manifest.corpus import NamesSources
from asrdata.manifest.freshness import staleness_check
from asrdata.manifest.splits import ROLES, Splits
from asrdata.pipelines.speech.pipeline import SpeechPipeline
from asrdata.runtime.console import aligned
from asrdata.runtime.engines import open_engine
from asrdata.runtime.job import Job
from asrdata.stores.sources import stamps_of
from asrdata.tasks.export.claiming import claim
from asrdata.tasks.export.export import WINDOW_BYTES, SplitExport, folder_lock, write_all, writing
from asrdata.tasks.export.formats import ExportColumns, NemoManifest, Tars
from asrdata.tasks.export.parquet import ParquetFiles
from asrdata.text.none import NoTokenizer

log = logging.getLogger(__name__)

_FORMATS = {kind.name: kind for kind in (ParquetFiles, Tars, NemoManifest)}
_UNUSED = {"trainer", "checkpoint", "resume", "ckpt_path", "recipe", "tokenizer", "features", "augment", "store"}
_UNUSED |= {"batching", "sampler", "filter", "scoring", "logger", "corpus.weights", "corpus.columns"}
_UNUSED |= {"corpus.balance_by", "corpus.temperature", "loader.num_workers", "loader.on_error"}


@dataclass(frozen=True, kw_only=True)
class Export:
    """Writes every named split into `dir`, in `shards` shares that separate jobs may write, each given its `shard`."""

    dir: str | Path | None = None
    format: str = "parquet"
    shards: int = 1
    shard: int | None = None
    overwrite: bool = False

    unused_keys = _UNUSED

    def __post_init__(self) -> None:
        check_choice("task.format", self.format, _FORMATS)
        check_range("task.shards", self.shards, 1, 99_999)
        check_range("task.shard", self.shard, 0, self.shards - 1)
        if not self.dir or is_url(self.dir):
            raise ConfigError(
                "Set task.dir to the local folder to export into. It can be copied to a bucket afterwards."
            )

    def run(self, job: Job) -> dict[str, Any]:
        pipeline = build_pipeline(job.settings, tokenizer=NoTokenizer(), store=None)
        if not isinstance(pipeline, SpeechPipeline) or not pipeline.features.needs_audio:
            raise ConfigError("task=export writes audio, and this data type or these features have none.")
        if idle := job.keys_without_effect(pipeline):
            if filters := [key for key in idle if key.startswith("filter.")]:
                raise ConfigError(
                    f"An export has every row, whatever {filters[0]} says. Leave rows out with corpus.exclude, or "
                    "set the filter when you train on the export."
                )
            log.warning("No effect on an export: %s.", ", ".join(idle))
        folder = Path(str(self.dir)).expanduser().absolute()
        engine = open_engine(job)
        engine.check_shared(folder)
        exports = self._exports(pipeline, folder)
        with writing(folder):
            claim(exports, self.overwrite, partial(_inputs, pipeline))
            write_all(exports, self.shard, engine)
            with folder_lock(folder):
                results = {export.name: _result(export) for export in exports}
        lines = {name: _words(result) for name, result in results.items()}
        names, suffix = _names(pipeline.splits), ".jsonl" * (self.format == "manifest")
        listed = {role: ",".join(names[entry] + suffix for entry in pipeline.entries(role)) for role in ROLES}
        lists = (f"'corpus.{role}=[{some}]'" for role, some in listed.items() if some)
        log.info(
            "%s", aligned(lines | {"read it with": f"corpus={self.format} corpus.root={folder} {' '.join(lists)}"})
        )
        return {"exported": results}

    def _exports(self, pipeline: SpeechPipeline, folder: Path) -> list[SplitExport]:
        pipeline.splits.all_entries()
        names = _names(pipeline.splits)
        splits = {name: pipeline.opener.split(entry) for entry, name in names.items()}
        manifests = [split.manifest for split in splits.values()]
        columns = ExportColumns.of(manifests)
        if renamed := [f"{old} is {new}" for old, new in columns.extras.items() if old != new]:
            log.warning("Some columns would be taken for the export's own, so %s.", ", ".join(renamed))
        form, exports = _FORMATS[self.format](folder, columns, manifests), []
        for name, manifest in zip(splits, manifests, strict=True):
            if (found := staleness_check(manifest, pipeline.cache)).missing:
                raise DataError(
                    f"Cannot export {name}: {found.first_missing} does not exist. task=check lists all such."
                )
            export = SplitExport(
                name=name,
                is_training=name in map(names.get, pipeline.entries("train")),
                manifest=manifest,
                audio=stamps_of(manifest, found, pipeline.cache),
                format=form,
                shares=self.shards,
                seed=pipeline.seed,
                window_bytes=min(WINDOW_BYTES, round(pipeline.loader.spool_gb * 1e9) // 3 + 1),
                cache=pipeline.cache,
            )
            exports.append(export)
        return exports


def _names(splits: Splits) -> dict[str, str]:
    """Map each entry to a name that suits a file. A glob or a range is named by its role."""
    names: dict[str, str] = {}
    for role in ROLES:
        for entry in (entry for entry in splits.entries(role) if entry not in names):
            written = splits.name(entry)
            stem = "" if re.search(r"[*?{\[]", written) else re.sub(r"[^\w.-]+", "_", written).strip("._-")[-100:]
            name, count = stem or role, 1
            while name.lower() in map(str.lower, names.values()):
                name = f"{stem or role}_{(count := count + 1)}"
            names[entry] = name
    return names


def _inputs(pipeline: SpeechPipeline) -> Iterator[str | Path]:
    """Yield the corpus's lists and audio files."""
    for split in map(pipeline.opener.parent, pipeline.splits.all_entries()):
        corpus, entry = split.listing.corpus, split.listing.split
        if isinstance(corpus, NamesSources):
            yield from corpus.sources(entry)
        yield from split.manifest.files()


def _result(export: SplitExport) -> dict[str, Any]:
    export.check_claim()
    return {
        "utterances": len(export.manifest),
        "hours": float(export.manifest.durations.sum()) / 3600,
        "files": [str(path) for path in export.results],
        "finished": export.finished,
    }


def _words(result: dict[str, Any]) -> str:
    count, more = len(result["files"]), "" if result["finished"] else "; other jobs have yet to write their shares"
    return (
        f"{result['utterances']:,} utterances, {result['hours']:.3g} hours, in {count:,} file{'s' * (count > 1)}{more}"
    )
