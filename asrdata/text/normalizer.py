"""The only place where transcripts are rewritten."""

import re
import unicodedata
from dataclasses import dataclass

from asrdata.errors import check_choice

_INNER_APOSTROPHE = re.compile(r"(?<=\w)['’](?=\w)")


@dataclass(frozen=True, kw_only=True)
class Normalizer:
    """Composes accents (NFC) and collapses white space. Case and punctuation change only on request.

    `strip_punctuation` turns punctuation into spaces but keeps an apostrophe inside a word.
    """

    case: str = "keep"
    strip_punctuation: bool = False

    def __post_init__(self) -> None:
        check_choice("tokenizer.case", self.case, ("keep", "upper", "lower"))

    def __call__(self, text: str) -> str:
        if self.case != "keep":
            text = text.upper() if self.case == "upper" else text.lower()
        text = unicodedata.normalize("NFC", text)
        if self.strip_punctuation:
            text = "'".join(map(_without_punctuation, _INNER_APOSTROPHE.split(text)))
        return " ".join(text.split())


def _without_punctuation(text: str) -> str:
    return "".join(" " if unicodedata.category(character)[0] == "P" else character for character in text)
