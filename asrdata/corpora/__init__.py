"""Corpus readers. Each lists the utterances of a split and decodes no audio."""

from asrdata.corpora.an4 import An4
from asrdata.corpora.chain_egs import ChainEgs
from asrdata.corpora.corpus import Corpus, Utterance
from asrdata.corpora.deepspeech import DeepSpeechLmdb
from asrdata.corpora.demo import Demo, SnipsDemo
from asrdata.corpora.folder import Folder
from asrdata.corpora.kaldi import KaldiData
from asrdata.corpora.lhotse import LhotseCuts
from asrdata.corpora.librispeech import LibriSpeech
from asrdata.corpora.manifest_files import ManifestFiles
from asrdata.corpora.mix import Mix
from asrdata.corpora.paired_mat import PairedMat
from asrdata.corpora.shards import NemoTarred, Parquet, Shar, WebDataset
from asrdata.corpora.snips import Snips
from asrdata.corpora.splits import Splits

__all__ = [
    "An4",
    "ChainEgs",
    "Corpus",
    "DeepSpeechLmdb",
    "Demo",
    "Folder",
    "KaldiData",
    "LhotseCuts",
    "LibriSpeech",
    "ManifestFiles",
    "Mix",
    "NemoTarred",
    "PairedMat",
    "Parquet",
    "Shar",
    "Snips",
    "SnipsDemo",
    "Splits",
    "Utterance",
    "WebDataset",
]
