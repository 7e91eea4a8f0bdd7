"""The CPU time of `task=plan` with a warm cache, beside that of importing Lightning."""

import os
import subprocess
import sys
import tempfile

from measure import show

ROUNDS = 5


def cpu_seconds(folder: str, *arguments: str) -> float:
    before = sum(os.times()[2:4])
    subprocess.run([sys.executable, *arguments], cwd=folder, check=True, capture_output=True, timeout=600)
    return sum(os.times()[2:4]) - before


def main(folder: str) -> None:
    commands = {
        "import pytorch_lightning": ["-c", "import pytorch_lightning"],
        "task=plan task.examples=0": ["-m", "asrdata", "task=plan", "task.examples=0"],
    }
    rounds = [[cpu_seconds(folder, *command) for command in commands.values()] for _ in range(ROUNDS + 1)]
    least = [min(times) for times in zip(*rounds[1:], strict=True)]
    rows = [[name, taken, taken / least[0]] for name, taken in zip(commands, least, strict=True)]
    show("Start-up, on the demo", rows, ["", "CPU s", "ratio"])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(scratch)
