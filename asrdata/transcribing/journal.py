"""What a job has heard so far, kept batch by batch so that a kill loses one batch at most."""

import json
import uuid
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import astuple
from pathlib import Path

from asrdata.errors import DataError
from asrdata.transcribing.transcriber import Hypothesis


class Journal:
    """A folder with a file for each process. Like a cache, it holds nothing that cannot be computed again."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._own = folder, folder / f"{uuid.uuid4().hex}.jsonl"

    def read(self) -> dict[str, Hypothesis]:
        found = {}
        for path in sorted(self._folder.glob("*.jsonl")):
            with path.open("rb") as file:
                for line in file:
                    with suppress(ValueError, TypeError):  # the line that a kill cut short
                        key, *fields = json.loads(line)
                        found[key] = Hypothesis(*fields)
        return found

    def add(self, entries: Iterable[tuple[str, Hypothesis]]) -> None:
        lines = [json.dumps([key, *astuple(hypothesis)]) + "\n" for key, hypothesis in entries]
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            with self._own.open("a", encoding="ascii") as file:
                file.writelines(lines)
        except OSError as error:
            raise DataError(f"Cannot write {self._own}: {error.strerror}.") from None
