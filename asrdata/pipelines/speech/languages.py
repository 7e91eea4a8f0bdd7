"""The language that a multilingual model is prompted with for a row that names none.

It is the user's, then that of a published corpus, then the one that the model was tuned on, and otherwise the one that
the model detects. In a mix, a published corpus's comes before the user's.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from asrdata.corpora.mix import Mix
from asrdata.errors import DataError
from asrdata.loading.rows import Rows
from asrdata.manifest.corpus import spoken_language
from asrdata.manifest.manifest import Manifest
from asrdata.models.family import ModelFamily
from asrdata.pipelines.columns import by_column
from asrdata.pipelines.speech.detection import REMEDY, Detector
from asrdata.pipelines.speech.rows import SpeechSplit

if TYPE_CHECKING:
    from asrdata.pipelines.speech.pipeline import SpeechPipeline

_SHOWN_LANGUAGES = 12


@dataclass(frozen=True, kw_only=True)
class LanguageHints:
    """What a job knows of its multilingual model."""

    model: str | None = None  # the name or folder of the one that detects; None is the tokenizer's
    tuned: Sequence[str] = ()  # the languages that its checkpoint was tuned on
    is_users: bool = True  # whether the tokenizer's language is the user's, and not a checkpoint's
    may_use_gpu: bool = True


class Languages:
    """Fills in the rows' languages. Unless the labels have a multilingual prompt, it leaves every split as it is."""

    def __init__(self, pipeline: "SpeechPipeline", hints: LanguageHints) -> None:
        self._pipeline, self._hints, self._filled = pipeline, hints, dict[tuple[Path, str, bool], Manifest]()
        self._prompts = pipeline.vocabulary.given.prompt_format
        self._applies = bool(self._prompts and self._prompts.is_multilingual)
        self._trained: list[str] | None = None

    def filled(self, split: SpeechSplit, role: str, *, detect: bool = True) -> SpeechSplit:
        """Return the split with a cached manifest in which rows have their language, unless it is the tokenizer's.

        For `predict`, a recording of one row without a transcript is left to the model, which then reads it only once.
        Without `detect`, every recording is.
        """
        if not self._applies or split.has_languages:
            return split
        key = split.manifest.table.folder, role if role in ("train", "predict") else "scored", detect
        if key not in self._filled:
            codes = self._known(split)
            if (unknown := self._unknown(split, codes)).any():
                if role == "train":
                    codes[unknown] = self._users or _single(self._tuned_before) or self._of_sample
                elif language := self._users or _single(self.tuned):
                    codes[unknown] = language
                elif detect:
                    alone = role != "predict" or bool(split.manifest.has_text.all())
                    codes[unknown] = self._detector.each_recording(split, np.flatnonzero(unknown), alone)
            self._filled[key] = self._with_codes(split.manifest, codes)
        return replace(split, manifest=self._filled[key], has_languages=not detect)

    def packing_groups(self, rows: Rows[SpeechSplit]) -> np.ndarray:
        """Number the rows by language without detecting it: in training, all that would need that share one."""
        if self._applies and isinstance(self._pipeline.corpus, Mix):
            rows = Rows([replace(s, manifest=self._with_codes(s.manifest, self._known(s))) for s in rows.splits])
        return by_column(rows, "language", self._pipeline.cache).numbers

    @property
    def tuned(self) -> list[str]:
        """The languages of the training rows once they are trained on; until then, those that the model came with."""
        if self._trained is not None:
            return self._trained
        return self._tuned_before if self._applies else []

    def of_training(self) -> list[str]:
        """Return the languages of the rows that are trained on, which from now on are the model's."""
        if self._applies and self._trained is None:
            rows = Rows([self.filled(split, "train") for split in self._pipeline.rows("train").splits])
            column = by_column(rows, "language", self._pipeline.cache)
            numbers = np.unique(column.numbers[self._pipeline.selection.keep])
            self._trained = sorted({self._code(column.names[number] or self._tokenizers) for number in numbers})
        return self.tuned

    def facts(self, splits: Sequence[SpeechSplit], trains: bool) -> dict[str, str]:
        """The summary's lines. Nothing is detected for them."""
        if (prompts := self._prompts) is None or not prompts.default_language:
            return {}
        counts = Counter[str]()
        for split in splits:
            languages = split.manifest.languages
            counts.update(languages.texts() if len(languages.values) else {"": len(split)})
        without, said = counts.pop("", 0), []
        if counts:
            shown = ", ".join(f"{name} ({count:,})" for name, count in counts.most_common(_SHOWN_LANGUAGES))
            said.append(f"the rows' own: {shown}{', ...' if len(counts) > _SHOWN_LANGUAGES else ''}")
        if without:
            language, origin = self._origin(trains)
            rows = f"the {without:,} rows that name none" if counts else "every row"
            said.append(f"{prompts.name(language) if language else 'detected'} for {rows} ({origin})")
        corpus = self._pipeline.corpus
        for name, part in corpus.parts.items() if self._applies and isinstance(corpus, Mix) else ():
            said += [f"but {prompts.name(own)} in {name}"] if (own := spoken_language(part)) else []
        share = prompts.timestamps if trains else 0
        return {"language": "; ".join(said)} | ({"timestamps": f"in {share:.0%} of the training rows"} if share else {})

    def _origin(self, trains: bool) -> tuple[str, str]:
        """Return the language of rows that name none, if it is known yet, and where it comes from."""
        sampled = self.__dict__.get("_of_sample", "") if trains else ""
        origins = [
            ("" if self._applies else "en", "the model's only one"),
            (self._users, f"tokenizer.language={self._users}"),
            (spoken_language(self._pipeline.corpus), "the corpus's"),
            (_single(self._tuned_before) if self._applies else "", "what the model was tuned on"),
            (sampled, "detected in a sample"),
        ]
        otherwise = "", "in a sample, when training starts" if trains else "in each recording"
        return next((origin for origin in origins if origin[0]), otherwise)

    @cached_property
    def _of_sample(self) -> str:
        """It is empty where no row that is trained on needs one."""
        rows, keep = self._pipeline.rows("train"), self._pipeline.selection.keep
        unknown = [
            (split, np.flatnonzero(self._unknown(split, self._known(split)) & keep[span.start : span.stop]))
            for split, span in zip(rows.splits, rows.spans, strict=True)
        ]
        found = {split.name: self._detector.one_language(split, some) for split, some in unknown if len(some)}
        if len(set(found.values())) > 1:
            listed = ", ".join(f"{code} in {name}" for name, code in found.items())
            raise DataError(f"The training rows that name no language are not all in one: {listed}. {REMEDY}")
        return next(iter(found.values()), "")

    @cached_property
    def _tuned_before(self) -> list[str]:
        names = self._hints.tuned or (ModelFamily.read(self._model).tuned_languages if self._model else ())
        return sorted(set(map(self._code, names)))

    @cached_property
    def _users(self) -> str:
        given = self._pipeline.vocabulary.given.normalizer.language
        return self._code(given) if given and self._hints.is_users else ""

    @property
    def _tokenizers(self) -> str:
        return self._pipeline.tokenizer.normalizer.language or ""

    @property
    def _model(self) -> str | None:
        return self._hints.model or getattr(self._pipeline.vocabulary.given, "path", None)

    @cached_property
    def _detector(self) -> Detector:
        assert self._prompts is not None
        return Detector(self._model, self._prompts, self._pipeline, self._hints.may_use_gpu)

    def _code(self, language: str) -> str:
        assert self._prompts is not None
        return self._prompts.code(language)

    def _known(self, split: SpeechSplit) -> np.ndarray:
        """For each row, the code that its corpus gives it, if any."""
        assert self._prompts is not None
        dtype = f"S{max(map(len, self._prompts.language_ids))}"
        if self._users and not isinstance(self._pipeline.corpus, Mix):
            return np.zeros(len(split), dtype)
        names = [spoken_language(parent.listing.corpus) for parent in split.parents or [split]]
        codes = np.array([name and self._code(name) for name in names], dtype)
        return codes[split.manifest.parents] if split.parents else codes.repeat(len(split))

    def _unknown(self, split: SpeechSplit, known: np.ndarray) -> np.ndarray:
        return (split.manifest.languages.lengths() == 0) & (known == b"")

    def _with_codes(self, manifest: Manifest, codes: np.ndarray) -> Manifest:
        usual = self._tokenizers and self._code(self._tokenizers)
        if np.isin(codes[manifest.languages.lengths() == 0], [b"", usual.encode()]).all():
            return manifest

        names = [own or code.decode() for own, code in zip(manifest.languages.texts(), codes, strict=True)]
        return manifest.with_values("languages", names, self._pipeline.cache)


def _single(codes: Sequence[str]) -> str:
    return codes[0] if len(codes) == 1 else ""
