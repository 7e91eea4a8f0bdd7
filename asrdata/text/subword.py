"""SentencePiece subwords."""

import base64
import io
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import sentencepiece

from asrdata.errors import ConfigError, DataError, check_choice, check_range
from asrdata.text.normalizer import TAG
from asrdata.text.tokenizer import UNKNOWN, Tokenizer

# SentencePiece holds its sample in memory many times over, and a vocabulary settles long before this.
MAX_TRAINING_CHARACTERS = 20_000_000
_SPECIALS = {"<pad>", "</s>", UNKNOWN}
_TRAINING_THREADS = 4  # fixed, because unigram scores depend on it and every machine must learn the same


class SubwordTokenizer(Tokenizer):
    """The model at `path`, or one learned from the training text with at most `vocab_size` ids.

    A learned model does no normalisation of its own and covers every training character.
    """

    def __init__(
        self,
        *,
        path: str | Path | None = None,
        vocab_size: int = 500,
        model_type: str = "bpe",
        **text: Any,
    ) -> None:
        super().__init__(**text)
        check_choice("tokenizer.model_type", model_type, ("bpe", "unigram"))
        check_range("tokenizer.vocab_size", vocab_size, 5)
        self._settings: dict[str, Any] = {"vocab_size": vocab_size, "model_type": model_type}
        self._model = b""
        if path is not None:
            self._set_model(_read_model(Path(path).expanduser()))

    @property
    def vocab_size(self) -> int:
        return self.sentencepiece.get_piece_size()

    @property
    def learning(self) -> dict[str, Any] | None:
        return None if self._model else self.state() | self._settings

    def learn(self, texts: Iterable[str]) -> None:
        found: set[str] = set()
        lines = (self.normalize(text) for text in texts)
        if self.normalizer.keep_tags:
            lines = (_without_tags(line, found) for line in lines)
        sample, characters = _sample(filter(None, lines))
        if not sample:
            return
        tags = sorted(found - _SPECIALS)
        if (fewest := len(characters | {" "}) + len(tags) + 3) > self._settings["vocab_size"]:
            raise ConfigError(
                f"tokenizer.vocab_size={self._settings['vocab_size']} cannot hold the training text's "
                f"characters and the special ids. Set it to at least {fewest}."
            )
        model = io.BytesIO()
        settings: dict[str, Any] = self._settings | ({"user_defined_symbols": tags} if tags else {})
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter([*sample, *sorted(characters - set("".join(sample)))]),
            model_writer=model,
            pad_id=self.pad_id,
            eos_id=self.eos_id,
            unk_id=self.unk_id,
            bos_id=-1,
            unk_surface=f" {UNKNOWN} ",
            character_coverage=1.0,
            normalization_rule_name="identity",
            hard_vocab_limit=False,
            max_sentence_length=1 << 24,
            num_threads=_TRAINING_THREADS,
            minloglevel=2,
            **settings,
        )
        self._set_model(model.getvalue())

    def state(self) -> dict[str, Any]:
        return super().state() | {"model": base64.b64encode(self._model).decode()}

    def load_state(self, state: dict[str, Any]) -> None:
        super().load_state(state)
        self._set_model(base64.b64decode(state["model"]))

    def _encode(self, text: str) -> list[int]:
        if not self.normalizer.keep_tags:
            return self.sentencepiece.encode(text)
        model, ids = self.sentencepiece, list[int]()
        for index, piece in enumerate(TAG.split(text)):
            if index % 2 == 0:
                ids += model.encode(piece.strip())
            else:
                ids.append(model.unk_id() if model.is_control(tag := model.piece_to_id(piece)) else tag)
        return ids

    def _decode(self, ids: list[int]) -> str:
        text = self.sentencepiece.decode(ids).replace("⁇", UNKNOWN)
        return " ".join((TAG.sub(r" \1 ", text) if self.normalizer.keep_tags else text).split())

    def _set_model(self, model: bytes) -> None:
        self._model = model
        self.sentencepiece = sentencepiece.SentencePieceProcessor(model_proto=model)


def _read_model(path: Path) -> bytes:
    try:
        content = path.read_bytes()
        model = sentencepiece.SentencePieceProcessor(model_proto=content)
    except OSError as error:
        raise DataError(f"Cannot read tokenizer.path {path}: {error.strerror}.") from None
    except RuntimeError:
        content = b""
    if not content:
        raise DataError(f"{path} is not a SentencePiece model. Give the .model file, not the .vocab file.")
    # A model may give id 1 another name, such as <eos>; it only has to be a control symbol.
    eos = 1 if model.eos_id() < 0 and model.bos_id() != 1 and model.is_control(1) else model.eos_id()
    if (ids := (model.pad_id(), eos, model.unk_id())) != (0, 1, 2):
        raise DataError(
            f"{path} has pad_id={ids[0]}, eos_id={ids[1]} and unk_id={ids[2]}, but batches need pad 0, "
            "eos 1 and unk 2. Train it with --pad_id=0 --eos_id=1 --unk_id=2 --bos_id=-1, or leave "
            "tokenizer.path out to learn one."
        )
    return content


def _without_tags(text: str, found: set[str]) -> str:
    found.update(TAG.findall(text))
    return " ".join(TAG.sub(" ", text).split())


def _sample(texts: Iterable[str]) -> tuple[list[str], set[str]]:
    """Keep every line, or every 2nd, 4th and so on until they fit. Also return all characters seen."""
    sample: list[str] = []
    characters: set[str] = set()
    stride, size = 1, 0
    for number, text in enumerate(texts):
        characters.update(text)
        if number % stride == 0:
            sample.append(text)
            size += len(text)
            if size > MAX_TRAINING_CHARACTERS:
                sample, stride = sample[::2], stride * 2
                size = sum(map(len, sample))
    return sample, characters
