"""Saving a tuned model as a folder that `transformers.pipeline` loads."""

import json
import logging
from copy import deepcopy
from pathlib import Path
from typing import Any

from asrdata.errors import import_extra
from asrdata.features import FeaturePipeline
from asrdata.models.ctc import CtcFamily
from asrdata.models.family import ModelFamily
from asrdata.models.hub import quietly
from asrdata.text import HuggingFaceTokenizer, SubwordTokenizer, Tokenizer

log = logging.getLogger(__name__)

NEVER = -1e4  # a logit's bias; half precision holds it


def save_pretrained(
    folder: Path, model: Any, family: ModelFamily, tokenizer: Tokenizer, features: FeaturePipeline
) -> None:
    """Where no such folder could give the model's hypotheses, say why and save nothing."""
    if reason := why_no_processor(tokenizer, features):
        log.warning("No Hugging Face folder is saved: %s.", reason)
        return
    weights = model.state_dict()
    if isinstance(family, CtcFamily):
        model.config.vocab_size = tokenizer.vocab_size
        bias = weights[f"{family.head_name}.bias"] = weights[f"{family.head_name}.bias"].clone()
        fit_ctc_outputs(model.config, bias, tokenizer)
    with quietly():
        model.save_pretrained(folder, state_dict=weights)
    save_processor(folder, family, tokenizer, features)


def fit_ctc_outputs(config: Any, bias: Any, tokenizer: Tokenizer) -> None:
    """Have transformers decode as asrdata does: with the tokenizer's blank, and never the eos, which is no label."""
    config.pad_token_id = tokenizer.blank_id
    if tokenizer.eos_id is not None:
        bias.data[tokenizer.eos_id] = NEVER


def why_no_processor(tokenizer: Tokenizer, features: FeaturePipeline) -> str | None:
    if features.normalize not in ("utterance", "none"):
        return f"transformers has no features.normalize={features.normalize}"
    pieces = [] if isinstance(tokenizer, HuggingFaceTokenizer) else written_pieces(tokenizer)
    return "its vocabulary cannot hold two ids that write the same text" if len(set(pieces)) < len(pieces) else None


def save_processor(folder: Path, family: ModelFamily, tokenizer: Tokenizer, features: FeaturePipeline) -> None:
    if isinstance(tokenizer, HuggingFaceTokenizer):
        saved = deepcopy(tokenizer.pretrained)
    elif "ParakeetTokenizer" in family.tokenizer_classes and type(tokenizer) is SubwordTokenizer:
        saved = _as_parakeet_tokenizer(tokenizer)
    else:
        saved = _as_ctc_tokenizer(folder, written_pieces(tokenizer), tokenizer)
    saved.clean_up_tokenization_spaces = saved.init_kwargs["clean_up_tokenization_spaces"] = False
    saved.save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(json.dumps(family.processor_settings(features), indent=2))


def written_pieces(tokenizer: Tokenizer) -> list[str]:
    """Return what each id adds to a text. That of a word, or of a word's first piece, starts with a space."""
    names = {tokenizer.eos_id: "<eos>", tokenizer.pad_id: "<padding>", tokenizer.blank_id: "<pad>"}
    numbers = range(tokenizer.vocab_size)
    first = next(n for n in numbers if n not in names and n != tokenizer.unk_id and tokenizer.decode([n]).strip())
    start = len(tokenizer.decode([first]))
    pieces = [names.get(number) or tokenizer.decode([first, number])[start:] or " " for number in numbers]
    if tokenizer.unk_id is not None and pieces[tokenizer.unk_id].startswith(" "):
        pieces[tokenizer.unk_id] += " "  # among subwords it is a word of its own
    return pieces


def _as_ctc_tokenizer(folder: Path, pieces: list[str], tokenizer: Tokenizer) -> Any:
    space = "|" if " " in pieces and "|" not in pieces else " "
    vocabulary = {space if piece == " " else piece: number for number, piece in enumerate(pieces)}
    (folder / "vocab.json").write_text(json.dumps(vocabulary))
    return import_extra("transformers", "transformers").Wav2Vec2CTCTokenizer(
        str(folder / "vocab.json"),
        pad_token="<pad>",
        unk_token="<pad>" if tokenizer.unk_id is None else pieces[tokenizer.unk_id],
        word_delimiter_token=space,
        bos_token=None,
        eos_token=None,
    )


def _as_parakeet_tokenizer(tokenizer: SubwordTokenizer) -> Any:
    """It encodes too, so the folder can be tuned again. SentencePiece's BPE merges in the order of its ids."""
    tokenizers, model = import_extra("tokenizers", "transformers"), tokenizer.sentencepiece
    ids = {model.id_to_piece(number): number for number in range(len(model))}
    scored = [(piece, model.get_score(number)) for piece, number in ids.items()]
    if all(score.is_integer() for _, score in scored):  # ranks, where a unigram model has log probabilities
        halves = ((piece[:n], piece[n:]) for piece in ids for n in range(1, len(piece)))
        merges = [pair for pair in halves if pair[0] in ids and pair[1] in ids]
        backend = tokenizers.Tokenizer(tokenizers.models.BPE(ids, merges, unk_token=model.id_to_piece(model.unk_id())))
    else:
        backend = tokenizers.Tokenizer(tokenizers.models.Unigram(scored, model.unk_id()))
    backend.pre_tokenizer, backend.decoder = tokenizers.pre_tokenizers.Metaspace(), tokenizers.decoders.Metaspace()
    specials = {"pad_token": model.id_to_piece(model.pad_id()), "unk_token": model.id_to_piece(model.unk_id())}
    return import_extra("transformers", "transformers").ParakeetTokenizer(tokenizer_object=backend, **specials)
