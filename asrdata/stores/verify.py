"""Finding damage in a store, and setting only the damaged part up to be built again."""

import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from asrdata.fingerprints import folder_digest
from asrdata.formats.databases import close_databases
from asrdata.stores.build import writing
from asrdata.stores.store import Store, done_file


@dataclass(frozen=True)
class Damage:
    rows: list[int]
    manifest: bool

    def __bool__(self) -> bool:
        return bool(self.rows or self.manifest)


def find_damage(store: Store) -> Damage:
    rows: list[int] = []
    for number, shard in enumerate(store.shards):
        if done_file(shard).exists():
            expected = store.rows_of(number)
            intact = set(map(int, _salvage(shard, expected).split()))
            rows += [row for row in expected if row not in intact]
    digest = store.header.get("manifest_digest")
    return Damage(sorted(rows), digest is not None and digest != folder_digest(store.folder / "manifest"))


def discard_damage(store: Store, damage: Damage, manifest: Path | None) -> None:
    """Replace each damaged shard by an unfinished copy of its intact records, for the next build to fill."""
    close_databases()
    with writing(store.folder):
        if damage.manifest and manifest:
            shutil.rmtree(store.folder / "manifest", ignore_errors=True)
            shutil.copytree(manifest, store.folder / "manifest")
        for number in {row % len(store.shards) for row in damage.rows}:
            shard = store.shards[number]
            copy = shard.with_suffix(".salvaged")
            with FileLock(shard.with_suffix(".lock")):
                shutil.rmtree(copy, ignore_errors=True)
                copy.mkdir()
                _salvage(shard, store.rows_of(number), str(copy))
                done_file(shard).unlink(missing_ok=True)
                shutil.rmtree(shard, ignore_errors=True)
                copy.rename(shard)


def _salvage(shard: Path, rows: range, *copy: str) -> str:
    arguments = [str(shard), str(rows.start), str(rows.stop), str(rows.step), *copy]
    command = [sys.executable, "-m", "asrdata.stores.salvage", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout
