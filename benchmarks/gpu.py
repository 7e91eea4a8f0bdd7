"""Checks a GPU with no download: the accelerator tests, mixed precision, the budget search and the wait for data.

    python benchmarks/gpu.py [--device cpu] [--small]

It trains on the embedded demo, and ends with a status other than 0 if any check fails.
"""

import argparse
import csv
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch

from asrdata.config.compose import compose
from asrdata.runtime.job import Job, run_job
from measure import show

ROOT = Path(__file__).parent.parent
TESTS = ["tests/test_features.py", "tests/test_machine.py", "tests/test_transformers_trainer.py"]
MOST_WER = 0.15  # of the demo, which scores a few percent
TINY = ["recipe.width=8", "recipe.layers=1", "corpus.train=[dev]", "corpus.dev=[]", "trainer.max_epochs=1"]
TINY += ["filter.max_seconds=3", "trainer.limit_test_batches=1", "batching.max_batch_seconds=15"]


def train(*overrides: str) -> tuple[dict, list[dict]]:
    """Return the job's result, and what it logged."""
    with tempfile.TemporaryDirectory() as name:
        run_job(Job(compose("trainer.devices=1", *overrides), folder := Path(name)))
        with (folder / "metrics.csv").open() as file:
            return json.loads((folder / "result.json").read_text()), list(csv.DictReader(file))


def accelerator_tests(device: str) -> tuple[bool, str]:
    command = [sys.executable, "-m", "pytest", "-q", "-k", device, *TESTS]
    offline = os.environ | {
        "HF_HUB_OFFLINE": "1",
        "CUDA_VISIBLE_DEVICES": os.getenv("CUDA_VISIBLE_DEVICES", "0").split(",")[0],
    }
    done = subprocess.run(command, cwd=ROOT, env=offline, capture_output=True, text=True, timeout=400)
    print(done.stdout, done.stderr)
    summary = done.stdout.strip().rpartition("\n")[2]
    return done.returncode == 0 and "skipped" not in summary, summary


def precision(overrides: list[str], most_wer: float) -> tuple[bool, str]:
    wer = train(*overrides)[0]["splits"]["test"]["wer"]
    return wer <= most_wer, f"test WER {wer:.1%}"


def budget_search(overrides: list[str], device: str) -> tuple[bool, str]:
    """The demo is repeated, and the model widened, so that memory is what ends the search on a GPU."""
    large = ["corpus.weights=[200]", "recipe.width=1024", "recipe.layers=24"]
    short = ["trainer.max_steps=3", "corpus.dev=[]", "corpus.test=[]"]
    result, _ = train(*large * (device == "cuda"), *overrides, *short, "batching.max_batch_seconds=auto")
    return result["final_step"] > 0, f"{result['max_batch_seconds']} s, then trained to step {result['final_step']}"


def waiting(overrides: list[str]) -> tuple[bool, str]:
    """The first epoch starts the workers, so the last one counts."""
    _, logged = train(*overrides, "augment=full", "trainer.max_epochs=2", "corpus.dev=[]", "corpus.test=[]")
    share = [float(row["data_wait"]) for row in logged if row["data_wait"]][-1]
    return True, f"{share:.0%} of the time"


def main(device: str, is_small: bool) -> bool:
    if device == "cuda" and not torch.cuda.is_available():
        raise SystemExit("torch finds no CUDA device. --device cpu runs the same checks on the CPU.")
    common = [f"trainer.accelerator={device}", *TINY * is_small]
    checks: dict[str, Callable[[], tuple[bool, str]]] = {}
    if not is_small:
        checks["accelerator tests"] = partial(accelerator_tests, device)
    halves = ["bf16-mixed"] if device == "cpu" else ["16-mixed", *["bf16-mixed"] * torch.cuda.is_bf16_supported()]
    for name in ("32-true", *halves):
        checks[name] = partial(precision, [*common, f"trainer.precision={name}"], torch.inf if is_small else MOST_WER)
    checks["budget search"] = partial(budget_search, common, device)
    for place in ("cpu", "accelerator"):
        checks[f"waiting for data, features.compute_on={place}"] = partial(
            waiting, [*common, f"features.compute_on={place}"]
        )
    rows = []
    for name, check in checks.items():
        start = time.perf_counter()
        try:
            passed, figure = check()
        except Exception as error:  # the other checks still have something to tell
            passed, figure = False, f"{type(error).__name__}: {error}"
        rows.append([name, "ok" if passed else "FAILED", figure, round(time.perf_counter() - start)])
    title = torch.cuda.get_device_name() if device == "cuda" else "The CPU"
    show(f"\n{title}, torch {torch.__version__}", rows, ["check", "", "", "seconds"])
    return all(row[1] == "ok" for row in rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--small", action="store_true", help="a tiny model and no tests, to try this script itself")
    options = parser.parse_args()
    sys.exit(not main(options.device, options.small))
