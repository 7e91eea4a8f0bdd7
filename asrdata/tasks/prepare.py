"""`task=prepare`."""

import logging
from dataclasses import dataclass
from typing import Any

from asrdata.config.assemble import build_pipeline, pipeline_without_model
from asrdata.config.effects import WITHOUT_MODEL
from asrdata.core.engine import Engine
from asrdata.corpora.shards import index_share
from asrdata.errors import ConfigError, DataError
from asrdata.loading.rows import Split
from asrdata.manifest.splits import ROLES
from asrdata.pipelines.pipeline import Pipeline
from asrdata.runtime.console import aligned
from asrdata.runtime.engines import open_engine
from asrdata.runtime.job import Job
from asrdata.runtime.summary import announce
from asrdata.stores import LmdbStore
from asrdata.stores.build import build_store, damaged_rows, discard_damage
from asrdata.stores.store import Store

log = logging.getLogger(__name__)

_NAMED_AT_MOST = 20


@dataclass(frozen=True, kw_only=True)
class Prepare:
    """Builds all that training would build at its start, or one job's share of the indexes or of the stores."""

    verify: bool = False

    unused_keys = WITHOUT_MODEL - {"engine"}

    def run(self, job: Job) -> dict[str, Any]:
        engine = open_engine(job)
        if (indexed := _index_share(job)) is not None:
            log.info("This job's share of the shards is indexed: %d.", indexed)
            return {"indexed": indexed}
        pipeline = pipeline_without_model(job.settings)
        settings = pipeline.stores.settings if pipeline.stores else None
        if settings is None and self.verify:
            raise ConfigError("task.verify checks stores. Set store=lmdb.")
        if settings:
            engine.check_shared(settings.folder(pipeline.cache))
        splits = [pipeline.opener.parent(entry) for entry in pipeline.splits.all_entries()]
        stores = {split.name: self._store(pipeline, split, settings, engine) for split in splits if settings}
        # Without a training split there may be no tokenizer or statistics, and stores need neither.
        if settings is None or (settings.shard is None and pipeline.splits.entries("train")):
            pipeline.prepare(ROLES)
            announce(job, pipeline, ROLES, 1)
        else:
            log.info("%s", aligned({f"store of {name}": store["folder"] for name, store in stores.items()}))
        return {"stores": stores}

    def _store(self, pipeline: Pipeline, split: Split, settings: LmdbStore, engine: Engine) -> dict[str, Any]:
        assert pipeline.stores
        spec, store_dir = pipeline.stores.spec(split), settings.folder(pipeline.cache)
        store: Store = build_store(spec, settings, store_dir, engine) if spec else split.copied_store  # type: ignore[attr-defined]
        by_shard, has_bad_tables = (damaged_rows(store), not store.has_intact_tables()) if self.verify else ({}, False)
        rows = sorted(row for some in by_shard.values() for row in some)
        if damaged := [*map(split.id, rows), *["the manifest"] * has_bad_tables]:
            more = f" and {len(damaged) - _NAMED_AT_MOST:,} more" if len(damaged) > _NAMED_AT_MOST else ""
            found = f"Damaged in {store.folder}: {', '.join(damaged[:_NAMED_AT_MOST])}{more}."
            if spec is None:
                raise DataError(f"{found} The audio is not here to rebuild from: copy the store again.")
            if has_bad_tables and spec.existing:
                raise DataError(f"{found} Remove it with task=stores task.remove={store.folder.name}.")
            log.warning("%s Rebuilding.", found)
            discard_damage(store, by_shard, spec.tables)
            build_store(spec, settings, store_dir, engine)
        elif self.verify:
            log.info("Every record of %s is intact.", store.folder)
        return {"folder": str(store.folder), "finished": store.finished, "bytes": store.size_bytes, "damaged": damaged}


def _index_share(job: Job) -> int | None:
    """It opens no split, as that would index every shard."""
    corpus = job.settings.corpus
    sections = [corpus, *(part for part in (corpus.get("parts") or {}).values() if isinstance(part, dict))]
    if all(section.get("index_job") is None for section in sections):
        return None
    pipeline = build_pipeline(job.settings)
    listings = map(pipeline.opener.uncorrected, pipeline.splits.all_entries()) if pipeline.vocabulary else ()
    if (indexed := index_share(listings)) is None:
        raise ConfigError(
            "corpus.index_job shares out the indexing of shards, and this corpus has none. Leave it unset."
        )
    return indexed
