"""`task=review`."""

import logging
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

from asrdata.audio import probe
from asrdata.config.assemble import build_pipeline
from asrdata.config.effects import WITHOUT_MODEL, WITHOUT_TRAINING
from asrdata.config.presets import chosen_entries
from asrdata.core.parallel import map_threads
from asrdata.errors import ConfigError, DataError, check_range, import_extra
from asrdata.loading.rows import Rows
from asrdata.manifest.corpus import NamesSources, Utterance
from asrdata.manifest.listing import Listing
from asrdata.manifest.scan import pairing_fault, scan
from asrdata.pipelines.speech.pipeline import SpeechPipeline
from asrdata.pipelines.speech.rows import SpeechSplit
from asrdata.runtime.console import typed
from asrdata.runtime.job import Job
from asrdata.tasks.review.command import CORRECTIONS
from asrdata.tasks.review.decisions import Decisions
from asrdata.tasks.review.index import RowIndex
from asrdata.text.none import NoTokenizer

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Review:
    """Serves a page on which to browse, play and correct the rows, until it is interrupted."""

    port: int = 0
    scores: str | None = None

    unused_keys = WITHOUT_MODEL | WITHOUT_TRAINING | {"tokenizer", "augment", "batching", "scoring", "recipe"}

    def __post_init__(self) -> None:
        check_range("task.port", self.port, 0, 65535)

    def run(self, job: Job) -> dict[str, Any]:
        import_extra("aiohttp", "review")
        from asrdata.tasks.review.server import Server, listening

        path = Path(job.settings.corpus.get("corrections") or CORRECTIONS).absolute()
        # The page lays the corrections over the corpus's own rows, so that each can be undone.
        pipeline = build_pipeline(job.settings.with_keys("corpus", corrections=None), tokenizer=NoTokenizer())
        if not isinstance(pipeline, SpeechPipeline):
            raise ConfigError("task=review is for data=speech.")
        if idle := job.keys_without_effect(pipeline):
            log.warning("No effect on a review: %s.", ", ".join(idle))
        with listening(self.port) as socket:
            entries = dict.fromkeys(chain(*chosen_entries(job.settings, pipeline.splits).values()))
            splits = [_opened(pipeline, entry) for entry in entries]
            index = RowIndex(Rows(splits), self.scores, pipeline.cache)
            _create(path, splits)
            server = Server(pipeline, index, decisions := Decisions(path, index))
            # Printed and not logged, as others may be able to read the log file.
            print(f"{len(index):,} row(s). Decisions go into {path}. Ctrl+C stops the server. Open:", flush=True)
            server.serve(socket, lambda address: print(f"\n    {address}\n", flush=True))
        counts = decisions.counts()
        said = ", ".join(f"{counts[status]:,} {status}" for status in ("corrected", "confirmed", "excluded"))
        log.info("\n%s. To apply them in any task, add %s", said, typed("corpus.corrections", path))
        return {"utterances": len(index), "statuses": counts, "corrections": str(path)}


def _create(path: Path, splits: list[SpeechSplit]) -> None:
    corpora = [(split.listing.corpus, split.listing.split) for split in splits]
    sources = (one for corpus, split in corpora if isinstance(corpus, NamesSources) for one in corpus.sources(split))
    if path.suffix.lower() == ".gz" or path.resolve() in {Path(source).resolve() for source in sources}:
        raise ConfigError(f"corpus.corrections={path} must be a plain file of its own, as lines are added to it.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.open("ab").close()
    except OSError as error:
        raise ConfigError(f"Cannot write {path}: {error.strerror}. Set corpus.corrections to another file.") from None


def _opened(pipeline: SpeechPipeline, entry: str) -> SpeechSplit:
    """A split that would stop any other task opens too, so that its bad rows can be excluded."""
    try:
        return pipeline.opener.parent(entry)
    except DataError as error:
        name, listing = pipeline.splits.name(entry), pipeline.opener.listing(entry)
        manifest = scan(Listing(corpus=_WithBadRows(listing), split=listing.split), pipeline.cache)
        if not (manifest.durations > 0).any():
            advice = " For shards, use the command that task=audit printed." * (name == "suspects")
            raise DataError(f"{error}{advice}") from None
        log.warning("Other tasks stop at this, but the split opens for review: %s", error)
        return SpeechSplit(name=name, fingerprint=manifest.fingerprint, listing=listing, manifest=manifest)


@dataclass(frozen=True)
class _WithBadRows:
    listing: Listing

    def read(self, split: str) -> Iterator[Utterance]:
        seen = Counter[str]()
        for row in map_threads(_readable, list(self.listing.kept()), "Scanning"):
            seen[row.id] += 1
            if seen[row.id] == 1:
                yield row
        if repeats := seen.total() - len(seen):
            log.warning("%d row(s) are not shown, as an earlier one has their id.", repeats)


def _readable(row: Utterance) -> Utterance:
    fault, seconds = row.fault or (row.audio is None and pairing_fault(row)), row.duration
    if not (fault or seconds or row.frames):
        try:
            frames, rate = probe(row.clip())
            seconds = max(frames / rate - (row.offset or 0), 0)
        except DataError as error:
            fault = error
    columns = {**row.columns, "unreadable": str(fault)} if fault else row.columns
    return replace(
        row, audio=row.audio or "", duration=seconds or 0, columns=columns, fault=None, id_is_file_name=False
    )
