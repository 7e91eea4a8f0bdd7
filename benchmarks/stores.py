"""The whole loader from a store beside lhotse's stored features, and at ten times the corpus."""

import json
import sys
import tempfile
import warnings
from pathlib import Path

import lhotse
from lhotse.dataset import PrecomputedFeatures

import asrdata
from measure import cpu_seconds, drain, run_watched, show, show_speeds, use_one_thread
from peers import BUDGET_SECONDS, lhotse_epoch, our_data, to_cuts

STORED = ("store=lmdb", "features.normalize=none")


def megabytes(folder: Path) -> float:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 1e6


def compare(folder: Path) -> None:
    data = our_data(*STORED, {"store.dir": folder / "asrdata"})
    loader, manifest = data.train_dataloader(), data.pipeline.rows("train").splits[0].manifest
    loaders = {"asrdata": lambda: drain(loader)}
    for name, writer in {
        "lhotse NumPy files": lhotse.NumpyFilesWriter,
        "lhotse lilcom": lhotse.LilcomChunkyWriter,
    }.items():
        (folder / name).mkdir()
        cuts = to_cuts(manifest).compute_and_store_features(
            lhotse.Fbank(), folder / name / "features", storage_type=writer, progress_bar=False
        )
        loaders[name] = lhotse_epoch(cuts.to_eager(), PrecomputedFeatures())
    show_speeds("Whole loader", manifest.durations.sum(), "x real time", cpu_seconds(loaders, rounds=10))
    show("Size", [[name, megabytes(folder / name)] for name in loaders], ["", "MB"])


def scale(folder: Path) -> None:
    manifest, rows = our_data().pipeline.rows("train").splits[0].manifest, []
    for copies in (1, 10):
        with (listing := folder / f"times{copies}.jsonl").open("w") as file:
            for number in range(copies * len(manifest)):
                row = number % len(manifest)
                print(
                    json.dumps(
                        {"id": number, "audio_filepath": manifest.paths.text(row), "text": manifest.texts.text(row)}
                    ),
                    file=file,
                )
        run_watched(__file__, listing)  # builds the store
        output, _, peak = run_watched(__file__, listing)
        rows.append([copies * len(manifest), float(output.split()[-1]), peak])
    show("Ten times the corpus", rows, ["utterances", "microseconds each", "peak private MB"])


def read_store(listing: Path) -> None:
    overrides = {
        "corpus.train": [listing],
        "store.dir": listing.with_suffix(""),
        "batching.max_batch_seconds": BUDGET_SECONDS,
    }
    loader = asrdata.load("corpus=manifest", *STORED, overrides).train_dataloader()
    print(1e6 * cpu_seconds({"": lambda: drain(loader)})[""] / len(loader.source.rows))


if __name__ == "__main__":
    use_one_thread()
    warnings.simplefilter("ignore")
    if sys.argv[1:]:
        read_store(Path(sys.argv[1]))
    else:
        with tempfile.TemporaryDirectory() as scratch:
            compare(Path(scratch))
            scale(Path(scratch))
