"""`task=prepare`."""

import logging
from dataclasses import dataclass
from typing import Any

from asrdata.config.assemble import build_data
from asrdata.corpora.splits import ROLES
from asrdata.datamodules import DataModule
from asrdata.errors import ConfigError, DataError
from asrdata.jobs.console import aligned
from asrdata.jobs.job import Job
from asrdata.jobs.recipe import set_ctc_filter
from asrdata.jobs.summary import announce
from asrdata.loading.source import Part
from asrdata.stores import LmdbStore
from asrdata.stores.build import build_store
from asrdata.stores.store import Store
from asrdata.stores.verify import discard_damage, find_damage

log = logging.getLogger(__name__)

_NAMED_AT_MOST = 20


@dataclass(frozen=True, kw_only=True)
class Prepare:
    verify: bool = False

    def run(self, job: Job) -> dict[str, Any]:
        data = build_data(job.settings)
        job.settings.ignored |= {"trainer", "loader", "checkpoint", "resume", "ckpt_path"}
        set_ctc_filter(job.settings, data)
        settings: LmdbStore | None = getattr(data, "store", None)
        if settings is None and self.verify:
            raise ConfigError("task.verify checks stores. Set store=lmdb.")
        parts = [data.part(entry) for entry in data.splits.all_entries()]
        stores = {part.name: self._store(data, part, settings) for part in parts if settings}
        # Without a training split there may be no tokenizer or statistics, and stores need neither.
        if settings is None or (settings.shard is None and data.splits.entries("train")):
            data.prepare(ROLES)
            announce(job, data, ROLES, 1)
        else:
            log.info("%s", aligned({f"store of {name}": store["folder"] for name, store in stores.items()}))
        return {"stores": stores}

    def _store(self, data: DataModule, part: Part, settings: LmdbStore) -> dict[str, Any]:
        blueprint, home = data.blueprint(part), settings.folder(data.cache)
        store: Store = build_store(blueprint, settings, home) if blueprint else part.store  # type: ignore[attr-defined]
        damaged: list[str] = []
        if self.verify and (damage := find_damage(store)):
            damaged = [part.id(row) for row in damage.rows] + ["the manifest"] * damage.manifest
            more = f" and {len(damaged) - _NAMED_AT_MOST:,} more" if len(damaged) > _NAMED_AT_MOST else ""
            found = f"Damaged in {store.folder}: {', '.join(damaged[:_NAMED_AT_MOST])}{more}."
            if blueprint is None:
                raise DataError(f"{found} The audio is not here to rebuild from: copy the store again.")
            log.warning("%s Rebuilding that.", found)
            discard_damage(store, damage, blueprint.manifest)
            build_store(blueprint, settings, home)
        elif self.verify:
            log.info("Every record of %s is intact.", store.folder)
        return {"folder": str(store.folder), "finished": store.finished, "bytes": store.size_bytes, "damaged": damaged}
