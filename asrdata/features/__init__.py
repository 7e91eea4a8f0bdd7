"""Feature extractors, and the pipeline that adds deltas and CMVN to them.

They import torch and Numba only when they compute, so that plans and checks need neither.
"""

from asrdata.features.extractor import Extractor, Precomputed, Waveform
from asrdata.features.kaldi import Fbank, Mfcc, Spectrogram
from asrdata.features.normalized import Parakeet, W2vBert
from asrdata.features.pipeline import FeaturePipeline
from asrdata.features.whisper import Whisper

__all__ = [
    "Extractor",
    "Fbank",
    "FeaturePipeline",
    "Mfcc",
    "Parakeet",
    "Precomputed",
    "Spectrogram",
    "W2vBert",
    "Waveform",
    "Whisper",
]
