"""`recipe=seq2seq`."""

from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar

from torchmetrics import Metric

from asrdata.errors import ConfigError, check_range
from asrdata.formats.terms import read_terms
from asrdata.metrics import ErrorRate
from asrdata.models.family import ModelFamily
from asrdata.models.seq2seq import Seq2SeqFamily
from asrdata.pipelines.speech.batch import SpeechBatch
from asrdata.pretrained.forward import generate, row_languages, row_losses, unwrapped
from asrdata.recipes.pretrained import PretrainedRecipe, load_model
from asrdata.text import Tokenizer
from asrdata.transcribing import Hypothesis
from asrdata.transcribing.seq2seq import score_texts, timed_hypothesis
from asrdata.transcribing.terms import Scorer, TermCorrector
from asrdata.transcribing.whisper_terms import TERM_BONUS


class Seq2Seq(PretrainedRecipe):
    """Fine-tunes an encoder-decoder such as Moonshine or Speech2Text, and decodes with transformers' `generate`."""

    family_class: ClassVar[type[ModelFamily]] = Seq2SeqFamily

    def __init__(
        self,
        *,
        tokenizer: Tokenizer,
        freeze_encoder: bool = False,
        beams: int = 1,
        terms: str | Sequence[str] | None = None,
        **common: Any,
    ) -> None:
        check_range("recipe.beams", beams, 1)
        super().__init__(**common)
        name, labels = self.family.name, tokenizer.prompt_format
        if labels is None or getattr(tokenizer, "family", None) is not type(self.family):
            raise ConfigError(f"The decoder of {name} needs its own tokenizer. Use experiment=pretrained, with that.")
        self.tokenizer, self.labels, self.beams = tokenizer, labels, beams
        self.terms = read_terms(terms)
        self._corrector = TermCorrector(self.terms, TERM_BONUS)
        model, _ = load_model("AutoModelForSpeechSeq2Seq", name, tokenizer.vocab_size)
        model.generation_config.update(num_beams=beams, max_length=labels.token_limit)
        self.adopt(model, model.get_encoder() if freeze_encoder else None)

    def new_metric(self, split: str | None) -> Metric:
        return ErrorRate(split)

    def evaluate(self, batch: SpeechBatch) -> tuple[list[str]]:
        languages = row_languages(self.model, batch, self.tokenizer)
        rows, encoded = generate(self.model, batch, self.tokenizer, languages, self.beams)
        self.split_metrics.add_losses(batch, *row_losses(self.model, batch, self.tokenizer, encoded))
        texts = (" ".join(self.tokenizer.decode(row).split()) for row in rows)
        scorers = (self.scorer(encoded, row, language) for row, language in enumerate(languages))
        return (list(map(self._corrector.correct_text, texts, scorers)),)

    def transcribe(self, batch: SpeechBatch) -> list[Hypothesis]:
        model = unwrapped(self.model)
        rows, encoded = generate(model, batch, self.tokenizer, [], self.beams)
        timed = map(partial(timed_hypothesis, model, self.tokenizer, encoded), range(len(rows)), rows, batch.durations)
        return [self._corrector.correct(one, self.scorer(encoded, row, "")) for row, one in enumerate(timed)]

    def scorer(self, encoded: dict[str, Any], row: int, language: str) -> Scorer:
        """For `recipe.terms`. `encoded` is from `generate`."""
        return partial(score_texts, unwrapped(self.model), self.tokenizer, encoded, row)
