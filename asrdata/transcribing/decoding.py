"""Decoding a corpus's windows as a job for `core.runner`, with each recording in one language."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import groupby, islice
from operator import itemgetter
from typing import TYPE_CHECKING, Any

import numpy as np

from asrdata.batching.plan import Request
from asrdata.core.engine import Engine
from asrdata.core.fingerprints import fingerprint
from asrdata.core.parallel import prefetched
from asrdata.core.runner import PartFiles, as_keys, run_rows
from asrdata.formats.segments import TimedWord
from asrdata.loading.batch import Source
from asrdata.loading.loader import EvalLoader
from asrdata.loading.rows import Rows
from asrdata.loading.settings import LoaderSettings
from asrdata.manifest.freshness import some_files
from asrdata.pipelines.speech.detection import recording_key
from asrdata.pipelines.speech.rows import SpeechSplit
from asrdata.transcribing.keys import row_keys
from asrdata.transcribing.transcriber import Hypothesis

if TYPE_CHECKING:
    from asrdata.transcribing.recognizer import Recognizer

_RESULT_VERSION = 5  # raise it when the fields of a hypothesis, or how they are computed, change
# A window keeps a language other than its recording's only if it is long, and decodes that much better in it.
_OTHER_LANGUAGE_SECONDS, _OTHER_LANGUAGE_CONFIDENCE = 5.0, 0.15


_Batch = tuple[int, Request]  # with the number of its source


class DecodingJob:
    """A chunk is one batch, so a kill loses no more. Every row of `splits` fits the model."""

    def __init__(self, recognizer: "Recognizer", splits: Sequence[SpeechSplit]) -> None:
        self._recognizer, self._splits, self._cache = recognizer, splits, recognizer.pipeline.cache
        keys = (key for split in splits for key in row_keys(split.manifest, range(len(split)), self._cache))
        self.keys = as_keys(fingerprint(_RESULT_VERSION, key) for key in keys)
        self.seconds = np.nan_to_num(np.concatenate([[], *(split.manifest.durations for split in splits)]), nan=1)
        self._sources: list[Source[SpeechSplit]] = []

    def run(self, parts: PartFiles, engine: Engine, description: str) -> None:
        inputs = [*self._recognizer.files, *some_files(split.manifest for split in self._splits)]
        inputs += [str(split.copied_store.folder) for split in self._splits if split.copied_store]
        run_rows(self, parts, engine, description, model=self._recognizer.needs(), inputs=inputs)

    def chunks(self, rows: np.ndarray) -> Iterator[tuple[np.ndarray, _Batch]]:
        for split, span in zip(self._splits, Rows(self._splits).spans, strict=True):
            if len(own := rows[(span.start <= rows) & (rows < span.stop)]):
                left = split if len(own) == len(split) else self._select(split, own - span.start)
                pipeline = self._recognizer.pipeline.over([left])
                self._sources.append(pipeline.source("predict"))
                for request in pipeline.evaluation_plan("predict", 1).requests(0):
                    yield own[request.rows], (len(self._sources) - 1, request)

    def work(self) -> "_Decoder":
        return _Decoder(self._recognizer, self._sources, self._recognizer.pipeline.loader)

    def name(self, row: int) -> str:
        split, own = Rows(self._splits).locate(row)
        return f"{split.id(own)} ({split.manifest.location(own)})"

    def hypotheses(self, parts: PartFiles) -> Iterator[tuple[SpeechSplit, int, Hypothesis]]:
        """Yield the results in the corpus's order."""
        results = parts.read(self.keys)
        for split in self._splits:
            for row, saved in enumerate(islice(results, len(split))):
                yield split, row, Hypothesis(**saved | {"words": [TimedWord(*word) for word in saved["words"]]})

    def in_languages(self, languages: Mapping[str, Mapping[int, str]]) -> "DecodingJob":
        """Return the job that decodes some rows again. `languages` has theirs under each split's name."""
        splits = []
        for split in (split for split in self._splits if split.name in languages):
            some = self._select(split, np.array(list(languages[split.name])))
            manifest = some.manifest.with_values("languages", list(languages[split.name].values()), self._cache)
            splits.append(replace(some, manifest=manifest))
        return DecodingJob(self._recognizer, splits)

    def _select(self, split: SpeechSplit, rows: np.ndarray) -> SpeechSplit:
        manifest = split.manifest.select(rows, self._cache)
        return replace(split, manifest=manifest, fingerprint=manifest.fingerprint, parents=(split,))


@dataclass
class _Requests:
    """Some batches of a plan, for a loader."""

    batches: Sequence[Request] = ()

    @property
    def steps(self) -> int:
        return len(self.batches)

    def requests(self, rank: int) -> Iterator[Request]:
        """Shards' chunks that none of them needs are not fetched ahead."""
        needed = {row for request in self.batches for row in request.chunks}
        return (replace(one, next_chunks=tuple(filter(needed.__contains__, one.next_chunks))) for one in self.batches)


class _Decoder:
    """What a worker is sent."""

    def __init__(
        self, recognizer: "Recognizer", sources: Sequence[Source[SpeechSplit]], loader: LoaderSettings
    ) -> None:
        self._recognizer, self._sources, self._settings = recognizer, sources, loader
        self._requests, self._loaders = _Requests(), dict[int, EvalLoader]()

    def __call__(self, batches: Sequence[_Batch]) -> Iterator[list[Any]]:
        self._recognizer.to_device()
        for number, some in groupby(batches, itemgetter(0)):
            source, self._requests.batches = self._sources[number], [request for _, request in some]
            if number not in self._loaders:  # kept between calls, with its own workers
                self._loaders = {number: EvalLoader(source, self._settings, lambda: (0, 1), lambda _: self._requests)}
            loader = self._loaders[number].for_device(self._recognizer.device)
            loaded = loader if loader.num_workers else prefetched(loader)
            for batch, request in zip(loaded, self._requests.batches, strict=True):
                hypotheses = self._recognizer.decode(batch)
                yield [asdict(hypotheses[source.rows.id(row)]) for row in request.rows]


def decode_splits(
    recognizer: "Recognizer", splits: Sequence[SpeechSplit], parts: PartFiles, engine: Engine
) -> Iterator[tuple[SpeechSplit, int, Hypothesis]]:
    """Decode every row now. All ranks call it, and the first may read the results.

    A row that names no language is decoded in the one that the model detects in it. Where that is not the language of
    most of its recording, it is decoded again.
    """
    (first := DecodingJob(recognizer, splits)).run(parts, engine, "Decoding")
    odd = engine.from_first(lambda: _outvoted(first.hypotheses(parts)))
    (second := first.in_languages(odd)).run(parts, engine, "Decoding in each recording's language")

    def results() -> Iterator[tuple[SpeechSplit, int, Hypothesis]]:
        again = second.hypotheses(parts)
        for split, row, one in first.hypotheses(parts):
            if row in odd.get(split.name, ()):
                other, is_long = next(again)[2], split.manifest.durations[row] >= _OTHER_LANGUAGE_SECONDS
                one = one if is_long and one.confidence > other.confidence + _OTHER_LANGUAGE_CONFIDENCE else other
            yield split, row, one

    return results()


def _outvoted(decoded: Iterator[tuple[SpeechSplit, int, Hypothesis]]) -> dict[str, dict[int, str]]:
    """Return, by split and row, the language of the recording where the model detected another."""
    odd = defaultdict[str, dict[int, str]](dict)
    votes, detected = defaultdict[Any, Counter[str]](Counter), defaultdict[Any, array](lambda: array("q"))
    for split, row, one in decoded:
        if one.language and one.text and not split.manifest.languages.text(row):
            recording = split.name, recording_key(split.manifest, row)
            votes[recording][one.language] += split.manifest.durations[row] * one.confidence
            detected[recording, one.language].append(row)
    for (recording, language), rows in detected.items():
        if (usual := votes[recording].most_common(1)[0][0]) != language:
            odd[recording[0]] |= dict.fromkeys(rows, usual)
    return {name: dict(sorted(rows.items())) for name, rows in odd.items()}
