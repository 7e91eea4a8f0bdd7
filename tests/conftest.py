import gc
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from helpers import ROOT, write_manifest

os.environ.setdefault("OMP_NUM_THREADS", "1")
gc.set_threshold(50_000)
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def environment(tmp_path_factory):
    os.environ["ASRDATA_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def shared():
    folder = Path(os.environ.get("ASRDATA_TEST_DATA", ROOT.parent / "shared/data")).resolve()
    if not folder.is_dir():
        report = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        report(f"The test data is not in {folder}. Set ASRDATA_TEST_DATA.")
    return folder


@pytest.fixture(scope="session")
def small(tmp_path_factory):
    """Overrides for 23 training, 7 dev and 2 test utterances of synthetic speech. Do not change its files."""
    folder = tmp_path_factory.mktemp("small")
    for seed, (name, count) in enumerate({"train": 23, "dev": 7, "test": 2}.items()):
        write_manifest(folder, name, count, seed=seed)
    splits = [f"corpus.{name}=[{name}.jsonl]" for name in ("train", "dev", "test")]
    return ["corpus=manifest", f"corpus.root={folder}", *splits, "batching.max_batch_seconds=5", "features.num_bins=20"]
