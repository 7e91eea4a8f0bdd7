"""Audio files as mono float32 samples in [-1, 1]."""

from asrdata.audio.clip import AUDIO_SUFFIXES, MEDIA_SUFFIXES, Clip
from asrdata.audio.decode import decode, probe, read_audio, resample

__all__ = ["AUDIO_SUFFIXES", "MEDIA_SUFFIXES", "Clip", "decode", "probe", "read_audio", "resample"]
