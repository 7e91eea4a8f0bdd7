"""`task=stores`."""

import logging
from dataclasses import dataclass
from typing import Any

from tabulate import tabulate

from asrdata.cache import Cache
from asrdata.runtime.job import Job
from asrdata.stores import LmdbStore
from asrdata.stores.store import list_stores, remove_store

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class ManageStores:
    """Lists the stores in `store.dir`, or else in the cache, after removing the one named by `remove`."""

    remove: str | None = None

    def run(self, job: Job) -> dict[str, Any]:
        values = job.settings.values
        home = LmdbStore(dir=values["store"]["dir"]).folder(Cache(values["cache_dir"]))
        if self.remove:
            remove_store(home, self.remove)
            log.info("Removed %s.", home / self.remove)
        stores = {
            store.folder.name: {
                "rows": store.rows,
                "bytes": store.size_bytes,
                "finished": store.finished,
                "corpus": store.header.get("corpus", {}).get("kind", ""),
                "settings": store.header["settings"],
            }
            for store in list_stores(home)
        }
        rows = [
            [name, s["corpus"], s["rows"], s["bytes"] / 1e6, "yes" if s["finished"] else "no", _words(s["settings"])]
            for name, s in stores.items()
        ]
        table = tabulate(
            rows, ["name", "corpus", "rows", "MB", "finished", "settings other than defaults"], floatfmt=",.1f"
        )
        log.info("Stores in %s:\n%s", home, table if rows else "none")
        return {"stores": stores}


def _words(settings: dict[str, Any]) -> str:
    flat = settings["features"] | {key: value for key, value in settings.items() if key != "features"}
    return " ".join(value if key == "kind" else f"{key}={value}" for key, value in flat.items())
