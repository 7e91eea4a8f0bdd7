"""WER against SNR on AN4, for a small model trained with noise and one trained without."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from measure import DATA, show

NOISE = DATA / "acoustics/noise"
HEARD = f"augment.noise=[{NOISE}/noise1.wav,{NOISE}/noise2.wav,{NOISE}/noise3.wav]"
UNHEARD = f"augment.noise=[{NOISE}/noise4.wav,{NOISE}/noise5.wav]"
SMALL = ["recipe.width=96", "recipe.layers=3", "recipe.learning_rate=1e-2", "trainer.max_epochs=50"]
MODELS = {"without noise": [], "with noise": [HEARD, "augment.snr_db=[0,20]", "augment.noise_probability=0.7"]}
SNRS = (20, 15, 10, 5, 0)


def asrdata(*overrides: str) -> None:
    command = [sys.executable, "-m", "asrdata", *overrides, f"corpus.root={DATA / 'an4'}", "trainer.accelerator=cpu"]
    done = subprocess.run(command, env=os.environ | {"OMP_NUM_THREADS": "1"}, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stdout + done.stderr)


def wer_of(folder: Path) -> str:
    test = json.loads((folder / "result.json").read_text())["splits"]["test"]
    low, high = test["wer_interval"]
    return f"{100 * test['wer']:.1f} ({100 * low:.0f} to {100 * high:.0f})"


def curve(folder: Path, overrides: list[str]) -> list[str]:
    asrdata("experiment=an4", *SMALL, *overrides, f"hydra.run.dir={folder}")
    scoring = ["task=eval", f"ckpt_path={folder}/checkpoints/best.ckpt", UNHEARD, "augment.on_eval=true"]
    asrdata("--multirun", *scoring, f"augment.snr_db={','.join(map(str, SNRS))}", f"hydra.sweep.dir={folder}/curve")
    return [wer_of(folder), *(wer_of(folder / f"curve/{job}") for job in range(len(SNRS)))]


def main(folder: Path) -> None:
    rows = [[name, *curve(folder / name.replace(" ", "_"), overrides)] for name, overrides in MODELS.items()]
    show("Test WER in %, with its 95% interval", rows, ["Trained", "clean", *(f"{snr} dB" for snr in SNRS)])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1] if len(sys.argv) > 1 else scratch))
