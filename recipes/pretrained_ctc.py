"""`recipe=pretrained_ctc`."""

from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn

from asrdata.errors import ConfigError, DataError
from asrdata.models.ctc import CtcFamily
from asrdata.models.hub import read_settings
from asrdata.models.recipes import pretrained_stride
from asrdata.pipelines.speech.batch import SpeechBatch
from asrdata.pretrained.forward import ctc_logits
from asrdata.pretrained.saving import NEVER, written_pieces
from asrdata.recipes.ctc import CtcRecipe
from asrdata.recipes.pretrained import PretrainedRecipe, load_model
from asrdata.text import HuggingFaceTokenizer, Tokenizer
from asrdata.transcribing import Hypothesis
from asrdata.transcribing.ctc import decode
from asrdata.transcribing.precision import FastModule


class PretrainedCtc(PretrainedRecipe, CtcRecipe):
    """A Hugging Face CTC model, on samples or on features. Its output layer is trained with LoRA too.

    With any other vocabulary than the model's own, it gets a new output layer, and must be trained before it is used.
    """

    family_class = CtcFamily
    family: CtcFamily
    _for_inference: FastModule | None
    window_seconds = 15.0  # of a long recording, as attention takes quadratic time
    ctc_subsampling = staticmethod(pretrained_stride)

    def __init__(self, *, feature_unit: str, learning_rate: float | None = None, **common: Any) -> None:
        super().__init__(learning_rate=learning_rate, **common)
        family, name, tokenizer = self.family, self.family.name, self.tokenizer
        if (feature_unit == "samples") != (family.input_name == "input_values"):
            raise ConfigError(f"{name} does not take {feature_unit}. Set features=pretrained.")
        model, missing = load_model("AutoModelForCTC", name, tokenizer.vocab_size)
        missing = [weight for weight in missing if not weight.endswith("masked_spec_embed")]
        _load_adapter(model, name, tokenizer)
        if (mask := getattr(model.base_model, "masked_spec_embed", None)) is not None:
            mask.data.nan_to_num_(0, 0, 0).clamp_(-1, 1)  # often missing from the weights
        # Why the model's output is noise until it is tuned.
        self._untrained = f"{name} has no trained weights for {missing[0]}" if missing else None
        head, vocab = getattr(model, family.head_name), _pretrained_vocab(name, tokenizer)
        if isinstance(tokenizer, HuggingFaceTokenizer) and _fits_head(tokenizer, vocab, len(head.weight)):
            head = _resized(head, tokenizer)
        else:
            head = _new_head(head, tokenizer, {} if missing else vocab, model.config.pad_token_id)
            self._untrained = self._untrained or (
                f"The tokenizer's vocabulary is not that of {name}, so the output layer is new and untrained"
            )
        setattr(model, family.head_name, head)
        if self._untrained and learning_rate is None and not self.lora_rank:
            self.learning_rate = family.new_head_learning_rate
        self.adopt(model)
        head.requires_grad_(True)

    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        return ctc_logits(self.model, features, lengths)

    def evaluate(self, batch: SpeechBatch) -> tuple[list[str]]:
        self._check_trained()
        return super().evaluate(batch)

    def transcribe(self, batch: SpeechBatch) -> list[Hypothesis]:
        self._check_trained()
        for language in set(batch.languages) if isinstance(self.tokenizer, HuggingFaceTokenizer) else ():
            self.tokenizer.check_language(language)
        if self._for_inference is None or self._for_inference.device != self.device:
            self._for_inference = FastModule(self.merged(), self.compute_type)
        logits, lengths = ctc_logits(self.model, batch.features, batch.feature_lengths, self._for_inference)
        return decode(logits, lengths, batch, self.tokenizer, self._corrector)

    def _check_trained(self) -> None:
        is_sanity_check = self._trainer and self._trainer.sanity_checking
        if self._untrained and not (self._is_tuned or is_sanity_check):
            raise ConfigError(
                f"{self._untrained}. Use a fine-tuned model with its own tokenizer (tokenizer=huggingface, without "
                "tokenizer.path), or train this one first and give its ckpt_path."
            )


def _load_adapter(model: Any, pretrained: str, tokenizer: Tokenizer) -> None:
    """A model such as MMS has an adapter and an output layer for each language of its tokenizer."""
    language = tokenizer.target_language if isinstance(tokenizer, HuggingFaceTokenizer) else None
    loaded = read_settings(pretrained, "tokenizer_config.json").get("target_lang")
    if language not in (None, loaded) and getattr(model.config, "adapter_attn_dim", None):
        try:
            model.load_adapter(language)
        except (OSError, ValueError):
            raise DataError(f"Cannot load the adapter of {pretrained} for tokenizer.language={language}.") from None


def _pretrained_vocab(pretrained: str, tokenizer: Tokenizer) -> dict[str, int]:
    """Return the token of each of the model's outputs, if its files tell."""
    vocab = read_settings(pretrained, "vocab.json")
    if vocab and all(isinstance(value, dict) for value in vocab.values()):  # one for each language
        default = read_settings(pretrained, "tokenizer_config.json").get("target_lang", "")
        return vocab.get(getattr(tokenizer, "target_language", None) or default, {})
    subwords = vocab or read_settings(pretrained, "tokenizer.json").get("model", {}).get("vocab")
    return subwords if isinstance(subwords, dict) else {}


def _fits_head(tokenizer: HuggingFaceTokenizer, vocab: dict[str, int], outputs: int) -> bool:
    """Whether each of the model's outputs means to the tokenizer what it meant in training."""
    if not vocab:  # then only the size can tell
        return outputs <= tokenizer.vocab_size and _unused_ids(tokenizer) >= set(range(outputs, tokenizer.vocab_size))
    pretrained, language = tokenizer.pretrained, tokenizer.target_language
    given = pretrained.vocab[language] if language else pretrained.get_vocab()
    return all(given.get(token) == number for token, number in vocab.items() if number < outputs)


def _with_outputs(head: Any, size: int) -> Any:
    """Return a random layer of the same class, which is linear or a convolution over one frame."""
    new = deepcopy(head)
    new.weight, new.bias = (nn.Parameter(old.new_empty(size, *old.shape[1:])) for old in (head.weight, head.bias))
    setattr(new, "out_features" if isinstance(head, nn.Linear) else "out_channels", size)
    new.reset_parameters()
    return new


@torch.no_grad()
def _resized(head: Any, tokenizer: HuggingFaceTokenizer) -> Any:
    """Give the layer an output for each id, without changing which output wins."""
    if len(head.weight) == (size := tokenizer.vocab_size):
        return head
    new, kept = _with_outputs(head, size), min(size, len(head.weight))
    for resized, trained in ((new.weight, head.weight), (new.bias, head.bias)):
        resized[:kept], resized[kept:] = trained[:kept], trained.mean(0)  # a mean never wins, and can still be trained
    new.bias[[number for number in _unused_ids(tokenizer) if kept <= number < size]] = NEVER
    return new


@torch.no_grad()
def _new_head(head: Any, tokenizer: Tokenizer, vocab: dict[str, int], blank_id: int) -> Any:
    """The blank, and each piece that the pretrained `vocab` has in either case, start as they were trained."""
    new, trained = _with_outputs(head, tokenizer.vocab_size), len(head.weight)
    known = {token.replace("|", " ").replace("\u2581", " "): n for token, n in vocab.items() if n < trained}
    if not known:
        return new
    new.weight[:], new.bias[:] = head.weight.mean(0), head.bias.mean()
    for number, piece in enumerate(written_pieces(tokenizer)):
        forms = (known[form] for form in (piece, piece.lower(), piece.upper()) if form in known)
        if (old := blank_id if number == tokenizer.blank_id else next(forms, None)) is not None and old < trained:
            new.weight[number], new.bias[number] = head.weight[old], head.bias[old]
    return new


def _unused_ids(tokenizer: HuggingFaceTokenizer) -> set[int]:
    """transformers adds `<s>` and `</s>` to a CTC vocabulary, and no label has them."""
    return {tokenizer.pretrained.bos_token_id, tokenizer.pretrained.eos_token_id} - {None, tokenizer.blank_id}
