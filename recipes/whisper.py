"""`recipe=whisper`."""

import math
from functools import partial
from pathlib import Path
from typing import Any

import torch

from asrdata.core.cache import Cache
from asrdata.datamodules import SpeechDataModule
from asrdata.models.whisper import SPACE, WhisperFamily, WhisperPrompts
from asrdata.pipelines.speech.batch import SpeechBatch
from asrdata.pretrained.forward import unwrapped
from asrdata.pretrained.whisper_generation import (
    SUPPRESSED,
    generate_as_labelled,
    record_tuning,
    stop_suppressing,
    suppress_only,
)
from asrdata.recipes.seq2seq import Seq2Seq
from asrdata.transcribing import Hypothesis
from asrdata.transcribing.terms import Scorer
from asrdata.transcribing.whisper import WhisperDecoder
from asrdata.transcribing.whisper_model import ConvertedWhisper
from asrdata.transcribing.whisper_terms import score_texts


class WhisperRecipe(Seq2Seq):
    """Fine-tunes a Whisper checkpoint, scores it with transformers' own `generate`, and transcribes with CTranslate2.

    Every row is decoded in its own language. A batch's hypotheses do not depend on the rank that gets it.

        asrdata experiment=whisper recipe.pretrained=openai/whisper-small recipe.lora_rank=16 recipe.beams=5
    """

    takes_any_threads = True  # CTranslate2's results do not depend on their number
    family_class = WhisperFamily
    labels: WhisperPrompts
    _for_inference: ConvertedWhisper | None

    def __init__(self, *, cache: Cache | None = None, **common: Any) -> None:
        super().__init__(**common)
        generate_as_labelled(unwrapped(self.model), self.labels, self.family.name)
        self.cache = cache or Cache()
        self._tuned_languages: list[str] = []

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if stage == "fit" and isinstance(data := getattr(self.trainer, "datamodule", None), SpeechDataModule):
            self._tuned_languages = data.pipeline.languages.of_training()
            stop_suppressing(
                self.model.generation_config,
                self.labels,
                data.pipeline.builder.labels(data.pipeline.rows("train"), "train").tokenized,
            )

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint["whisper"] = {name: getattr(self.model.generation_config, name) for name in SUPPRESSED}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """A checkpoint without these settings was tuned on labels that may start with a space alone."""
        super().on_load_checkpoint(checkpoint)
        if saved := checkpoint.get("whisper"):
            for name in SUPPRESSED:
                suppress_only(self.model.generation_config, name, set(saved[name] or ()).__contains__)
        else:
            suppress_only(self.model.generation_config, "begin_suppress_tokens", lambda number: number != SPACE)

    def scorer(self, encoded: dict[str, Any], row: int, language: str) -> Scorer:
        return partial(score_texts, unwrapped(self.model), self.labels, encoded["encoder_outputs"][0][row], language)

    def transcribe(self, batch: SpeechBatch) -> list[Hypothesis]:
        """Decode with CTranslate2. The confidence is the tokens' geometric mean probability, times that of speech."""
        if self._for_inference is None:
            self._for_inference = ConvertedWhisper(self.merged(), self.labels, self.cache, self.compute_type)
        names = [name or self.tokenizer.normalizer.language for name in batch.languages]
        codes = [self.labels.code(name) if name or not self.labels.is_multilingual else "" for name in names]
        frames = [min(math.ceil(100 * seconds), batch.features.shape[1]) for seconds in batch.durations]
        features = batch.features.float().cpu().numpy()
        decoder = WhisperDecoder(self._for_inference, self.tokenizer, self.beams)
        encoded = self._for_inference.encode(list(features))
        hypotheses = decoder.transcribe(features, encoded, frames or batch.feature_lengths.tolist(), codes)
        outputs = {"encoder_outputs": [torch.from_numpy(encoded)]}
        return [self._corrector.correct(one, self.scorer(outputs, n, one.language)) for n, one in enumerate(hypotheses)]

    def export(self, folder: Path) -> None:
        record_tuning(unwrapped(self.model), self.labels, self._tuned_languages)
        super().export(folder)


Whisper = WhisperRecipe  # the `_target_` that configs and checkpoints hold
