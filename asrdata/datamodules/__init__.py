"""The LightningDataModules: one per kind of data, on one plan, loader and resume."""

from asrdata.datamodules.base import DataModule
from asrdata.datamodules.chain import ChainDataModule
from asrdata.datamodules.paired import PairedDataModule
from asrdata.datamodules.selection import Filter
from asrdata.datamodules.speech import SpeechDataModule
from asrdata.datamodules.text import TextDataModule

__all__ = ["ChainDataModule", "DataModule", "Filter", "PairedDataModule", "SpeechDataModule", "TextDataModule"]
