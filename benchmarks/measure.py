"""What the benchmarks share. Each reports ratios to a peer that is measured in the same run."""

import json
import os
import platform
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from tabulate import tabulate

DATA = Path(os.environ.get("ASRDATA_TEST_DATA", Path(__file__).parent / "../../shared/data")).resolve()


def use_one_thread() -> None:
    import torch

    torch.set_num_threads(1)
    cpu = [line.partition(": ")[2] for line in Path("/proc/cpuinfo").read_text().splitlines() if "model name" in line]
    print(f"{cpu[0] if cpu else platform.machine()}, {os.cpu_count()} cores, torch {torch.__version__}\n")


def cpu_seconds(contenders: Mapping[str, Callable[[], object]], rounds: int = 5) -> dict[str, float]:
    """Return each contender's least CPU time. They take turns, after a round that warms every cache."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds + 1):
        for name, work in contenders.items():
            start = time.process_time()
            work()
            times[name].append(time.process_time() - start)
    return {name: min(taken[1:]) for name, taken in times.items()}


@contextmanager
def job(*overrides: str) -> Iterator[tuple[dict, Path, float]]:
    """Run a task, and give its result, its folder and the CPU seconds that it took."""
    from asrdata.config.compose import compose
    from asrdata.runtime.job import Job, run_job

    with tempfile.TemporaryDirectory() as name:
        folder, start = Path(name), time.process_time()
        run_job(Job(compose(*overrides), folder))
        yield json.loads((folder / "result.json").read_text()), folder, time.process_time() - start


def drain(batches: object) -> None:
    for _ in batches:
        pass


def show(title: str, rows: list[list], header: list[str]) -> None:
    print(f"{title}\n{tabulate(rows, header, 'github', floatfmt=',.2f', intfmt=',')}\n", flush=True)


def show_speeds(title: str, amount: float, unit: str, times: dict[str, float]) -> None:
    """The first contender is asrdata's."""
    ours = next(iter(times.values()))
    show(
        title,
        [[name, round(amount / taken), taken / ours] for name, taken in times.items()],
        ["", unit, "asrdata's lead"],
    )


def private_megabytes(process: psutil.Process) -> float:
    """Anonymous memory, with a page that forked processes share divided among them. Mapped files do not count."""
    lines = Path(f"/proc/{process.pid}/smaps_rollup").read_text().splitlines()
    return {line.split(":")[0]: int(line.split()[1]) for line in lines[1:]}["Pss_Anon"] / 1024


def run_watched(*arguments: object) -> tuple[str, float, float]:
    """Run Python, and return its output, its wall time, and the peak private memory of it and its children."""
    start, peak = time.perf_counter(), 0.0
    child = psutil.Popen(
        [sys.executable, *map(str, arguments)], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    output: list[str] = []
    reader = threading.Thread(target=lambda: output.append(child.stdout.read()))
    reader.start()
    while reader.is_alive():
        with suppress(psutil.Error, OSError, KeyError):
            family = [child, *child.children(recursive=True)]
            peak = max(peak, sum(map(private_megabytes, family)))
        reader.join(0.1)
    if child.wait(timeout=60):
        raise SystemExit(output[0])
    return output[0], time.perf_counter() - start, peak
