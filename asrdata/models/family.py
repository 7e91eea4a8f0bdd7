"""A family of pretrained models: the inputs that it takes, the labels that it learns and its limits."""

import pkgutil
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from importlib import import_module
from typing import Any, ClassVar, Self

import numpy as np

from asrdata import models
from asrdata.errors import ConfigError, check_range
from asrdata.features import Extractor, FeaturePipeline, Waveform
from asrdata.models.hub import read_settings

# From each row's features (frames, size) to its probabilities of `language_ids`, and its probability of speech.
LanguageId = Callable[[Sequence[np.ndarray]], tuple[np.ndarray, np.ndarray]]


@dataclass(kw_only=True)
class PromptFormat(ABC):
    """The labels of a decoder that is prompted: special tokens such as the language, then the text, then the eos."""

    tokenizer: Any = field(compare=False)  # transformers'
    token_limit: int  # of one row, the prompt included
    timestamps: float = 0.0  # the share of training rows that have them
    language_map: Mapping[str, str] | None = None  # whose token stands for a language that has none
    require_language: bool = False  # decides nothing, but is part of stored fingerprints

    default_language: ClassVar[str] = "en"  # of a model that knows one, and in planned labels until a row's is known

    def __post_init__(self) -> None:
        check_range("tokenizer.timestamps", self.timestamps, 0, 1)
        self.timestamps = float(self.timestamps)

    @property
    @abstractmethod
    def language_ids(self) -> dict[str, int]:
        """The token of each language code. A model that knows one language has none."""

    @property
    def is_multilingual(self) -> bool:
        return bool(self.language_ids)

    @property
    def eos_id(self) -> int:
        return self.tokenizer.eos_token_id

    @property
    def prompt_length(self) -> int:
        return len(self.prompt(self.default_language))

    @abstractmethod
    def code(self, language: str | None) -> str:
        """Return the model's code for a language, given by a code, a locale or its English name."""

    def name(self, language: str | None) -> str:
        return self.code(language)

    @abstractmethod
    def prompt(self, language: str | None) -> list[int]:
        """Return the ids before the text of a row without timestamps."""

    @abstractmethod
    def encode(self, text: str, language: str | None) -> list[int]:
        """Return one utterance's prompt, text and eos, as `join` takes them."""

    @abstractmethod
    def join(self, rows: Sequence[Sequence[int]], times: Sequence[tuple[float, float]] | None = None) -> list[int]:
        """Return the labels of a row of utterances. Given their starts and ends in seconds, it has timestamps."""

    def state(self) -> dict[str, Any]:
        return {f.name: getattr(self, f.name) for f in fields(self) if f.compare and getattr(self, f.name) != f.default}


@dataclass(frozen=True)
class ModelFamily:
    """An instance describes one pretrained model, from its JSON files. This base class stands for an unknown one.

    To add a family, subclass this in a new file of `asrdata/models/`, and list its `model_types`.

    >>> ModelFamily.read("facebook/wav2vec2-base-960h").stride  # doctest: +SKIP
    320
    """

    name: str  # on the hub, or a folder
    config: Mapping[str, Any] = field(repr=False)  # its config.json

    title: ClassVar[str] = ""  # in the list of families
    model_types: ClassVar[tuple[str, ...]] = ()  # the values of `model_type` in config.json
    example: ClassVar[str] = ""  # a model of the family, for messages
    recipe: ClassVar[str | None] = None  # the `_target_` of the recipe that runs it
    # From each `tokenizer_class` of the family to a class in transformers that loads it without torch. The first is
    # for a model that names none. They also tell the family of a tokenizer that is saved without its model.
    tokenizer_classes: ClassVar[Mapping[str, str]] = {}
    is_ctc: ClassVar[bool] = False  # then the tokenizer's padding is the blank
    prompt_class: ClassVar[type[PromptFormat] | None] = None
    input_name: ClassVar[str] = "input_features"  # or `input_values`, which are samples
    processor_class: ClassVar[str] = ""  # its feature extractor in transformers
    min_frames: ClassVar[int] = 1  # a shorter batch is padded
    experiment: ClassVar[str | None] = None  # the preset whose labels and batching `experiment=pretrained` takes

    @classmethod
    def read(cls, name: str, key: str = "recipe.pretrained") -> Self:
        """Describe a model by the family of its `model_type`. Called on a subclass, it refuses any other family."""
        model = ModelFamily.of(name, read_settings(name, "config.json", key))
        if not isinstance(model, cls):
            raise ConfigError(f"{key}={name} {described(model)}. {_remedy(model, cls)}")
        return model

    @staticmethod
    def of(name: str, config: Mapping[str, Any]) -> "ModelFamily":
        model_type = config.get("model_type")
        return next((family for family in families() if model_type in family.model_types), ModelFamily)(name, config)

    def supported(self, key: str = "recipe.pretrained") -> Self:
        if not self.recipe:
            raise ConfigError(f"{key}={self.name} {described(self)}. {_remedy(self, ModelFamily)}")
        return self

    @property
    def extractor(self) -> Extractor:
        """The features that the model takes, which have its sample rate."""
        return Waveform()

    @property
    def normalize(self) -> str:
        """The `features.normalize` that it was trained with."""
        return "none"

    @property
    def max_seconds(self) -> float | None:
        """The longest audio that it takes."""
        return getattr(self.extractor, "padded_seconds", None)

    @property
    def max_tokens(self) -> int | None:
        """The most labels that it takes in one row."""
        return None

    @property
    def stride(self) -> int | None:
        """For a CTC model, the extractor's frames for each output."""
        return None

    @property
    def tuned_languages(self) -> list[str]:
        """The languages that the model says it was fine-tuned on."""
        return []

    @property
    def learning_rate(self) -> float:
        """A peak for fine-tuning all of it."""
        return 1e-5

    @property
    def takes_mask(self) -> bool:
        return True

    @property
    def ignores_padding(self) -> bool:
        """Whether a row's outputs are the same in any batch. A convolution or a norm over time may see the padding."""
        return False

    @property
    def frozen(self) -> str | None:
        """A pattern for the names of the parameters that are never trained."""
        return None

    def freeze(self, model: Any) -> None:
        for name, parameter in model.named_parameters():
            if self.frozen and re.search(self.frozen, name):
                parameter.requires_grad_(False)

    def layout(self, features: Any) -> Any:
        """Return a batch's features, a tensor (B, T, F), in the shape that the model takes."""
        return features[..., 0] if self.input_name == "input_values" else features

    @cached_property
    def processor(self) -> dict[str, Any]:
        """The settings of its feature extractor, which transformers 5 saves in another file than before."""
        saved = read_settings(self.name, "processor_config.json").get("feature_extractor")
        return saved or read_settings(self.name, "preprocessor_config.json")

    @property
    def sample_rate(self) -> int:
        return self.processor.get("sampling_rate", Waveform.sample_rate)

    def unfit_features(self, features: FeaturePipeline, trains: bool) -> str | None:
        """Return what the model takes instead, with the remedy."""
        if (features.extractor, features.normalize) == (self.extractor, self.normalize):
            return None
        return f"takes other features. Set features=pretrained, which has features.normalize={self.normalize}"

    def processor_settings(self, features: FeaturePipeline) -> dict[str, Any]:
        """Return the `preprocessor_config.json` of a model that was tuned on these features."""
        bins = getattr(features.extractor, "num_bins", 1)
        own = {"feature_size": bins, "sampling_rate": features.sample_rate}
        if self.input_name == "input_values":
            own |= {"do_normalize": features.normalize == "utterance", "return_attention_mask": self.takes_mask}
        # No language model is saved, and no code.
        kept = {key: value for key, value in self.processor.items() if key != "auto_map"}
        if "WithLM" in str(kept.get("processor_class")):
            del kept["processor_class"]
        return kept | own | {"feature_extractor_type": self.processor_class}

    def prompt_settings(self, tokenizer: Any) -> dict[str, Any]:
        """Return the arguments of `prompt_class` that the model's configs give, and its tokenizer's files do not."""
        return {"token_limit": self.max_tokens}

    def load_language_id(self, prompts: PromptFormat, device: str) -> LanguageId:
        """Load the model's weights, to identify the spoken language. This imports torch."""
        raise ConfigError(f"{self.name} holds no model that identifies languages.")


def require_processor(model: ModelFamily, **settings: Any) -> None:
    for key in (key for key, value in settings.items() if model.processor.get(key, value) != value):
        raise ConfigError(
            f"{model.name} has features with {key}={model.processor[key]}, and asrdata computes them only with "
            f"{key}={settings[key]}. Choose another model."
        )


def described(model: ModelFamily) -> str:
    model_type = model.config.get("model_type")
    return f"is a {model_type} model" if model_type else "has no config.json that names a model"


def _remedy(model: ModelFamily, wanted: type[ModelFamily]) -> str:
    if model.recipe:
        return "Use experiment=pretrained, which takes a model of any family."
    fitting = (family for family in families() if family.title and issubclass(family, wanted))
    listed = "; ".join(f"{family.title} ({family.example})" for family in fitting)
    return f"A model's own code is never run, so name one of these families: {listed}."


def families() -> list[type[ModelFamily]]:
    """Return the families that the files of this package define."""
    modules = [import_module(found.name) for found in pkgutil.iter_modules(models.__path__, f"{models.__name__}.")]
    return [
        value
        for module in modules
        for value in vars(module).values()
        if isinstance(value, type) and issubclass(value, ModelFamily) and value.__module__ == module.__name__
    ]


def family_of_tokenizer(tokenizer_class: str | None) -> type[ModelFamily]:
    """Return the family that declares the class itself, and does not merely inherit it."""
    declaring = (family for family in families() if tokenizer_class in vars(family).get("tokenizer_classes", ()))
    return next(declaring, ModelFamily)


def primary_language(language: str | None) -> str:
    """Return `pt` for `pt-BR`, `pt_br` or `PT`."""
    return re.split("[-_]", (language or "").strip().lower())[0]
