"""Stops a two-rank job at random moments, gives the same command again, and compares it with one never stopped.

    python benchmarks/restarts.py [--stops 50] [--seed 0]

It ends with a failing status after a hang, a traceback, or any difference in batches, weights or scores.
"""

import argparse
import json
import os
import random
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import torch
from pytorch_lightning import Callback

PATIENCE_SECONDS = 180
JOB = [
    *("trainer=ddp", "trainer.accelerator=cpu", "recipe.width=16", "recipe.layers=1", "recipe.dropout=0.2"),
    *("features.num_bins=20", "augment=full", "corpus.train=[dev]", "corpus.dev=[test]", "corpus.test=[]"),
    *("batching.max_batch_seconds=10", "loader.num_workers=1", "checkpoint.every_n_steps=3", "trainer.max_epochs=6"),
    *("trainer.accumulate_grad_batches=2", "trainer.val_check_interval=0.5"),
]


class Diary(Callback):
    """Notes each batch that is trained on, with its loss."""

    def on_train_batch_end(self, trainer, module, outputs, batch, index):
        entry = [trainer.global_rank, trainer.current_epoch, index, batch.ids, float(outputs["loss"])]
        with Path(trainer.default_root_dir, "diary.jsonl").open("a") as file:
            file.write(json.dumps(entry) + "\n")


class Attempt:
    """`is_external` starts the two ranks as a launcher does. Otherwise the command line starts them."""

    def __init__(self, python: str, folder: Path, overrides: list[str], is_external: bool) -> None:
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            place = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(probe.getsockname()[1]), "WORLD_SIZE": "2"}
        ranks = [place | {"RANK": rank, "LOCAL_RANK": rank} for rank in "01"] if is_external else [{}]
        paths = os.pathsep.join(filter(None, [str(Path(__file__).resolve().parent), os.environ.get("PYTHONPATH")]))
        command = [python, "-m", "asrdata", *overrides, f"resume.dir={folder}"]
        command.append("trainer.callbacks=[{_target_:restarts.Diary}]")
        self.log, self.diary = folder.with_suffix(".log"), folder / "diary.jsonl"
        self._lines_before, self._began = self._lines(), time.monotonic()
        with self.log.open("a") as log:
            options = {"cwd": folder.parent, "stdout": log, "stderr": log, "start_new_session": True}
            environment = os.environ | {"PYTHONPATH": paths, "OMP_NUM_THREADS": "1"}
            self.processes = [subprocess.Popen(command, env=environment | rank, **options) for rank in ranks]

    def wait_for(self, batches: float) -> float:
        """Wait until the ranks have trained on so many more batches or have ended, and return the seconds so far."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while self.is_running() and self._lines() - self._lines_before < batches:
            if time.monotonic() > deadline:
                self.send(signal.SIGKILL)
                raise SystemExit(f"The job hangs.\n{self.log.read_text()[-3000:]}")
            time.sleep(0.005)
        return time.monotonic() - self._began

    def finish(self) -> list[int]:
        self.wait_for(float("inf"))
        return [process.returncode for process in self.processes]

    def is_running(self) -> bool:
        return None in [process.poll() for process in self.processes]

    def send(self, number: int, only: int | None = None) -> None:
        """Signal every process of the job, its workers too, or only one that was started here."""
        with suppress(ProcessLookupError):
            if only is not None:
                self.processes[only % len(self.processes)].send_signal(number)
            for process in self.processes if only is None else ():
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, number)

    def _lines(self) -> int:
        return self.diary.read_bytes().count(b"\n") if self.diary.exists() else 0


def outcome(folder: Path) -> dict:
    """A batch that was trained on again after a kill must have had the same rows and loss, so it counts once."""
    checkpoints = {name: torch.load(folder / f"checkpoints/{name}.ckpt")["state_dict"] for name in ("best", "last")}
    return {
        "batches": set((folder / "diary.jsonl").read_text().splitlines()),
        "result": (folder / "result.json").read_text(),
        "hypotheses": (folder / "hypotheses.jsonl").read_text(),
        "weights": [tensor.tolist() for weights in checkpoints.values() for tensor in weights.values()],
    }


def stop_and_restart(scratch: Path, stops: int, seed: int, overrides: list[str] = JOB, python: str = sys.executable):
    """Return how many stops of each kind were made, and in how many jobs."""
    rng, made, jobs = random.Random(seed), Counter(), 0
    whole = Attempt(python, scratch / "whole", overrides, is_external=False)
    start_seconds = whole.wait_for(1)
    assert whole.finish() == [0], whole.log.read_text()
    expected = outcome(scratch / "whole")
    while made.total() < stops:
        folder, jobs, has_ended = scratch / f"job{jobs}", jobs + 1, False
        while not has_ended:
            attempt = Attempt(python, folder, overrides, is_external := rng.random() < 0.5)
            number, only = rng.choice([signal.SIGTERM, signal.SIGKILL]), rng.choice([None, None, 0, 1])
            if made.total() < stops:
                if rng.random() < 0.15:  # while it starts, when only a launcher can end a rank that waits for another
                    time.sleep(rng.uniform(0, start_seconds))
                    only = None if is_external else only
                else:
                    attempt.wait_for(rng.randint(1, len(expected["batches"]) // 3))
                    time.sleep(rng.uniform(0, 0.1))
                if attempt.is_running():
                    attempt.send(number, only)
                    made[number.name, "a launcher" if is_external else "asrdata"] += 1
                    has_ended = not any(attempt.finish())
                    continue
            assert not any(attempt.finish()), attempt.log.read_text()[-3000:]
            has_ended = True
        if "Traceback" in (text := attempt.log.read_text()):
            raise SystemExit(text[text.index("Traceback") - 500 :][:6000])
        if differing := [name for name, value in outcome(folder).items() if value != expected[name]]:
            raise SystemExit(f"{folder} differs from the job that was never stopped in: {', '.join(differing)}.")
    return made, jobs


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stops", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, help="an empty folder for the jobs, which otherwise are deleted")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        counts, total = stop_and_restart((arguments.keep or Path(temporary)).resolve(), arguments.stops, arguments.seed)
    for (name, starter), count in sorted(counts.items()):
        print(f"{count} x {name}, with ranks started by {starter}")
    print(f"No hang. All {total} jobs ended with the batches, losses, weights and scores of one never stopped.")
