"""A model with the tokenizer and features that it needs, as a plain object."""

import math
import operator
import os
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from lightning_fabric.plugins import Precision

from asrdata.aligning import Aligner
from asrdata.core.engine import Engine, ModelNeeds
from asrdata.errors import ConfigError, DataError, check_choice, check_range
from asrdata.formats.segments import Segment
from asrdata.formats.transcripts import Transcript, read_transcript
from asrdata.io import is_url, redacted
from asrdata.manifest.corpus import Utterance
from asrdata.manifest.listing import Listing
from asrdata.manifest.scan import scan
from asrdata.pipelines.speech.batch import SpeechBatch
from asrdata.pipelines.speech.pipeline import SpeechPipeline
from asrdata.pipelines.speech.rows import SpeechSplit
from asrdata.transcribing.corpus import CorpusTranscriber
from asrdata.transcribing.transcriber import Hypothesis, Transcriber
from asrdata.transcribing.transcription import Transcription
from asrdata.transcribing.vad.job import CHANNELS


@dataclass(frozen=True)
class Recognizer:
    """Turns audio of any length into text. `asrdata.load_recognizer` makes one from a checkpoint or a preset.

    for segment in Recognizer(recipe, data.pipeline).transcribe("talk.mp3"):
        print(segment.start, segment.end, segment.text)
    """

    model: Transcriber
    pipeline: SpeechPipeline  # gives the features, the tokenizer and the batching
    name: str = ""
    max_seconds: float | None = None  # longer audio is cut at pauses; None is the features' fixed length, or 30
    device: torch.device | str = "cpu"
    precision: Precision = field(default_factory=Precision)
    vad: bool = True  # whether only speech is decoded
    channels: str = "auto"  # `mix`, `split`, or `auto`, which splits those that hold different speech
    digest: str = ""  # of all that decides the hypotheses, so that models can share a folder of results
    reload: Callable[[], "Recognizer"] | None = None  # loads the same model in a worker, as many models do not pickle
    files: Sequence[str] = ()  # from which it does

    def __reduce_ex__(self, protocol: Any) -> Any:
        return (operator.call, (self.reload,)) if self.reload else super().__reduce_ex__(protocol)

    def __post_init__(self) -> None:
        check_range("task.max_seconds", self.max_seconds, 0.5, self.pipeline.features.padded_seconds or math.inf)
        check_choice("task.vad", self.vad, (True, False))
        check_choice("task.channels", self.channels, CHANNELS)

    @property
    def window_seconds(self) -> float:
        """The most that the model is given at once."""
        return self.max_seconds or self.pipeline.features.padded_seconds or 30.0

    def transcribe(self, path: str | Path) -> list[Segment]:
        """Return the segments of a file or URL in order: those of its rows in `task=transcribe` that have words."""
        with self.pipeline.loader.fetcher().active():
            (transcription,) = self.transcribe_splits([self.open_file(path)])
        return transcription.segments

    def align(self, path: str | Path, text: str | Path, **options: float) -> list[Segment]:
        """Return the segments that `task=align` keeps of a file and its loose transcript, which may be a `Path`.

        `options` are that task's `max_seconds`, `tolerance` and `min_confidence`.
        """
        if isinstance(text, str) and Path(text).suffix and os.path.isfile(text):  # noqa: PTH113  # any length
            raise ValueError(f"A string is taken as the transcript itself. To read that file, pass Path({text!r}).")
        aligner = self.aligner(**{"max_seconds": self.max_seconds or Aligner.max_seconds} | options)
        given = (
            Transcript(format="txt", untimed=text) if isinstance(text, str) else read_transcript(text, is_loose=True)
        )
        with self.pipeline.loader.fetcher().active():
            (decoded,) = self.transcribe_splits([self.open_file(path)])
        return aligner.align(decoded.segments, given.segments or given.text, decoded.start, decoded.end).segments

    def aligner(self, **options: float) -> Aligner:
        """Return an aligner for this model's hypotheses."""
        return Aligner(is_ctc=self.pipeline.tokenizer.blank_id is not None, **options)

    def transcribe_splits(
        self,
        splits: Sequence[SpeechSplit],
        folder: Path | None = None,
        engine: Engine | None = None,
        *,
        with_texts: bool = False,
    ) -> Iterator[Transcription]:
        """Transcribe every row now. The results come in the corpus's order. All ranks call it, and the first gets them.

        `folder` keeps what is done, for a restart. `with_texts` takes only the rows that have a transcript, and decodes
        one that fits the model whole, as `task=eval` does.
        """
        transcriber = CorpusTranscriber(self, splits, with_texts)
        if folder:
            return transcriber.run(folder, engine or Engine())
        with TemporaryDirectory() as temporary:
            return iter(list(transcriber.run(Path(temporary), engine or Engine())))

    def open_file(self, path: str | Path) -> SpeechSplit:
        """Open a file or URL as a split of one row."""
        if not self.pipeline.features.needs_audio:
            raise ConfigError(f"{self.name or 'The model'} takes precomputed features, so it cannot transcribe audio.")
        corpus = _OneFile(path if is_url(path) else Path(path).expanduser().absolute())
        return self.open(Listing(corpus=corpus, split="audio"), "audio")

    def open(self, listing: Listing, name: str) -> SpeechSplit:
        """Open a split that is not one of the pipeline's corpus."""
        manifest = scan(listing, copy(self.pipeline.cache))  # each Cache looks at a file only once
        return SpeechSplit(name=name, fingerprint=manifest.fingerprint, listing=listing, manifest=manifest)

    def needs(self) -> ModelNeeds:
        weights = self.model.parameters() if isinstance(self.model, torch.nn.Module) else ()
        return ModelNeeds(sum(one.nbytes for one in weights), getattr(self.model, "takes_any_threads", False))

    def to_device(self) -> None:
        """The model moves there only once it is to decode, which a driver's never does."""
        if isinstance(self.model, torch.nn.Module):
            self.precision.convert_module(self.model).to(self.device).eval()

    def decode(self, batch: SpeechBatch) -> dict[str, Hypothesis]:
        """Return the hypothesis for each id."""
        batch = self.precision.convert_input(batch).to(self.device)
        with torch.inference_mode(), self.precision.forward_context():
            hypotheses = dict(zip(batch.ids, self.model.transcribe(batch), strict=True))
        for name, one in hypotheses.items():
            if not math.isfinite(one.confidence):
                raise DataError(f"The model's output for {name} is not finite. Try trainer.precision=32.")
        return {
            name: replace(one, confidence=float(one.confidence) * bool(one.text)) for name, one in hypotheses.items()
        }


@dataclass(frozen=True)
class _OneFile:
    path: str | Path

    def read(self, split: str) -> Iterator[Utterance]:
        yield Utterance(id=redacted(str(self.path)), audio=self.path, text=None)
