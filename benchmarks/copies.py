"""Planted copies among AN4 and LibriSpeech: how many `task=check` finds, its false pairs, its speed and its growth."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import soundfile

from asrdata.audio import Clip, probe
from asrdata.audio.copies import find_copies
from asrdata.audio.decode import decode
from asrdata.audio.fingerprint import BITS, FRAMES_PER_SECOND, IS_ANCHOR, Fingerprinter
from asrdata.core.tables import Ragged
from measure import DATA, cpu_seconds, show

RATE = 16000
# Each copy is also trimmed at random. These are ffmpeg's options, and the file's suffix.
CHANGES = {
    "trimmed only": ("", "wav"),
    "26 dB quieter": ("-af volume=-26dB", "wav"),
    "44.1 kHz stereo": ("-ar 44100 -ac 2", "flac"),
    "MP3, 32 kbit/s": ("-b:a 32k", "mp3"),
    "AAC, 32 kbit/s": ("-b:a 32k", "m4a"),
    "Opus, 16 kbit/s": ("-b:a 16k", "opus"),
    "telephone, mu-law": ("-af highpass=300,lowpass=3400 -ar 8000 -c:a pcm_mulaw", "wav"),
    "inside a recording, MP3": ("-b:a 48k", "mp3"),
}
EACH = 40


def originals() -> list[Path]:
    return sorted([*DATA.glob("an4/wav/**/*.*"), *DATA.glob("LibriSpeech/**/*.flac")])


def plant(folder: Path, files: list[Path], seed: int) -> dict[Path, tuple[Path, str]]:
    """Return each copy's original, and what was done to it. Half of the copies are cut to 2 s."""
    rng, planted = np.random.default_rng(seed), {}
    long_enough = [file for file in files if np.divide(*probe(Clip(str(file)))) >= 2]
    around = decode(Clip(str(DATA / "recordings/words/cold_corpus.flac")))[0]
    for name, (options, suffix) in CHANGES.items():
        inputs, outputs = [], []
        for number in range(EACH):
            samples = decode(Clip(str(source := long_enough.pop(rng.integers(len(long_enough))))))[0]
            length = rng.integers(2 * RATE, len(samples) + 1) if number % 2 else 2 * RATE
            samples = samples[(start := rng.integers(len(samples) - length + 1)) : start + length]
            if name.startswith("inside"):
                whole = decode(Clip(str(source)))[0]
                others = (rng.permutation(around[: 80 * 4000].reshape(80, -1))[:20].ravel() for _ in range(2))
                samples = np.concatenate([next(others)[rng.integers(160) :], whole, next(others)])
            soundfile.write(raw := folder / f"raw{number}.wav", samples, RATE)
            planted[copy := folder / f"copy{len(planted)}.{suffix}"] = source, name
            inputs, outputs = [*inputs, "-i", raw], [*outputs, "-map", str(number), *options.split(), copy]
        subprocess.run(["ffmpeg", "-v", "error", "-y", *inputs, *outputs], check=True, timeout=600)
    return planted


def fingerprint_of(file: Path) -> np.ndarray:
    samples, rate = decode(Clip(str(file)))
    (fingerprinter := Fingerprinter(rate)).add(samples)
    return fingerprinter.finish()


def ragged(rows: list[np.ndarray]) -> Ragged:
    return Ragged(np.concatenate(rows), np.cumsum([0, *map(len, rows)]))


def check(folder: Path, train: list[Path], test: list[Path]) -> tuple[list[dict], float]:
    """Return the problems, and the CPU time of the whole command."""
    for name, files in {"train": train, "test": test}.items():
        rows = (json.dumps({"id": file.stem, "audio": str(file), "text": "some words"}) + "\n" for file in files)
        (folder / f"{name}.jsonl").write_text("".join(rows))
    command = [
        "-m",
        "asrdata",
        "task=check",
        "corpus=manifest",
        "corpus.train=[train.jsonl]",
        "corpus.dev=[test.jsonl]",
    ]
    before = sum(os.times()[2:4])
    subprocess.run([sys.executable, *command, "hydra.run.dir=run"], cwd=folder, capture_output=True, timeout=1200)
    return json.loads((folder / "run/result.json").read_text())["problems"], sum(os.times()[2:4]) - before


def accuracy(folder: Path, files: list[Path], seed: int) -> None:
    planted = plant(folder, files, seed)
    problems, taken = check(folder, files, list(planted))
    pairs = [problem for problem in problems if problem["kind"] in ("shared_audio", "duplicate_audio")]
    by_source = {source.stem: (copy, name) for copy, (source, name) in planted.items()}
    right = [p for p in pairs if p["id"] in by_source and str(by_source[p["id"]][0]) in p["message"]]
    found = Counter(by_source[problem["id"]][1] for problem in right)
    show("Planted copies", [[name, EACH, found[name]] for name in CHANGES], ["Change", "Planted", "Found"])
    seconds = sum(np.divide(*probe(Clip(str(file)))) for file in [*files, *planted])
    print(f"{len(right) / len(planted):.1%} found, {len(pairs) - len(right)} false pairs in {len(files):,} originals.")
    print(f"The whole command took {taken:.1f} CPU seconds: {seconds / taken:.0f} times real time.\n")


def growth(files: list[Path]) -> None:
    """A larger corpus is simulated: each repetition of the real fingerprints has its bits flipped by another mask."""
    base, rng, rows = ragged(list(map(fingerprint_of, files))), np.random.default_rng(0), []
    hours = len(base.values) / FRAMES_PER_SECOND / 3600
    each = cpu_seconds({"": lambda: [fingerprint_of(file) for file in files[::10]]}, 1)[""] * 10
    print(f"Decoding and fingerprints: {hours * 3600 / each:.0f} times real time.")
    print(f"Anchors in an hour: {np.count_nonzero(base.values & IS_ANCHOR) / hours:,.0f}.\n")
    list(find_copies(base, np.arange(len(base)), 1 << 32))  # compiles
    for times in (3, 30, 300):
        masks = rng.integers(1 << BITS, size=(times, 1), dtype=np.uint32)
        corpus = Ragged((base.values ^ masks).ravel(), np.cumsum([0, *np.tile(base.lengths(), times)]))
        start = time.process_time()
        found = find_copies(corpus, np.arange(len(corpus)), 1 << 32)
        pairs = sum((copy.row - copy.other) % len(base) != 0 for copy in found)  # two masks may be nearly the same
        searched = time.process_time() - start
        rows.append([round(hours * times), pairs, searched, searched + each * times])
    show("Growth, in CPU seconds", rows, ["Hours", "False pairs", "Search", "With the fingerprints, extrapolated"])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        accuracy(Path(scratch), originals(), int(sys.argv[1]) if len(sys.argv) > 1 else 1)
    growth(originals())
