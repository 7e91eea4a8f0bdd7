"""Whisper: an encoder-decoder on 30 s of log-mel features, prompted with the language and the task."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from asrdata.errors import ConfigError, DataError, import_extra, suggest
from asrdata.features import FeaturePipeline, Whisper
from asrdata.models.family import LanguageId, ModelFamily, PromptFormat, primary_language
from asrdata.models.hub import load_pretrained, read_settings

_TICK_SECONDS = 0.02
_LAST_TICK = 1500
_ENGLISH_ONLY_EOS = 50256  # those models keep GPT-2's vocabulary
SPACE = 220  # a space alone, in all of Whisper's vocabularies
_WITHOUT_SPACES = ("bo", "ja", "km", "lo", "my", "th", "yue", "zh")
# Whisper's names for languages that corpora call otherwise.
_ALIASES = {"cmn": "zh", "eng": "en", "fil": "tl", "iw": "he", "jv": "jw", "nb": "no"}


@dataclass(kw_only=True)
class WhisperPrompts(PromptFormat):
    """The start token, the language and the task, then the text with or without timestamps, then the eos.

    Text starts with a space, unless that would be a token of its own, which `generate` suppresses in first place.
    A model for English alone takes no language and no task.
    """

    token_limit: int = 448
    english_only: bool = False  # as the model's config says; the vocabulary may show it too

    def __post_init__(self) -> None:
        super().__post_init__()
        self._prompts: dict[str | None, list[int]] = {}

    @cached_property
    def language_ids(self) -> dict[str, int]:
        if self.english_only or self.tokenizer.eos_token_id == _ENGLISH_ONLY_EOS:
            return {}
        codes = sorted(set(_codes_by_name().values()))
        return {code: self._ids[f"<|{code}|>"] for code in codes if f"<|{code}|>" in self._ids}

    def code(self, language: str | None) -> str:
        if not language and self.is_multilingual:
            raise ConfigError(
                "This Whisper model is multilingual, so its labels need a language. Set tokenizer.language, such as "
                "tokenizer.language=de, or give every row one in a column called language."
            )
        names, mapped = _codes_by_name(), self.language_map or {}
        name = primary_language(mapped.get(language or "") or mapped.get(primary_language(language)) or language)
        code = names.get(name) or _ALIASES.get(name) or name or "en"
        if not self.is_multilingual and code != "en":
            raise DataError(f"This Whisper model knows only English, not {language!r}. Choose a multilingual one.")
        if self.is_multilingual and code not in self.language_ids:
            raise DataError(
                f"This Whisper model has no token for the language {language!r}.{suggest(name, names)} Give a code "
                f"such as de, or borrow a related language's token: tokenizer.language_map={{{name}:CODE}}."
            )
        return code

    def name(self, language: str | None) -> str:
        code = self.code(language)
        return next(name for name, known in _codes_by_name().items() if known == code).title()

    def prompt(self, language: str | None) -> list[int]:
        if language not in self._prompts:
            code = self.code(language)
            names = ["startoftranscript", *([code, "transcribe"] if self.is_multilingual else []), "notimestamps"]
            self._prompts[language] = [self._ids[f"<|{name}|>"] for name in names]
        return self._prompts[language]

    def encode(self, text: str, language: str | None) -> list[int]:
        # A transcript that spells out a special token is still text.
        options = {"add_special_tokens": False, "split_special_tokens": "<|" in text, "verbose": False}
        ids = self.tokenizer.encode(text and f" {text}", **options)
        return [*self.prompt(language), *ids, self.tokenizer.eos_token_id]

    def join(self, rows: Sequence[Sequence[int]], times: Sequence[tuple[float, float]] | None = None) -> list[int]:
        prompt, texts = list(rows[0][: self.prompt_length]), [row[self.prompt_length : -1] for row in rows]
        # Between two texts the space stays, unless timestamps part them in a script that has no spaces.
        is_unspaced = times is not None and prompt[1] in map(self.language_ids.get, _WITHOUT_SPACES)
        spoken = [index for index, text in enumerate(texts) if len(text)]
        for index in spoken if is_unspaced else spoken[:1]:
            texts[index] = texts[index][texts[index][0] == SPACE :]
        if times is None:
            return [*prompt, *(number for text in texts for number in text), rows[0][-1]]
        zero, tick = prompt.pop() + 1, 0  # the timestamps follow <|notimestamps|> in the vocabulary
        for text, (start, end) in zip(texts, times, strict=True):
            if len(text):
                first = min(max(round(start / _TICK_SECONDS), tick), _LAST_TICK)
                tick = min(max(round(end / _TICK_SECONDS), first + 1), _LAST_TICK)
                prompt += [zero + first, *text, zero + tick]
        return [*prompt, rows[0][-1]]

    def generation_settings(self) -> dict[str, Any]:
        """What transformers' `generate` needs in order to begin a row as these labels do."""
        ids, eos = self._ids, self.tokenizer.eos_token_id
        settings = {
            "decoder_start_token_id": ids["<|startoftranscript|>"],
            "no_timestamps_token_id": ids["<|notimestamps|>"],
            "eos_token_id": eos,
            "pad_token_id": eos,
            "is_multilingual": self.is_multilingual,
            "max_length": self.token_limit,
            "return_timestamps": False,
        }
        if not self.is_multilingual:
            return settings
        return settings | {
            "lang_to_id": {f"<|{code}|>": number for code, number in self.language_ids.items()},
            "task_to_id": {task: ids[f"<|{task}|>"] for task in ("transcribe", "translate")},
        }

    @cached_property
    def _ids(self) -> dict[str, int]:
        return self.tokenizer.get_added_vocab()


class WhisperFamily(ModelFamily):
    title = "Whisper"
    model_types = ("whisper",)
    example = "openai/whisper-tiny"
    recipe = "asrdata.recipes.whisper.Whisper"
    tokenizer_classes: ClassVar[Mapping[str, str]] = dict.fromkeys(
        ("WhisperTokenizer", "WhisperTokenizerFast"), "WhisperTokenizerFast"
    )
    prompt_class = WhisperPrompts
    processor_class = "WhisperFeatureExtractor"
    experiment = "whisper"

    @property
    def extractor(self) -> Whisper:
        return Whisper(num_bins=self.config.get("num_mel_bins", Whisper.num_bins))

    @property
    def max_tokens(self) -> int:
        return self.config.get("max_target_positions", WhisperPrompts.token_limit)

    @property
    def learning_rate(self) -> float:
        """Wider models need smaller steps: 1e-4 for tiny, 2.5e-5 for small and 9e-6 for large."""
        return 1e-4 * min((384 / self.config.get("d_model", 384)) ** 2, 1)

    @property
    def takes_mask(self) -> bool:
        return False

    @property
    def ignores_padding(self) -> bool:
        return True

    @property
    def frozen(self) -> str:
        return r"encoder\.embed_positions"  # sinusoids

    def unfit_features(self, features: FeaturePipeline, trains: bool) -> str | None:
        is_fit = features.padded_seconds and features.normalize == "none"
        return None if is_fit else "needs features=whisper and features.normalize=none"

    def layout(self, features: Any) -> Any:
        return features.mT

    @property
    def tuned_languages(self) -> list[str]:
        """Where there is only `language`, English is no evidence: tools write it by default, as asrdata once did."""
        generation = read_settings(self.name, "generation_config.json")
        if languages := generation.get("tuned_languages"):
            return list(languages)
        forced = dict(generation.get("forced_decoder_ids") or ()).get(1)
        tokens = {number: token for token, number in (generation.get("lang_to_id") or {}).items()}
        language = str(generation.get("language") or tokens.get(forced) or "en").strip("<|>").lower()
        return [] if language in ("en", "english") else [language]

    def prompt_settings(self, tokenizer: Any) -> dict[str, Any]:
        generation = read_settings(self.name, "generation_config.json", "tokenizer.path")
        english_only = tokenizer.eos_token_id != _ENGLISH_ONLY_EOS and generation.get("is_multilingual") is False
        return super().prompt_settings(tokenizer) | {"english_only": english_only}

    def load_language_id(self, prompts: PromptFormat, device: str) -> LanguageId:
        import torch

        model = load_pretrained("WhisperForConditionalGeneration", self.name, weights_only=True)
        model = model.float().eval().to(device)
        return lambda rows: identify_languages(model, torch.from_numpy(np.stack(rows)).to(device), prompts)


def identify_languages(model: Any, features: Any, prompts: PromptFormat) -> tuple[np.ndarray, np.ndarray]:
    """From a tensor (rows, frames, bins), return the probabilities of `prompts.language_ids`, and that of speech."""
    import torch

    start, *_, no_timestamps = prompts.prompt("en")
    with torch.no_grad():
        starts = torch.full((len(features), 1), start, device=features.device)
        output = model(features.mT.to(model.dtype), decoder_input_ids=starts, use_cache=False)
    logits = output.logits[:, 0].float().cpu()
    no_speech = logits.softmax(-1)[:, no_timestamps - 1]
    return logits[:, list(prompts.language_ids.values())].softmax(-1).numpy(), 1 - no_speech.numpy()


def _codes_by_name() -> dict[str, str]:
    return import_extra("transformers.models.whisper.tokenization_whisper", "transformers").TO_LANGUAGE_CODE
