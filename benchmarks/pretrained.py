"""Pretrained models: their features against their own processors, and Parakeet's errors before and after LoRA.

    python benchmarks/pretrained.py [features] [agreement] [tuning]

Only `features` runs unless others are named. Those download Parakeet (2.4 GB), and take about 9 and 5 CPU minutes.
"""

import sys
from functools import partial

import numpy as np
import soundfile
import torch
import transformers
from rapidfuzz.distance import Levenshtein

from asrdata.features import Fbank, FeaturePipeline, Parakeet, W2vBert, Waveform, Whisper
from asrdata.scoring import Scoring
from measure import DATA, cpu_seconds, drain, job, show, use_one_thread
from recordings import clips

MODEL = "nvidia/parakeet-ctc-0.6b"
PRESET = ["experiment=pretrained", f"recipe.pretrained={MODEL}", "loader.num_workers=0"]
FEATURES = {
    "Parakeet": ("Parakeet", Parakeet(), "none"),
    "w2v-BERT": ("SeamlessM4T", W2vBert(), "none"),
    "Speech2Text": ("Speech2Text", Fbank(), "utterance"),
    "Whisper": ("Whisper", Whisper(), "none"),
    "wav2vec2": ("Wav2Vec2", Waveform(), "utterance"),
}


def ours(pipeline: FeaturePipeline, wave: np.ndarray) -> np.ndarray:
    frames = pipeline.extract(wave)
    pipeline.finish(frames, out := np.empty_like(frames), None)
    return out


def theirs(processor: transformers.SequenceFeatureExtractor, wave: np.ndarray) -> np.ndarray:
    values = processor(wave, sampling_rate=16000, return_tensors="np")[processor.model_input_names[0]][0]
    return values.T if isinstance(processor, transformers.WhisperFeatureExtractor) else values.reshape(len(values), -1)


def features() -> None:
    waves, rows = [soundfile.read(clip.path, dtype="float32")[0] for clip in clips()], []
    seconds = sum(map(len, waves)) / 16000
    for name, (processor, extractor, normalize) in FEATURES.items():
        own = partial(ours, FeaturePipeline(extractor=extractor, normalize=normalize))
        peer = partial(theirs, getattr(transformers, f"{processor}FeatureExtractor")())
        largest = max(np.abs((values := own(wave)) - peer(wave)[: len(values)]).max() for wave in waves)
        times = cpu_seconds({run: partial(lambda run: drain(map(run, waves)), run) for run in (own, peer)}, rounds=2)
        speeds = [round(seconds / taken) for taken in times.values()]
        rows.append([name, *speeds, times[peer] / times[own], f"within {largest:.1e}"])
    show("Features, x real time", rows, ["", "asrdata", "its processor", "asrdata's lead", "values"])


def agreement() -> None:
    corpus = ["corpus=librispeech", f"corpus.root={DATA}/LibriSpeech", "corpus.dev=[]", "corpus.test=[test-other]"]
    with job("task=eval", *PRESET, *corpus) as (result, _, _):
        scores = result["splits"]["test-other"]
    processor, scoring, errors = transformers.AutoProcessor.from_pretrained(MODEL), Scoring(normalizer="plain"), 0
    model = transformers.AutoModelForCTC.from_pretrained(MODEL, dtype=torch.float32)
    for clip in clips():
        inputs = processor(soundfile.read(clip.path, dtype="float32")[0], sampling_rate=16000, return_tensors="pt")
        (text,) = processor.batch_decode(model.generate(**inputs))
        errors += Levenshtein.distance(*(scoring.normalize(one, "en").split() for one in (clip.text, text)))
    rows = [["task=eval", scores["word_errors"]], ["its processor and generate", errors]]
    show(f"{MODEL} on test-other", rows, ["", f"errors in {scores['words']:,} words"])


def tuning() -> None:
    an4 = [*PRESET, "corpus=an4", f"corpus.root={DATA}/an4", "corpus.dev=[]", "trainer.precision=bf16-mixed"]
    lora = ["recipe.lora_rank=8", "batching.max_batch_seconds=15", "trainer.max_steps=24"]
    rows = []
    for name, more in {"as published": ["task=eval"], "LoRA": [*lora, "trainer.enable_checkpointing=false"]}.items():
        with job(*an4, *more) as (result, _, seconds):
            scores = result["splits"]["test"]
        rows.append([name, scores["word_errors"], 100 * scores["wer"], seconds])
    show(f"{MODEL} on AN4's test split", rows, ["", f"errors in {scores['words']} words", "WER, %", "CPU seconds"])


if __name__ == "__main__":
    use_one_thread()
    for part in sys.argv[1:] or ["features"]:
        {"features": features, "agreement": agreement, "tuning": tuning}[part]()
