"""Whisper: how full packed windows are, what packing gains on AN4, and agreement with transformers.

    python benchmarks/whisper.py [fill] [agreement] [tuning] [defaults]

`tuning` takes about 15 CPU minutes. `defaults`, which runs only if it is named, takes about as long.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import soundfile

import asrdata
from measure import DATA, job, show, use_one_thread

AN4 = ["experiment=whisper", "corpus=an4", f"corpus.root={DATA}/an4", "tokenizer.case=lower"]
SHARES = [(0.15, 0.3), (0.0, 0.0), (0.0, 0.3), (0.3, 0.6)]  # of unpacked rows, and of rows with timestamps


def fill() -> None:
    lengths = DATA / "librispeech-lengths"
    texts = dict(line.split(" ", 1) for line in (lengths / "text/train-clean-100.txt").read_text().splitlines())
    seconds = {name: int(count) / 16000 for name, count in np.loadtxt(lengths / "train-clean-100.tsv", str)}
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        listed = ({"audio": f"{name}.flac", "duration": seconds[name], "text": texts[name]} for name in seconds)
        (manifest := Path(scratch, "train.jsonl")).write_text("".join(json.dumps(row) + "\n" for row in listed))
        plan = ["task=plan", "task.examples=0", "experiment=whisper", "corpus=manifest", f"corpus.train=[{manifest}]"]
        for setting in ("batching.pack=false", "batching.unpacked_fraction=0", "batching.pack=true"):
            with job(*plan, "tokenizer.case=lower", setting) as (_, folder, _):
                steps = [json.loads(line) for line in (folder / "plan.jsonl").read_text().splitlines()]
            first, second = (
                [row for step in steps if step["epoch"] == epoch for row in step.get("members") or zip(step["ids"])]
                for epoch in (0, 1)
            )
            before, after = ({(a, b) for row in some for a in row for b in row if a < b} for some in (first, second))
            again = f"{len(before & after) / len(after):.2%}" if after else ""
            rows.append([setting, len(first), f"{sum(seconds.values()) / 30 / len(first):.1%}", again])
    show("Windows on train-clean-100's lengths and text", rows, ["", "windows", "full", "partners met again"])


def agreement() -> None:
    import jiwer
    import transformers

    corpus = ["corpus=librispeech", f"corpus.root={DATA}/LibriSpeech", "corpus.dev=[]", "corpus.test=[test-other]"]
    with job("task=eval", "experiment=whisper", "scoring.normalizer=whisper_english", *corpus) as (result, _, _):
        ours = result["splits"]["test-other"]
    processor = transformers.AutoProcessor.from_pretrained("openai/whisper-tiny")
    model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained("openai/whisper-tiny")
    references, hypotheses = [], []
    for listing in DATA.glob("LibriSpeech/test-other/*/*/*.trans.txt"):
        for name, text in (line.split(" ", 1) for line in listing.read_text().splitlines()):
            wave, rate = soundfile.read(listing.with_name(f"{name}.flac"))
            features = processor(wave, sampling_rate=rate, return_tensors="pt").input_features
            said = processor.decode(model.generate(features, language="en")[0], skip_special_tokens=True)
            references.append(processor.tokenizer.normalize(text))
            hypotheses.append(processor.tokenizer.normalize(said))
    theirs = jiwer.process_words(references, hypotheses)
    wrong = theirs.substitutions + theirs.deletions
    rows = [
        ["task=eval", ours["word_errors"], ours["words"]],
        ["generate and jiwer", wrong + theirs.insertions, wrong + theirs.hits],
    ]
    show("whisper-tiny on the test-other sample", rows, ["", "word errors", "words"])


def long_recording(model: Path, split: str) -> list[object]:
    """Transcribe a whole split of AN4 as one recording, with `transformers.pipeline`."""
    import jiwer
    import transformers

    data = asrdata.load(*AN4[1:], "features=waveform", "features.normalize=none", "batching.eval_batch_size=1")
    batches = sorted(data.val_dataloader() if split == "dev" else data.test_dataloader(), key=lambda batch: batch.ids)
    wave = np.concatenate([batch.features[0, :, 0] for batch in batches])
    said = transformers.pipeline("automatic-speech-recognition", str(model))(wave, return_timestamps=True)
    times = [time for chunk in said["chunks"] for time in chunk["timestamp"]]
    words = jiwer.RemovePunctuation()(said["text"].lower())
    wer = jiwer.wer(" ".join(batch.texts[0] for batch in batches), words)
    in_order = None not in times and times == sorted(times)
    return [
        f"{wer:.1%}",
        f"{len(said['chunks'])} of {len(batches)}",
        in_order,
        f"{times[-1]} of {len(wave) / 16000:.0f}",
    ]


LONG = ["WER as one recording", "segments", "times in order", "ends at second"]


def tuning() -> None:
    """Each step is one window, so the same steps take about the same time."""
    steps = len(asrdata.load(*AN4).train_dataloader())
    unpacked = ["batching.pack=false", f"trainer.limit_train_batches={steps}"]
    for name, overrides in (("packed", []), ("one utterance a window", unpacked)):
        with job(*AN4, "trainer.max_epochs=2", *overrides) as (result, folder, seconds):
            rates = [f"{result['splits'][split]['wer']:.1%}" for split in ("dev", "test")]
            row = [name, 2 * steps, round(seconds), *rates, *long_recording(folder / "model", "test")]
        show("whisper-tiny tuned on AN4", [row], ["", "steps", "CPU s", "dev WER", "test WER", *LONG])


def defaults() -> None:
    """The test split has no say."""
    short = ["corpus.test=[]", "trainer.max_epochs=1"]
    for unpacked, timed in SHARES:
        shares = [f"batching.unpacked_fraction={unpacked}", f"tokenizer.timestamps={timed}"]
        with job(*AN4, *short, *shares) as (result, folder, seconds):
            rate = f"{result['splits']['dev']['wer']:.1%}"
            row = [unpacked, timed, round(seconds), rate, *long_recording(folder / "model", "dev")]
        show("One epoch of AN4, scored on the dev speakers", [row], ["unpacked", "timestamps", "CPU s", "WER", *LONG])


if __name__ == "__main__":
    use_one_thread()
    sections = {section.__name__: section for section in (fill, agreement, tuning, defaults)}
    for name in sys.argv[1:] or ["fill", "agreement", "tuning"]:
        sections[name]()
