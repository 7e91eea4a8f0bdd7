"""Which splits are trained on, validated on and tested on, and which rows are excluded from them."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePath
from typing import Self

from asrdata.core.outputs import write_lines
from asrdata.errors import ConfigError, check_range
from asrdata.formats.lines import read_lines
from asrdata.io import bare, joined, redacted

ROLES = ("train", "dev", "test")
_NAMED_AT_MOST = 10
_FILE_SUFFIXES = (
    *(".json", ".jsonl", ".csv", ".tsv", ".txt", ".scp", ".ark", ".mat", ".manifest"),
    *(".parquet", ".arrow", ".tar", ".tgz", ".list"),
)
TRAINING_ONLY = "# training only"


@dataclass(frozen=True)
class Exclusions:
    """`exclude.txt`, with one id on each line. An id that is no plain line is a JSON string.

    The ids below the line `# training only` are still scored.
    """

    everywhere: frozenset[str] = frozenset()
    training: frozenset[str] = frozenset()

    @classmethod
    def read(cls, path: str) -> Self:
        lines = [line for _, line in read_lines(path)]
        marker = lines.index(TRAINING_ONLY) if TRAINING_ONLY in lines else len(lines)
        return cls(frozenset(map(_id, lines[:marker])), frozenset(map(_id, lines[marker + 1 :])))

    def write(self, path: Path, everywhere: Iterable[str] = (), training: Iterable[str] = ()) -> None:
        """Write these ids and more. The new ones for training come first in their part, in the order given."""
        above = sorted({*self.everywhere, *everywhere})
        below = list(dict.fromkeys([*training, *sorted(self.training)]))
        write_lines(path, [*map(_line, above), *([TRAINING_ONLY] if below else []), *map(_line, below)])


@dataclass(frozen=True, kw_only=True)
class Splits:
    """`weights` has one number per training split: how often each of its rows appears in an epoch.

    `exclude` is a file with one id per line, or a list of ids, to leave out of every split; those below a line
    `# training only` are still scored. `columns` names the extra columns that batches carry. `balance_by` samples
    the groups of a column by their hours to the power 1 / `temperature`.
    `dev_fraction` and `test_fraction` move that share of the training hours into splits named
    `dev` and `test`, by whole speakers or whole values of the column `split_by`. `corrections` is a file of
    new transcripts and exclusions, as `task=review` writes it.

        Splits(train=["train.csv"], dev_fraction=0.1, test=["test.csv"])
    """

    train: Sequence[str] = ()
    dev: Sequence[str] = ()
    test: Sequence[str] = ()
    weights: Sequence[float] | None = None
    exclude: str | Path | Sequence[str] | Exclusions | None = None
    columns: Sequence[str] = ()
    balance_by: str | None = None
    temperature: float | None = None
    dev_fraction: float | None = None
    test_fraction: float | None = None
    split_by: str | None = None
    corrections: str | Path | None = None

    def __post_init__(self) -> None:
        for role in ROLES:
            for entry, count in Counter(self.entries(role)).items():
                if count > 1:
                    remedy = "To repeat it, use corpus.weights." if role == "train" else "List it once."
                    raise ConfigError(f"corpus.{role} lists {redacted(entry)!r} twice. {remedy}")
        if self.weights is not None and len(self.weights) != len(self.entries("train")):
            raise ConfigError(
                f"corpus.weights has {len(self.weights)} numbers, and corpus.train has "
                f"{len(self.entries('train'))} splits. Give one weight per split."
            )
        for weight in self.weights or ():
            check_range("corpus.weights", weight, 0, 1000)
        for role in ("dev", "test"):
            check_range(f"corpus.{role}_fraction", self.fraction(role), 0, 1)
        if self.fraction("dev") + self.fraction("test") >= 1:
            raise ConfigError("corpus.dev_fraction and corpus.test_fraction leave nothing to train on. Lower them.")
        if self.held_out() and (both := set(self.entries("train")) & set(self.distinct(("dev", "test")))):
            raise ConfigError(f"{redacted(min(both))!r} cannot be both divided by a fraction and scored whole.")
        if self.held_out() and not self.entries("train"):
            raise ConfigError("corpus.dev_fraction and corpus.test_fraction divide corpus.train, which is empty.")

    def entries(self, role: str) -> list[str]:
        """Return the role's splits as they were given, after the one that is held out for it."""
        chosen = getattr(self, role)
        given = [str(chosen)] if isinstance(chosen, str | Path) else [str(entry) for entry in chosen]
        return [entry for entry, own in self.held_out().items() if own == role] + given

    def fraction(self, role: str) -> float:
        return {"dev": self.dev_fraction, "test": self.test_fraction}.get(role) or 0.0

    def held_out(self) -> dict[str, str]:
        """Map the entries that stand for held-out rows, and that no corpus knows, to their roles."""
        return {f"<held out>/{role}": role for role in ROLES if self.fraction(role)}

    def unmatched(self, matched: Iterable[str]) -> str:
        """Describe the excluded ids that are not among `matched`, if there are any."""
        listed = self.exclusions.everywhere | (frozenset() if self.held_out() else self.exclusions.training)
        if not (rest := sorted(listed.difference(matched))):
            return ""
        more = f" and {len(rest) - _NAMED_AT_MOST:,} more" if len(rest) > _NAMED_AT_MOST else ""
        return f"no row of these splits has the id {', '.join(map(repr, rest[:_NAMED_AT_MOST]))}{more}"

    def distinct(self, roles: Sequence[str]) -> list[str]:
        """Return each split that has one of the roles, once."""
        return list(dict.fromkeys(entry for role in roles for entry in self.entries(role)))

    def all_entries(self) -> list[str]:
        """Return each of the corpus's own splits once, whatever its roles. There is at least one."""
        if not (entries := [entry for entry in self.distinct(ROLES) if entry not in self.held_out()]):
            raise ConfigError("No split is named. Set corpus.train, corpus.dev or corpus.test.")
        return entries

    def name(self, entry: str) -> str:
        """A path is named by its stem, with as many folders before it as tell it from the others."""
        if role := self.held_out().get(entry):
            return role
        if entry in self.held_out().values():
            return f"corpus/{entry}"
        others = set(self.distinct(ROLES)) - {entry}
        for depth in range(1, len(PurePath(bare(entry)).parts) + 1):
            if all(_tail(other, depth) != _tail(entry, depth) for other in others):
                return _tail(entry, depth)
        return redacted(entry)

    @cached_property
    def exclusions(self) -> Exclusions:
        if isinstance(self.exclude, str | Path):
            return Exclusions.read(joined(None, str(self.exclude)))
        if isinstance(self.exclude, Exclusions):
            return self.exclude
        return Exclusions(frozenset(map(str, self.exclude or ())))

    def excluded_from(self, entry: str) -> frozenset[str]:
        """Return the ids that are not read at all. Rows that may yet be held out lose only those of every split."""
        is_scored = self.held_out() or entry in self.distinct(("dev", "test"))
        return self.exclusions.everywhere | (frozenset() if is_scored else self.exclusions.training)


def _tail(entry: str, depth: int) -> str:
    path = PurePath(bare(entry).removesuffix(".gz"))
    if path.suffix.lower() in _FILE_SUFFIXES:
        path = path.with_suffix("")
    return "/".join(path.parts[-depth:]) or bare(entry)


def _line(name: str) -> str:
    is_plain = name.isprintable() and name == name.strip() and name[:1] not in ('"', "") and name != TRAINING_ONLY
    return name if is_plain else json.dumps(name)


def _id(line: str) -> str:
    if line.startswith('"'):
        with suppress(ValueError):
            return json.loads(line)
    return line
