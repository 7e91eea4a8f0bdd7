"""The `scoring` group: what counts as an error."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from itertools import groupby

from asrdata.errors import check_choice
from asrdata.scoring.alignment import Counts, Step, align, count
from asrdata.text.normalizer import Normalizer

# The library's additions to the rules that OpenAI published and leaderboards use.
_UNPUBLISHED_RULES = ("kinda", "sorta", "dunno", "cause")


@dataclass(frozen=True, kw_only=True)
class Scoring:
    """Treats references and hypotheses alike, whatever the tokenizer did to them.

    `plain` folds case and punctuation and keeps vowel signs. `whisper_english` also unifies English numbers,
    spellings and contractions. `language` is for rows that have none, and `tags`, such as those of slots, are
    neither rewritten nor counted.

    >>> Scoring(normalizer="plain").count("Hello, world!", "hello word").substitutions
    1
    """

    normalizer: str = "none"
    cer_spaces: bool = True
    language: str | None = None
    tags: frozenset[str] = frozenset()

    def __post_init__(self) -> None:
        check_choice("scoring.normalizer", self.normalizer, ("none", "plain", "whisper_english"))

    def normalize(self, text: str, language: str | None = None) -> str:
        if self.normalizer != "none":
            rewrite = _plain(language or self.language) if self.normalizer == "plain" else _whisper_english()
            runs = ((is_tag, " ".join(words)) for is_tag, words in groupby(text.split(), self.tags.__contains__))
            text = " ".join(run if is_tag else rewrite(run) for is_tag, run in runs)
        return " ".join(text.split())

    def words(self, normalized: str) -> list[str]:
        return [word for word in normalized.split() if word not in self.tags]

    def count(self, reference: str, hypothesis: str, language: str | None = None) -> Counts:
        return self.count_normalized(self.normalize(reference, language), self.normalize(hypothesis, language))

    def count_normalized(self, reference: str, hypothesis: str) -> Counts:
        return count(self.words(reference), self.words(hypothesis), " " if self.cer_spaces else "")

    def align(self, reference: str, hypothesis: str, language: str | None = None) -> list[Step]:
        return align(*(self.words(self.normalize(text, language)) for text in (reference, hypothesis)))


@cache
def _plain(language: str | None) -> Callable[[str], str]:
    return Normalizer(case="lower", strip_punctuation=True, language=language)


@cache
def _whisper_english() -> Callable[[str], str]:
    from whisper_normalizer.english import EnglishTextNormalizer

    normalizer = EnglishTextNormalizer()
    for word in _UNPUBLISHED_RULES:
        normalizer.replacers.pop(rf"\b{word}\b", None)
    return normalizer
