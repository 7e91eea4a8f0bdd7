"""The summary that a run starts with."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from asrdata.batching.figures import measure
from asrdata.batching.plan import FILLER
from asrdata.corpora import Demo, SnipsDemo
from asrdata.corpora.corpus import HasRoot
from asrdata.kinds.pipeline import Pipeline
from asrdata.kinds.speech.rows import SpeechSplit
from asrdata.loading.rows import Rows
from asrdata.runtime.console import aligned
from asrdata.runtime.job import Job, global_rank
from asrdata.storage import redacted

log = logging.getLogger(__name__)

_LENGTH_UNITS = {"frames": "s", "samples": "s", "tokens": "tokens", "items": "rows"}


def announce(job: Job, pipeline: Pipeline, roles: Sequence[str], world_size: int) -> dict[str, str]:
    """Print the summary, and record the job with the fingerprints of its data."""
    if global_rank():
        return {}
    lines = summarize(pipeline, roles, world_size)
    if unused := job.settings.without_effect():
        lines["no effect"] = f"{', '.join(unused)} (set, but unused with these choices)"
    lines = redacted(lines)
    log.info("%s", aligned(lines))
    fingerprints: dict[str, Any] = {"splits": {p.name: p.fingerprint for p in pipeline.opened(roles)}}
    job.record(fingerprints | {"tokenizer": pipeline.tokenizer_fingerprint() if pipeline.has_tokenizer else None})
    return lines


def summarize(pipeline: Pipeline, roles: Sequence[str], world_size: int) -> dict[str, str]:
    root = pipeline.corpus.root if isinstance(pipeline.corpus, HasRoot) else None
    lines = {"corpus": type(pipeline.corpus).__name__ + (f" at {root}" if root else "")}
    if isinstance(pipeline.corpus, Demo | SnipsDemo):
        lines["corpus"] += " (synthetic speech)"
    for role in roles:
        for split in pipeline.opened([role]):
            sizes = pipeline.sizes(Rows([split]), role)
            total = float(sizes.lengths.sum())
            amount = {"tokens": f", {total:,.0f} tokens", "items": ""}.get(sizes.unit, f", {_hours(total)} hours")
            if isinstance(split, SpeechSplit) and (speakers := split.manifest.table.meta.get("speakers")):
                amount += f", {_counted(speakers, 'speakers')}"
            left_out = f"; {split.excluded:,} more are in corpus.exclude" if split.excluded else ""
            lines[f"{role} split" if split.name == role else f"{role} split {split.name}"] = (
                f"{_counted(len(split), pipeline.item_name)}{amount}{left_out}"
            )
    if pipeline.splits.excluded_ids and not any(split.excluded for split in pipeline.opened(roles)):
        lines["corpus.exclude"] = "none of its ids is in these splits"
    if "train" in roles and pipeline.entries("train"):
        lines |= _training(pipeline, world_size)
    evaluated = [role for role in roles if role != "train" and pipeline.entries(role)]
    if fillers := sum(int((pipeline.evaluation_plan(role, world_size).grid == FILLER).sum()) for role in evaluated):
        lines["evaluation fillers"] = f"{fillers}, which are not scored"
    return lines | pipeline.facts(roles)


def length_unit(pipeline: Pipeline) -> str:
    return _LENGTH_UNITS[pipeline.planner.draws.ceiling.unit]


def _training(pipeline: Pipeline, world_size: int) -> dict[str, str]:
    selection, plan = pipeline.selection, pipeline.planner.plan(0, world_size)
    figures, rows = measure(plan), plan.batches.rows
    lines = {
        "excluded": "; ".join(f"{count:,} {reason}" for reason, count in selection.exclusions.items()) or "none",
        "batching": f"{type(pipeline.batching).__name__}, {type(pipeline.sampler).__name__.lower()} over "
        f"{_counted(world_size, 'ranks')}: {_counted(figures.steps, 'steps')} per epoch",
        "batch size": f"{rows.mean():.1f} per rank on average ({rows.min()} to {rows.max()}), "
        f"{rows.sum() / figures.steps:.1f} in all; "
        f"the largest is {figures.largest_batch_cost:,.1f} {length_unit(pipeline)} padded",
        "padding": f"{figures.padding:.1%}; step efficiency {figures.step_efficiency:.1%}",
        "each epoch": f"{_counted(figures.dropped, pipeline.item_name)} dropped by the batching, "
        f"{_counted(figures.fillers, 'fillers')}",
    }
    if figures.halved_share:
        lines["half-batch rule"] = f"{figures.halved_share:.0%} of the batches are halved"
    if selection.over_budget:
        long = _counted(selection.over_budget, pipeline.item_name)
        lines["over budget"] = f"{long}, each in a batch of its own (batching.oversize=alone)"
    if pipeline.splits.weights:
        distinct = len(np.unique(plan.items.rows))
        lines["weights"] = (
            f"{len(plan.items.rows) - distinct:,} repeats per epoch; {len(selection.kept) - distinct:,} "
            f"{pipeline.item_name} sit out of each"
        )
    return lines


def _counted(count: int, plural: str) -> str:
    return f"{count:,} {plural.removesuffix('s') if count == 1 else plural}"


def _hours(seconds: float) -> str:
    return f"{seconds / 3600:,.{2 if seconds >= 360 else 4}f}"
