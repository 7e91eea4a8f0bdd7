"""Checking every utterance of a corpus, and the splits against each other."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from asrdata.core.engine import Engine
from asrdata.errors import DataError
from asrdata.manifest.corpus import Utterance
from asrdata.manifest.scan import pairing_fault
from asrdata.pipelines.speech.pipeline import SpeechPipeline
from asrdata.tasks.check.decoding import decode_rows
from asrdata.tasks.check.dry_run import Rebuild, dry_run
from asrdata.tasks.check.overlap import audio_problems, shared_sentences, shared_speakers
from asrdata.tasks.check.rows import CheckedRow, Problem
from asrdata.tasks.check.text import text_problems
from asrdata.text.none import NoTokenizer


def check_corpus(
    pipeline: SpeechPipeline, rebuild: Rebuild, engine: Engine, parts: Path
) -> tuple[list[Problem], list[CheckedRow]]:
    """Return every problem, and every utterance. One fault never hides another."""
    rows, problems = _list(pipeline)
    faults, fingerprints = decode_rows(rows, parts, engine, pipeline.cache)
    problems += faults
    if not isinstance(pipeline.vocabulary.given, NoTokenizer):
        problems += _untranscribed(rows)
    problems += text_problems(rows, pipeline)
    problems += [*_duplicates(rows), *_mixed_rates(rows)]
    if not any(problem.kind == "unreadable_split" for problem in problems):
        bad = {problem.id for problem in problems if problem.severity == "error" and problem.id}
        problems += dry_run(pipeline, rebuild, rows, bad)
    scored = set(map(pipeline.splits.name, pipeline.splits.distinct(("dev", "test"))))
    evaluated = [row.split in scored for row in rows]
    problems += audio_problems(rows, fingerprints, evaluated)
    problems += [*shared_sentences(rows, evaluated), *shared_speakers(rows, evaluated)]
    distinct = {(p.kind, p.split, p.id, p.file, not p.id and p.message): p for p in problems}
    return list(distinct.values()), rows


def _list(pipeline: SpeechPipeline) -> tuple[list[CheckedRow], list[Problem]]:
    rows: list[CheckedRow] = []
    problems: list[Problem] = []
    excluded: list[str] = []
    corrector = pipeline.opener.corrector
    for split in pipeline.splits.all_entries():
        listing, name, before = pipeline.opener.listing(split), pipeline.splits.name(split), len(rows)
        is_training = split in pipeline.splits.entries("train")
        warnings: list[str] = []
        try:
            for utterance in listing.utterances(excluded.append, warnings.append):
                corrected = corrector.utterance(listing, utterance) if corrector else utterance
                rows.append(CheckedRow(name, is_training, listing.corpus, corrected))
            if len(rows) == before:
                raise DataError(f"The split {name!r} is empty.")
        except DataError as error:
            unchecked = " The rest of the split was not checked." if len(rows) > before else ""
            problems.append(Problem(kind="unreadable_split", split=name, message=f"{error}{unchecked}"))
        problems += [Problem(kind="unread_data", split=name, message=warning) for warning in warnings]
    if fault := pipeline.splits.unmatched(excluded):
        problems.append(Problem(kind="unmatched_exclusion", split="", message=f"corpus.exclude: {fault}"))
    if corrector and (fault := corrector.unmatched()):
        problems.append(Problem(kind="unmatched_correction", split="", message=f"corpus.corrections: {fault}"))
    return rows, problems


def _untranscribed(rows: list[CheckedRow]) -> Iterator[Problem]:
    """A split with no transcript at all is no mistake: it may be noise, or wait to be transcribed."""
    transcribed = {row.split for row in rows if row.utterance.text is not None}
    told = set()
    for row in rows:
        utterance = row.utterance
        if utterance.text is None and utterance.audio is not None and not utterance.fault:
            message = pairing_fault(utterance) or ""
            if row.split in transcribed:
                yield row.problem("missing_transcript", message)
            elif row.split not in told:
                told.add(row.split)
                message = f"No row has a transcript, so the split cannot be trained on or scored. {message}"
                yield Problem(kind="no_transcripts", split=row.split, message=message)


def _duplicates(rows: list[CheckedRow]) -> Iterator[Problem]:
    first: dict[tuple[str, str], Utterance] = {}
    for row in (row for row in rows if row.utterance.audio or not row.utterance.fault):
        earlier = first.setdefault(("" if row.is_training else row.split, row.utterance.id), row.utterance)
        if earlier is not row.utterance:
            yield row.problem("duplicate_id", f"its id is a duplicate of the one at {earlier.origin or earlier.audio}")


def _mixed_rates(rows: list[CheckedRow]) -> Iterator[Problem]:
    for usual, _ in Counter(row.rate for row in rows if row.rate).most_common(1):
        for row in rows:
            if row.rate not in (0, usual):
                yield row.problem("mixed_rates", f"its sample rate is {row.rate} Hz, and most are {usual} Hz")
