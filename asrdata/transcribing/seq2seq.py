"""From an encoder-decoder's tokens to timed words, by its cross-attention. Whisper has a faster way of its own."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from asrdata.formats.segments import TimedWord, join_words, split_words
from asrdata.text import Tokenizer
from asrdata.transcribing.ctc import written_characters
from asrdata.transcribing.transcriber import Hypothesis
from asrdata.transcribing.whisper import LOOP_CONFIDENCE, find_loop

_HEADS = 10  # that are averaged


def timed_hypothesis(
    model: Any, tokenizer: Tokenizer, encoded: dict[str, Any], row: int, tokens: list[int], seconds: float
) -> Hypothesis:
    """`encoded` and the row's `tokens` are from `generate`. The confidence is the tokens' geometric mean probability.

    A phrase that repeats up to the token limit is kept once.
    """
    prompts, scale = tokenizer.prompt_format, 1.0
    assert prompts is not None
    if len(tokens) >= prompts.token_limit - 1 and (loop := find_loop(tokens)):
        tokens, scale = tokens[: loop.start], LOOP_CONFIDENCE
    if not (texts := split_words(tokenizer.decode(tokens))):
        return Hypothesis("", 0.0)
    with _eager_attention(model):
        losses, output = _forced(model, encoded, row, [*prompts.prompt(None), *tokens, prompts.eos_id], True)
    attention = torch.cat(output.cross_attentions, 1)[0].float().cpu().numpy()
    frames = np.flatnonzero(attention.any((0, 1)))[-1] + 1  # the others are padding
    starts, logs = token_starts(attention[..., :frames]) * seconds / frames, -losses.cpu().numpy()
    written, offsets = written_characters(tokens, "".join(texts), tokenizer), np.cumsum([0, *map(len, texts)])
    firsts, lasts = written.searchsorted(offsets[:-1], "right"), written.searchsorted(offsets[1:]) + 1
    ends = starts[np.minimum(lasts, np.r_[firsts[1:], len(tokens)])]  # one token may write two words
    words = [
        TimedWord(text, round(float(starts[a]), 3), round(float(end), 3), scale * math.exp(logs[a:b].mean()))
        for text, a, b, end in zip(texts, firsts, lasts, ends, strict=True)
    ]
    return Hypothesis(join_words(texts), scale * math.exp(logs[:-1].mean()), words=words)


def token_starts(attention: np.ndarray) -> np.ndarray:
    """From weights of shape (heads, tokens, frames) to each token's first frame on the best monotonic path.

    The heads count that look most like an alignment: each token is on few frames, and each frame has few tokens.

    >>> token_starts(np.array([[[0.5, 0.5, 0, 0, 0], [0, 0, 1, 0, 0], [0, 0, 0, 0.5, 0.5]]])).tolist()
    [0, 2, 3]
    """
    sharpness = np.linalg.norm(attention, axis=1).sum(1) + np.linalg.norm(attention, axis=2).sum(1)
    weights = attention[np.argsort(-sharpness)[:_HEADS]].mean(0)
    weights /= np.linalg.norm(weights, axis=0).clip(1e-10)
    totals = np.pad(weights.cumsum(1, float), ((0, 0), (1, 0)))
    best, gains = totals[0], []  # `best[f]` is the score of the tokens so far, if they end before frame f
    for total in totals[1:]:
        gains.append(best - total)
        best = total + np.maximum.accumulate(gains[-1])
    starts = [len(best) - 1]
    for gain in reversed(gains):
        starts.append(int(gain[: starts[-1] + 1].argmax()))
    return np.array([0, *starts[:0:-1]])


def score_texts(
    model: Any, tokenizer: Tokenizer, encoded: dict[str, Any], row: int, texts: list[str], _: list[str]
) -> list[float]:
    """A `Scorer` for one row."""
    fitted = tokenizer.fitted()
    return [-_forced(model, encoded, row, fitted.encode(text))[0].sum().item() for text in texts]


@torch.no_grad()
def _forced(
    model: Any, encoded: dict[str, Any], row: int, ids: list[int], with_attention: bool = False
) -> tuple[Tensor, Any]:
    """Return the loss of each id after the first, and the model's output."""
    output, tokens = encoded["encoder_outputs"], torch.tensor(ids, device=model.device)
    output = model(
        encoder_outputs=type(output)(**{name: values[row : row + 1] for name, values in output.items()}),
        attention_mask=encoded["attention_mask"][row : row + 1],
        decoder_input_ids=tokens[None, :-1],
        use_cache=False,
        output_attentions=with_attention,
    )
    return cross_entropy(output.logits[0].float(), tokens[1:], reduction="none"), output


@contextmanager
def _eager_attention(model: Any) -> Iterator[None]:
    """The fused kernels do not give their weights."""
    before, model.config._attn_implementation = model.config._attn_implementation, "eager"
    try:
        yield
    finally:
        model.config._attn_implementation = before
