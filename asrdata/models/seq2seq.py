"""Moonshine and Speech2Text: encoder-decoders whose prompt is a start token alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from asrdata.errors import ConfigError
from asrdata.features import Extractor, Fbank, Waveform
from asrdata.models.family import ModelFamily, PromptFormat, require_processor


@dataclass(kw_only=True)
class PlainPrompts(PromptFormat):
    """The start token, the text and the eos, in any language."""

    start_id: int
    end_id: int

    default_language = ""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.timestamps:
            raise ConfigError("tokenizer.timestamps is for a model that writes them, such as Whisper. Set it to 0.")

    @property
    def language_ids(self) -> dict[str, int]:
        return {}

    @property
    def eos_id(self) -> int:
        return self.end_id

    def code(self, language: str | None) -> str:
        return language or ""

    def prompt(self, language: str | None) -> list[int]:
        return [self.start_id]

    def encode(self, text: str, language: str | None) -> list[int]:
        # A transcript that spells out a special token is still text.
        options = {"add_special_tokens": False, "split_special_tokens": "<" in text, "verbose": False}
        return [self.start_id, *self.tokenizer.encode(text, **options), self.end_id]

    def join(self, rows: Sequence[Sequence[int]], times: Sequence[tuple[float, float]] | None = None) -> list[int]:
        return [self.start_id, *(number for row in rows for number in row[1:-1]), self.end_id]


class Seq2SeqFamily(ModelFamily):
    recipe = "asrdata.recipes.seq2seq.Seq2Seq"
    example = "UsefulSensors/moonshine-tiny"
    prompt_class = PlainPrompts

    @property
    def learning_rate(self) -> float:
        return 5e-5

    def prompt_settings(self, tokenizer: Any) -> dict[str, Any]:
        """A tokenizer need not know these ids. One that is saved without its model has no config to give them."""
        start, end = (self.config.get(key) for key in ("decoder_start_token_id", "eos_token_id"))
        if start is None or end is None:
            raise ConfigError(f"tokenizer.path={self.name} has no config.json with its decoder's start token and eos.")
        return super().prompt_settings(tokenizer) | {"start_id": start, "end_id": end}


class MoonshineFamily(Seq2SeqFamily):
    title = "Moonshine"
    model_types = ("moonshine",)
    input_name = "input_values"
    processor_class = "Wav2Vec2FeatureExtractor"
    min_frames = 895  # its convolutions' reach

    @property
    def extractor(self) -> Extractor:
        return Waveform(sample_rate=self.sample_rate)

    @property
    def normalize(self) -> str:
        return "utterance" if self.processor.get("do_normalize") else "none"

    @property
    def max_tokens(self) -> int:
        return self.config.get("max_position_embeddings", 512)


class Speech2TextFamily(Seq2SeqFamily):
    title = "Speech2Text"
    model_types = ("speech_to_text",)
    example = "facebook/s2t-small-librispeech-asr"
    processor_class = "Speech2TextFeatureExtractor"

    @property
    def extractor(self) -> Extractor:
        require_processor(self, normalize_means=True, normalize_vars=True)
        return Fbank(sample_rate=self.sample_rate, num_bins=self.config.get("input_feat_per_channel", Fbank.num_bins))

    @property
    def normalize(self) -> str:
        return "utterance" if self.processor.get("do_ceptral_normalize", True) else "none"

    @property
    def max_tokens(self) -> int:
        return self.config.get("max_target_positions", 1024)
