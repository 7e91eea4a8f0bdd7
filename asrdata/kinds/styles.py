"""How each row's text is normalised, where rows differ: by their language, or by their corpus in a mix."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from asrdata.corpora.manifest import Manifest
from asrdata.errors import ConfigError, check_choice
from asrdata.fingerprints import fingerprint
from asrdata.text import Style, Tokenizer

_SAMPLED_ROWS = 200


@dataclass(frozen=True)
class Styles:
    """`parts` has the settings of corpora in a mix. A row's id starts with the name of its corpus."""

    parts: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    by_language: bool = False  # whether a row's language can change its ids

    def __post_init__(self) -> None:
        for name, settings in self.parts.items():
            check_choice(f"corpus.parts.{name}.case", settings.get("case", "keep"), ("keep", "upper", "lower"))
            if not isinstance(strips := settings.get("strip_punctuation", False), bool):
                raise ConfigError(f"corpus.parts.{name}.strip_punctuation={strips} must be true or false.")

    def of(self, manifest: Manifest, row: int) -> Style:
        own = self.parts.get(manifest.ids.text(row).partition("/")[0], {}) if self.parts else {}
        return _style(manifest.languages.text(row) or None if self.by_language else None, **own)

    def attach(self, manifest: Manifest, texts: Iterable[str]) -> Iterator[tuple[str, Style]]:
        return ((text, self.of(manifest, row)) for row, text in enumerate(texts))

    def key(self, manifest: Manifest) -> list[Any]:
        """What decides the rows' styles. It is empty where no row has one."""
        languages = manifest.languages
        has_languages = self.by_language and len(languages.values)
        return ([self.parts] if self.parts else []) + (
            [fingerprint(languages.values, languages.offsets)] if has_languages else []
        )

    def is_upper_case(self, manifest: Manifest, tokenizer: Tokenizer) -> dict[str, bool]:
        """Judge each corpus of a mix by a sample of its rows. One whose script has no case is left out."""
        counts: dict[str, list[int]] = {}
        for row in range(0, len(manifest), max(len(manifest) // _SAMPLED_ROWS, 1)):
            text = tokenizer.styled(self.of(manifest, row)).normalize(manifest.texts.text(row))
            count = counts.setdefault(manifest.ids.text(row).partition("/")[0], [0, 0])
            count[0] += sum(map(str.isupper, text))
            count[1] += sum(map(str.islower, text))
        return {name: upper > 4 * lower for name, (upper, lower) in counts.items() if upper + lower}


@cache
def _style(language: str | None, **own: Any) -> Style:
    return Style(language=language, **own)
