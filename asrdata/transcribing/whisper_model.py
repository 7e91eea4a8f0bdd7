"""A Whisper model on CTranslate2, which is converted once for each set of weights."""

import logging
from collections.abc import Iterator, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
import torch

from asrdata.core.cache import Cache
from asrdata.core.parallel import chunks
from asrdata.errors import import_extra
from asrdata.models.whisper import WhisperPrompts
from asrdata.transcribing.precision import ComputeType, FastModule, tensor_digest

log = logging.getLogger(__name__)

_CPU_WINDOWS = 4  # in the decoder at once
_GENERATION_KEYS = ("suppress_tokens", "begin_suppress_tokens", "alignment_heads", "lang_to_id")
# By how many frames the attention of the multilingual models follows the speech, under their widths.
_LATE_FRAMES = {384: 9, 512: -4}
# On a CPU, a step of the decoder mostly waits for the cross-attention's keys and values. Averaging pairs of the
# encoder's frames halves them. The WER held for OpenAI's tiny and base on long windows of English. It rose on short
# clips, in other languages and after fine-tuning, so the two are known by their last matrix, which any tuning changes.
_POOLED_MODELS, _POOLED_FRAMES = ("5a94937900df0a8f", "2bcfe7c13f5f7f83"), 1500


class ConvertedWhisper:
    """Decodes and aligns with CTranslate2. `model` is transformers' Whisper, on its device.

    The encoder, which is most of the work, stays in torch, where attention is faster than in CTranslate2.
    Arrays are on the CPU, and have a row for each window.
    """

    def __init__(self, model: Any, prompts: WhisperPrompts, cache: Cache, compute_type: ComputeType = "auto") -> None:
        self._ctranslate2, self.prompts = import_extra("ctranslate2", "transformers"), prompts
        self._device, self._is_exact = model.device, compute_type == "float32"
        self._late_frames = _LATE_FRAMES.get(model.config.d_model, 0) * prompts.is_multilingual
        is_validated = tensor_digest(model.model.decoder.layers[-1].fc2.weight.detach().float()) in _POOLED_MODELS
        self._may_pool = self._device.type == "cpu" and not self._is_exact and is_validated
        self._encoder = FastModule(model.model.encoder, compute_type)
        self._model = self._load_on_gpu(model, cache) or self._load(model, cache, "cpu", "int8")

    def encode(self, features: Sequence[np.ndarray]) -> np.ndarray:
        """From log-mel features of shape (3000, bins) to the encoder's output."""
        size = 1 if self._device.type == "cpu" else len(features)  # one window's activations fit a CPU's cache
        blocks = (np.stack([row.T for row in features[n : n + size]]) for n in range(0, len(features), size))
        return torch.cat([self._encoder(torch.from_numpy(block))[0] for block in blocks]).cpu().float().numpy()

    def detect_languages(self, encoded: np.ndarray) -> list[str]:
        groups = (self._view(encoded[rows]) for rows in self._groups(np.arange(len(encoded))))
        return [ranked[0][0].strip("<|>") for group in groups for ranked in self._model.detect_language(group)]

    def generate(
        self, encoded: np.ndarray, languages: Sequence[str], frames: Sequence[int], beams: int
    ) -> list[tuple[list[int], float]]:
        """Return each row's text tokens, at most half the decoder's positions, and its probability of no speech."""
        results, is_pooled = {}, self._may_pool & (np.array(frames) >= _POOLED_FRAMES) & (np.array(languages) == "en")
        for rows in [*self._groups(np.flatnonzero(is_pooled), 2), *self._groups(np.flatnonzero(~is_pooled))]:
            audio = (encoded[rows, ::2] + encoded[rows, 1::2]) / 2 if is_pooled[rows[0]] else encoded[rows]
            prompts = [self.prompts.prompt(languages[row]) for row in rows]
            options = {"beam_size": beams, "max_length": self.prompts.token_limit, "return_no_speech_prob": True}
            for row, one in zip(rows, self._model.generate(self._view(audio), prompts, **options), strict=True):
                tokens = [token for token in one.sequences_ids[0] if token < self.prompts.tokenizer.eos_token_id]
                results[row] = tokens, one.no_speech_prob
        return [results[row] for row in range(len(encoded))]

    def align(
        self, encoded: np.ndarray, language: str, tokens: list[int], frames: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """For one window, return the feature frame at which each token and the eos start, and each token's probability.

        The frames come from dynamic time warping over the cross-attention.
        """
        start = self.prompts.prompt(language)[:-1]
        (result,) = self._model.align(self._view(encoded[None]), start, [tokens], max(frames, 2), median_filter_width=3)
        rows, steps = np.array(result.alignments or [(0, 0)]).T
        firsts = np.minimum(rows.searchsorted(np.arange(len(tokens) + 1)), len(rows) - 1)
        return (2 * steps[firsts] - self._late_frames).clip(0, frames), np.array(result.text_token_probs)

    def _groups(self, rows: np.ndarray, pooling: int = 1) -> Iterator[list[int]]:
        """Each window holds its cross-attention's keys and values: 18 MB with tiny, and 490 MB with large."""
        return chunks(rows.tolist(), _CPU_WINDOWS * pooling if self._device.type == "cpu" else len(rows))

    def _view(self, array: np.ndarray) -> Any:
        return self._ctranslate2.StorageView.from_array(np.ascontiguousarray(array, np.float32))

    def _load_on_gpu(self, model: Any, cache: Cache) -> Any:
        """CTranslate2 looks for its own release of cuBLAS, which need not be torch's, at its first product."""
        if self._device.type != "cuda":
            return None
        try:
            loaded = self._load(model, cache, "cuda", "float16")
            silence = np.zeros((1, model.config.max_source_positions, model.config.d_model))
            loaded.generate(self._view(silence), [self.prompts.prompt("en")], beam_size=1, max_length=12)
        except (RuntimeError, ValueError) as error:
            remedy = "Install nvidia-cublas-cu12, and add its folder lib to LD_LIBRARY_PATH."
            log.warning("Whisper's decoder runs on the CPU, as CTranslate2 cannot use the GPU (%s). %s", error, remedy)
            return None
        return loaded

    def _load(self, model: Any, cache: Cache, device: str, fast_type: str) -> Any:
        index = self._device.index or 0 if device == "cuda" else 0
        is_fast = not self._is_exact and fast_type in self._ctranslate2.get_supported_compute_types(device, index)
        compute_type = fast_type if is_fast else "float32"
        weights = list(map(tensor_digest, model.state_dict().values()))
        settings = [getattr(model.generation_config, name, None) for name in _GENERATION_KEYS]
        heads = model.config.encoder_attention_heads, model.config.decoder_attention_heads
        key = [weights, settings, heads, compute_type, self._ctranslate2.__version__]
        folder = cache.folder("ctranslate2", key, lambda folder: _convert(model, self.prompts, compute_type, folder))
        return self._ctranslate2.models.Whisper(
            str(folder), device, device_index=index, compute_type=compute_type, intra_threads=torch.get_num_threads()
        )


def _convert(model: Any, prompts: WhisperPrompts, compute_type: str, folder: Path) -> None:
    log.info("Converting the model for CTranslate2 (%s). Later jobs find it in the cache.", compute_type)
    loader = import_extra("ctranslate2.converters.transformers", "transformers").WhisperLoader()
    with torch.no_grad():
        spec = loader(deepcopy(model).cpu().float(), prompts.tokenizer)
    config, layers = spec.config, model.config.decoder_layers
    config.suppress_ids, config.suppress_ids_begin = config.suppress_ids or [], config.suppress_ids_begin or []
    if any(layer >= layers for layer, _ in config.alignment_heads):  # a distilled model may list its teacher's
        config.alignment_heads = [(layers - 1, head) for head in range(model.config.decoder_attention_heads)]
    spec.validate()
    spec.optimize(quantization=compute_type)
    spec.save(str(folder))
