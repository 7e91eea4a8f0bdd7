"""One data module for each kind of data, with what a model needs to know of it.

A checkpoint holds the loader state under the class's name, so these names are part of its format.
"""

from pathlib import Path

from asrdata.datamodules.base import DataModule
from asrdata.kinds.chain.pipeline import ChainPipeline
from asrdata.kinds.paired.pipeline import PairedPipeline
from asrdata.kinds.speech.pipeline import SpeechPipeline
from asrdata.kinds.text.pipeline import TextPipeline
from asrdata.text import Tokenizer


class SpeechDataModule(DataModule[SpeechPipeline]):
    """Gives `SpeechBatch`es: each kept training utterance once an epoch, and each evaluated one once.

    data = SpeechDataModule(corpus=Demo(), splits=Splits(train=["train"], dev=["dev"]))
    Trainer().fit(Model(data.feature_dim, data.vocab_size), data)
    """

    pipeline_class = SpeechPipeline

    @property
    def tokenizer(self) -> Tokenizer:
        return self.pipeline.tokenizer

    @property
    def vocab_size(self) -> int:
        return self.pipeline.vocab_size

    @property
    def feature_dim(self) -> int:
        return self.pipeline.feature_dim

    @property
    def feature_unit(self) -> str:
        return self.pipeline.features.unit


class TextDataModule(DataModule[TextPipeline]):
    """Gives `TextBatch`es. A split is one of the corpus's, or a file with one sentence per line.

    data = TextDataModule(corpus=Demo(), splits=Splits(train=["sentences.txt"]))
    """

    pipeline_class = TextPipeline

    @property
    def tokenizer(self) -> Tokenizer:
        return self.pipeline.tokenizer

    @property
    def vocab_size(self) -> int:
        return self.pipeline.vocab_size


class ChainDataModule(DataModule[ChainPipeline]):
    """Gives `ChainBatch`es. A merged example is a batch; unmerged ones of one shape follow the rule.

    data = ChainDataModule(corpus=ChainEgs(), splits=Splits(train=["exp/chain/tdnn/egs"]))
    """

    pipeline_class = ChainPipeline

    @property
    def feature_dim(self) -> int:
        return self.pipeline.feature_dim

    @property
    def label_dim(self) -> int:
        return self.pipeline.label_dim

    @property
    def found_den_fst(self) -> Path | None:
        return self.pipeline.found_den_fst


class PairedDataModule(DataModule[PairedPipeline]):
    """Gives `PairedBatch`es, with the same draws for both images.

    data = PairedDataModule(corpus=PairedMat(root="stereo"), splits=Splits(train=["train"], dev=["dev"]))
    """

    pipeline_class = PairedPipeline
