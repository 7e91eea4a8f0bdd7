"""Reading a scored run back from its folder."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from asrdata.errors import DataError
from asrdata.scoring.hypotheses import FILE_NAME, Row

_TEXTS = ("split", "id", "reference", "hypothesis")
_SLOT_TAG = re.compile(r"[BE]-\S+")


@dataclass(frozen=True)
class ScoredRun:
    folder: Path
    result: dict[str, Any]  # empty if there are only hypotheses
    splits: dict[str, dict[str, Row]]  # by id

    @classmethod
    def read(cls, path: str | Path) -> Self:
        """`path` is a job's folder, or a file in it."""
        if not (path := Path(path).expanduser()).exists():
            raise DataError(f"task.runs: {path} does not exist.")
        folder = path if path.is_dir() else path.parent
        file = path if path.suffix == ".jsonl" and path.is_file() else folder / FILE_NAME
        described = folder / "result.json"
        result = _parsed(_text(described), described) if file.name == FILE_NAME and described.exists() else {}
        if result.get("error"):
            raise DataError(f"task.runs: the job in {folder} failed, so it has no scores: {result['error']}")
        if not file.is_file():
            job = min(folder.glob(f"*/{FILE_NAME}"), default=None)
            remedy = f"Name one of its jobs, such as {job.parent}." if job else "Name a job that scored speech."
            raise DataError(f"task.runs: {folder} has no {FILE_NAME}. {remedy}")
        splits: dict[str, dict[str, Row]] = {}
        for number, line in enumerate(_text(file).split("\n"), 1):
            if line.strip():
                row = _parsed(line, f"{file}, line {number},")
                if missing := next((key for key in _TEXTS if not isinstance(row.get(key), str)), None):
                    raise DataError(f"{file}, line {number}, has no text under {missing!r}. Score the run again.")
                if splits.setdefault(row["split"], {}).setdefault(row["id"], row) is not row:
                    raise DataError(f"{file}, line {number}, repeats the id {row['id']}. Score the run again.")
        if not splits:
            raise DataError(f"{file} is empty. Score the run again.")
        return cls(folder if file.name == FILE_NAME else file, result, splits)

    @property
    def normalizer(self) -> str | None:
        """The first release had none."""
        return self.result.get("scoring", {}).get("normalizer", "none") if self.result else None

    def words(self, split: str, name: str, side: str) -> list[str]:
        words = self.splits[split][name][side].split()
        has_tags = "slot_type_f1" in self.result.get("splits", {}).get(split, {})
        return [word for word in words if not _SLOT_TAG.fullmatch(word)] if has_tags else words


def _text(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise DataError(f"Cannot read {file}: {error.strerror}.") from None
    except UnicodeError:
        raise DataError(f"{file} is not UTF-8 text. Save it as that, or score the run again.") from None


def _parsed(text: str, where: object) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        value = None
    if not isinstance(value, dict):
        raise DataError(f"{where} is not a JSON object. Score the run again.")
    return value
