"""The tokenizer of a Hugging Face model."""

import base64
import tempfile
from pathlib import Path
from typing import Any

from asrdata.errors import ConfigError, DataError, import_extra
from asrdata.fingerprints import fingerprint
from asrdata.text.tokenizer import Tokenizer


class HuggingFaceTokenizer(Tokenizer):
    """Keeps the model's own ids. `path` is a model's name or folder; none of its code is run.

    A CTC tokenizer adds no special token, and its padding is the blank. Any other is encoded with the
    special tokens that the model expects, and has an eos only if it appends one.
    """

    def __init__(self, *, path: str | Path | None = None, case: str = "keep", strip_punctuation: bool = False) -> None:
        super().__init__(case=case, strip_punctuation=strip_punctuation)
        self._tokenizer: Any = None
        if path is not None:
            self._load(str(path))

    @property
    def vocab_size(self) -> int:
        return len(self._tokenizer)

    @property
    def learning(self) -> dict[str, Any] | None:
        if self._tokenizer is None:
            raise ConfigError("tokenizer=huggingface needs tokenizer.path: a model's name or folder.")
        return None

    def encode(self, text: str) -> list[int]:
        return self._encode(self.normalize(text))

    def state(self) -> dict[str, Any]:
        with tempfile.TemporaryDirectory() as folder:
            self._tokenizer.save_pretrained(folder)
            paths = sorted(path for path in Path(folder).iterdir() if path.is_file())
            return super().state() | {"files": {p.name: base64.b64encode(p.read_bytes()).decode() for p in paths}}

    def load_state(self, state: dict[str, Any]) -> None:
        super().load_state(state)
        with tempfile.TemporaryDirectory() as folder:
            for name, content in state["files"].items():
                (Path(folder) / Path(name).name).write_bytes(base64.b64decode(content))
            self._load(folder)

    def fingerprint(self) -> str:
        # Not the saved files, which change with the release of transformers.
        return fingerprint(super().state(), self._tokenizer.get_vocab(), self._encode("Aa, 1"))

    def _encode(self, text: str) -> list[int]:
        # A transcript that spells out a special token is still text.
        return self._tokenizer.encode(text, split_special_tokens=True)

    def _decode(self, ids: list[int]) -> str:
        if self.blank_id is None:
            return self._tokenizer.decode(ids, skip_special_tokens=True).strip()
        return self._tokenizer.decode(ids, group_tokens=False, clean_up_tokenization_spaces=False)

    def _load(self, source: str) -> None:
        transformers = import_extra("transformers", "transformers")
        try:
            tokenizer = transformers.AutoTokenizer.from_pretrained(source, trust_remote_code=False)
        except (OSError, ValueError) as error:
            raise DataError(f"Cannot load tokenizer.path={source}: {str(error).splitlines()[0]}") from None
        self._tokenizer = tokenizer
        self.pad_id, self.unk_id = tokenizer.pad_token_id, tokenizer.unk_token_id
        self.blank_id = self.pad_id if "CTC" in type(tokenizer).__name__ else None
        self.eos_id = tokenizer.eos_token_id if self._encode("a")[-1] == tokenizer.eos_token_id else None
        if self.unk_id == self.eos_id:
            self.unk_id = None
