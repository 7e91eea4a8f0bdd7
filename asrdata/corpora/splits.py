"""Which splits are trained on, validated on and tested on."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePath

from asrdata.errors import ConfigError, check_range
from asrdata.formats.lines import read_lines
from asrdata.storage import bare, joined, redacted

ROLES = ("train", "dev", "test")
_FILE_SUFFIXES = (
    *(".json", ".jsonl", ".csv", ".tsv", ".txt", ".scp", ".ark", ".mat", ".manifest"),
    *(".parquet", ".arrow", ".tar", ".tgz", ".list"),
)


@dataclass(frozen=True, kw_only=True)
class Splits:
    """`weights` has one number per training split: how often each of its rows appears in an epoch.

    `exclude` is a file with one id per line, or a list of ids, to leave out of every split. `columns` names the
    further columns that batches carry. `balance_by` samples the groups of a column by their hours to the power
    1 / `temperature`.
    """

    train: Sequence[str] = ()
    dev: Sequence[str] = ()
    test: Sequence[str] = ()
    weights: Sequence[float] | None = None
    exclude: str | Path | Sequence[str] | None = None
    columns: Sequence[str] = ()
    balance_by: str | None = None
    temperature: float | None = None
    recheck: bool = False

    def __post_init__(self) -> None:
        for role in ROLES:
            for entry, count in Counter(self.entries(role)).items():
                if count > 1:
                    raise ConfigError(
                        f"corpus.{role} lists {redacted(entry)!r} twice. To repeat it, use corpus.weights."
                    )
        if self.weights is not None and len(self.weights) != len(self.entries("train")):
            raise ConfigError(
                f"corpus.weights has {len(self.weights)} numbers, and corpus.train has "
                f"{len(self.entries('train'))} splits. Give one weight per split."
            )
        for weight in self.weights or ():
            check_range("corpus.weights", weight, 0, 1000)

    def entries(self, role: str) -> list[str]:
        chosen = getattr(self, role)
        return [str(chosen)] if isinstance(chosen, str | Path) else [str(entry) for entry in chosen]

    def distinct(self, roles: Sequence[str]) -> list[str]:
        """Return each split that has one of the roles, once."""
        return list(dict.fromkeys(entry for role in roles for entry in self.entries(role)))

    def all_entries(self) -> list[str]:
        """Return each split once, whatever its roles. There is at least one."""
        if not (entries := self.distinct(ROLES)):
            raise ConfigError("No split is named. Set corpus.train, corpus.dev or corpus.test.")
        return entries

    def name(self, entry: str) -> str:
        """A path is named by its stem, with as many folders before it as tell it from the others."""
        others = set(self.distinct(ROLES)) - {entry}
        for depth in range(1, len(PurePath(bare(entry)).parts) + 1):
            if all(_tail(other, depth) != _tail(entry, depth) for other in others):
                return _tail(entry, depth)
        return redacted(entry)

    @cached_property
    def excluded_ids(self) -> frozenset[str]:
        if isinstance(self.exclude, str | Path):
            return frozenset(line for _, line in read_lines(joined(None, str(self.exclude))))
        return frozenset(map(str, self.exclude or ()))


def _tail(entry: str, depth: int) -> str:
    path = PurePath(bare(entry).removesuffix(".gz"))
    if path.suffix.lower() in _FILE_SUFFIXES:
        path = path.with_suffix("")
    return "/".join(path.parts[-depth:]) or bare(entry)
