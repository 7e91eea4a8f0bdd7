import ast
import functools
import gc
import os
import re
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from helpers import ROOT, write_manifest
from interpreters import share_forking_pythons

os.environ.setdefault("OMP_NUM_THREADS", "1")
gc.set_threshold(50_000)
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# A test gets a mark if its code matches, or that of a function, fixture or constant of its file that it uses.
MARKS = {
    "process": ("starts other processes", r"(?<![.\w])(run|cli)\(|subprocess|multiprocessing|num_workers=[1-9{]"),
    "slow": (
        "composes a config, trains, loads transformers or generates examples",
        r"\b(asrdata\.load|load_files|compose|job|fit|Trainer|given)\(|transformers",
    ),
}


def pytest_configure(config):
    for name, (meaning, _) in MARKS.items():
        config.addinivalue_line("markers", f"{name}: {meaning}, so `make quick` leaves it out")
    config.addinivalue_line("markers", "quick: `make quick` runs it, whatever its code matches")
    if config.getoption("numprocesses", None) and "not process" not in config.option.markexpr:
        share_forking_pythons()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        for name, (_, pattern) in MARKS.items():
            if re.search(pattern, code_of(item.path, item.originalname)) and not item.get_closest_marker("quick"):
                item.add_marker(name)


@functools.cache
def definitions(path):
    """Map each top-level name of a file to its code."""
    text = path.read_text()
    lines, found = text.split("\n"), {}
    for node in ast.parse(text).body:
        first = min(part.lineno for part in [node, *getattr(node, "decorator_list", [])])
        for name in [node.name] if hasattr(node, "name") else map(ast.unparse, getattr(node, "targets", [])):
            found[name] = "\n".join(lines[first - 1 : node.end_lineno])
    return found


@functools.cache
def code_of(path, test):
    known, used = definitions(path), [test]
    for name in used:
        used += (known.keys() & re.findall(r"\w+", known.get(name, ""))) - set(used)
    return "\n".join(known.get(name, "") for name in used)


@pytest.fixture(scope="session", autouse=True)
def environment(tmp_path_factory):
    os.environ["ASRDATA_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def usual_allocator(monkeypatch):
    """A budget search on the CPU would slow down malloc for every later test of this process."""
    monkeypatch.setattr("asrdata.datamodules.budget.return_freed_memory", lambda: None)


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
