"""The summary that a run starts with."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from asrdata.batching.figures import measure
from asrdata.batching.plan import FILLER
from asrdata.datamodules import DataModule
from asrdata.jobs.console import aligned
from asrdata.jobs.job import Job, global_rank
from asrdata.loading.source import Rows

log = logging.getLogger(__name__)

_LENGTH_UNITS = {"frames": "s", "samples": "s", "tokens": "tokens", "items": "rows"}


def announce(job: Job, data: DataModule, roles: Sequence[str], world_size: int) -> dict[str, str]:
    """Print the summary, and record the job with the fingerprints of its data."""
    if global_rank():
        return {}
    lines = summarize(data, roles, world_size)
    if unused := job.settings.without_effect():
        lines["no effect"] = f"{', '.join(unused)} (set, but unused with these choices)"
    log.info("%s", aligned(lines))
    fingerprints: dict[str, Any] = {"splits": {p.name: p.fingerprint for p in data.parts(roles)}}
    job.record(fingerprints | {"tokenizer": data.tokenizer_fingerprint()})
    return lines


def summarize(data: DataModule, roles: Sequence[str], world_size: int) -> dict[str, str]:
    root = getattr(data.corpus, "root", None)
    lines = {"corpus": type(data.corpus).__name__ + (f" at {root}" if root else "")}
    if "Demo" in lines["corpus"].partition(" ")[0]:
        lines["corpus"] += " (synthetic speech)"
    for role in roles:
        for part in data.rows(role).parts:
            sizes = data.sizes(Rows([part]), training=False)
            total = float(sizes.lengths.sum())
            amount = {"tokens": f", {total:,.0f} tokens", "items": ""}.get(sizes.unit, f", {_hours(total)} hours")
            left_out = f"; {part.excluded:,} more are in corpus.exclude" if part.excluded else ""
            lines[f"{role} split" if part.name == role else f"{role} split {part.name}"] = (
                f"{_counted(len(part), data.item_name)}{amount}{left_out}"
            )
    if data.splits.excluded_ids and not any(part.excluded for part in data.parts(roles)):
        lines["corpus.exclude"] = "none of its ids is in these splits"
    if "train" in roles and data.splits.entries("train"):
        lines |= _training(data, world_size)
    evaluated = [role for role in roles if role != "train" and data.splits.entries(role)]
    if fillers := sum(int((data.evaluation_plan(role, world_size).grid == FILLER).sum()) for role in evaluated):
        lines["evaluation fillers"] = f"{fillers}, which are not scored"
    return lines | data.facts(roles)


def length_unit(data: DataModule) -> str:
    return _LENGTH_UNITS[data.planner.draws.ceiling.unit]


def _training(data: DataModule, world_size: int) -> dict[str, str]:
    selection, plan = data.selection, data.planner.plan(0, world_size)
    figures, rows = measure(plan), plan.batches.rows
    lines = {
        "excluded": "; ".join(f"{count:,} {reason}" for reason, count in selection.exclusions.items()) or "none",
        "batching": f"{type(data.batching).__name__}, {type(data.sampler).__name__.lower()} over "
        f"{_counted(world_size, 'ranks')}: {_counted(figures.steps, 'steps')} per epoch",
        "batch size": f"{rows.mean():.1f} per rank on average ({rows.min()} to {rows.max()}), "
        f"{rows.sum() / figures.steps:.1f} in all; "
        f"the largest is {figures.largest_batch_cost:,.1f} {length_unit(data)} padded",
        "padding": f"{figures.padding:.1%}; step efficiency {figures.step_efficiency:.1%}",
        "each epoch": f"{_counted(figures.dropped, data.item_name)} dropped by the batching, "
        f"{_counted(figures.fillers, 'fillers')}",
    }
    if figures.halved_share:
        lines["half-batch rule"] = f"{figures.halved_share:.0%} of the batches are halved"
    if selection.over_budget:
        lines["over budget"] = (
            f"{_counted(selection.over_budget, data.item_name)}, each in a batch of its own (batching.oversize=alone)"
        )
    if data.splits.weights:
        distinct = len(np.unique(plan.items.rows))
        lines["weights"] = (
            f"{len(plan.items.rows) - distinct:,} repeats per epoch; {len(selection.kept) - distinct:,} "
            f"{data.item_name} sit out of each"
        )
    return lines


def _counted(count: int, plural: str) -> str:
    return f"{count:,} {plural.removesuffix('s') if count == 1 else plural}"


def _hours(seconds: float) -> str:
    return f"{seconds / 3600:,.{2 if seconds >= 360 else 4}f}"
