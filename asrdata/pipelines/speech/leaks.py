"""What keeps a score honest: its audio was not trained on, and its references are not a model's."""

from collections.abc import Iterator, Sized
from itertools import groupby
from typing import TYPE_CHECKING

import numpy as np

from asrdata.core.fingerprints import fingerprint
from asrdata.corpora.paths import EVALUATION, TRAINING
from asrdata.formats.delimited import column_key
from asrdata.manifest.corpus import HasRoot
from asrdata.manifest.history import SPAN, History, list_name, shared_spans, spans_of
from asrdata.manifest.holdout import model_labelled
from asrdata.manifest.splits import ROLES
from asrdata.pipelines.columns import by_column
from asrdata.pipelines.speech.rows import SpeechSplit
from asrdata.text.none import NoTokenizer

if TYPE_CHECKING:
    from asrdata.pipelines.speech.pipeline import SpeechPipeline

SCORED = ROLES[1:]
_MOST_EMPTY = 0.2  # of a split's rows
_SPLIT_COLUMNS = ("split", "subset", "set", "partition", "fold", "data_split")


def history_after_training(pipeline: "SpeechPipeline") -> History:
    """Return the model's history once it has trained on this pipeline's rows."""
    trained = _spans(pipeline, "train")[pipeline.selection.keep]
    held_out = pipeline.splits.held_out().items()
    spans = {
        role: np.array(spans_of(pipeline.opener.split(entry).manifest, pipeline.cache)) for entry, role in held_out
    }
    return pipeline.history.followed_by(History(trained, spans))


def check_training_lists(pipeline: "SpeechPipeline") -> None:
    """One list may hold all of a corpus's splits, with a column that tells them apart."""
    check_transcribed(pipeline, "train")
    rows = pipeline.rows("train")
    for name in {name for split in rows.splits for name in split.manifest.column_names}:
        if column_key(name) not in _SPLIT_COLUMNS or column_key(name) in map(column_key, pipeline.filter.where or ()):
            continue
        values = by_column(rows, name, pipeline.cache).names
        training, scored = (next(filter(kind.fullmatch, values), None) for kind in (TRAINING, EVALUATION))
        if training and scored:
            pipeline.allow.require(
                "evaluation_rows",
                f"corpus.train has rows whose {name} is {scored!r}, and they would be trained on. Set "
                f"'filter.where={{{name}:[{training}]}}', and give those rows to corpus.dev or corpus.test as a list.",
            )


def check_transcribed(pipeline: "SpeechPipeline", role: str, *, is_scored: bool = False) -> None:
    """A few rows without words may be silence or noise. Many are a list that is only half transcribed."""
    needs_texts = is_scored or not isinstance(pipeline.vocabulary.given, NoTokenizer)
    for split in pipeline.rows(role).splits if needs_texts else ():
        is_empty = (
            (np.diff(split.manifest.texts.offsets) == 0) & split.manifest.has_text & (split.manifest.reviewed == 0)
        )
        rows = np.flatnonzero(is_empty & ~model_labelled(split.manifest) if is_empty.any() else is_empty)
        if len(rows) > max(2, _MOST_EMPTY * len(split)):
            pipeline.allow.require(
                "empty_transcripts",
                f"{_count(rows, split)} have an empty transcript, such as {split.id(rows[0])}, and would count as "
                "having no speech. Transcribe them, or leave them out.",
            )


def check_references(pipeline: "SpeechPipeline", role: str) -> None:
    check_transcribed(pipeline, role)
    for split in pipeline.rows(role).splits:
        if len(rows := np.flatnonzero(model_labelled(split.manifest))):
            pipeline.allow.require(
                "model_labelled",
                f"{_count(rows, split)} are model-labelled, such as {split.id(rows[0])}, and a model cannot be scored "
                "against a model's words. Correct or confirm the rows in task=review, or score other ones.",
            )


def shared_rows(pipeline: "SpeechPipeline", role: str) -> Iterator[tuple[SpeechSplit, int, SpeechSplit, int]]:
    """Yield each of the role's rows with each training row that has its audio."""
    if not pipeline.entries(role):
        return
    rows, trained = pipeline.rows("train"), _spans(pipeline, "train")
    trained[~pipeline.selection.keep] = 0
    for split in pipeline.rows(role).splits:
        for row, others in shared_spans(spans_of(split.manifest, pipeline.cache), trained).items():
            yield from ((split, row, *rows.locate(other)) for other in others.tolist())


def check_not_in_training(pipeline: "SpeechPipeline", role: str) -> None:
    for _, pairs in groupby(shared_rows(pipeline, role), lambda pair: pair[0].name):
        (split, row, twin, number), *rest = pairs
        remedy = "Set corpus.split_by=recording" if split.parents else f"Hold out with corpus.{role}_fraction instead"
        pipeline.allow.require(
            "shared_audio",
            f"{_count({row, *(pair[1] for pair in rest)}, split)} use audio that is also trained on, which would "
            f"flatter the score: {split.id(row)} and {twin.id(number)} of {twin.name} both have that of "
            f"{split.manifest.location(row)}. {remedy}, or run task=check, whose exclude.txt drops the training side.",
        )


def check_not_in_history(pipeline: "SpeechPipeline", role: str) -> None:
    """Compare the role's splits with what the model was trained on before this job."""
    history = pipeline.history
    for entry in pipeline.entries(role):
        split = pipeline.opener.split(entry)
        if _may_be_in_lists(pipeline, entry, history):
            pipeline.allow.require(
                "shared_audio",
                f"The checkpoint was trained on the list that {split.name} comes from. It is from a release that "
                "kept no record of the rows, and they may be among these. Score the unchanged lists, or other audio.",
            )
        spans = spans_of(split.manifest, pipeline.cache) if len(history.trained) else np.empty(0, SPAN)
        if len(rows := np.flatnonzero(history.has_trained_on(spans))):
            pipeline.allow.require(
                "shared_audio",
                f"{_count(rows, split)} use audio that the model was trained on, such as {split.id(rows[0])} "
                f"({split.manifest.location(rows[0])}), which would flatter the score. Score other audio, or leave "
                "them out with corpus.exclude.",
            )


def _may_be_in_lists(pipeline: "SpeechPipeline", entry: str, history: History) -> bool:
    corpus, is_held_out = pipeline.corpus, entry in pipeline.splits.held_out()
    root = corpus.root if isinstance(corpus, HasRoot) else None
    sources = pipeline.entries("train") if is_held_out else [entry]
    if not any(list_name(type(corpus).__name__, root, source) in history.lists for source in sources):
        return False
    return not is_held_out or history.corpus != fingerprint([s.fingerprint for s in pipeline.rows("train").splits])


def _spans(pipeline: "SpeechPipeline", role: str) -> np.ndarray:
    return np.concatenate([spans_of(split.manifest, pipeline.cache) for split in pipeline.rows(role).splits])


def _count(rows: Sized, split: SpeechSplit) -> str:
    return f"{len(rows):,} of the {len(split):,} rows of {split.name}"
