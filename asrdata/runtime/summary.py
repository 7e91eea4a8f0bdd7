"""The summary that a run starts with."""

import logging
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from asrdata.batching.figures import measure, window_fill
from asrdata.batching.plan import FILLER, Plan
from asrdata.batching.population import row_blocks
from asrdata.batching.windowed.plan import WindowedPlan
from asrdata.corpora import Demo, SnipsDemo
from asrdata.io import redacted
from asrdata.loading.rows import Rows, Split
from asrdata.manifest.corpus import HasRoot
from asrdata.pipelines.pipeline import Pipeline
from asrdata.pipelines.speech.checks import hours
from asrdata.pipelines.speech.rows import SpeechSplit
from asrdata.runtime.console import aligned
from asrdata.runtime.job import Job

log = logging.getLogger(__name__)


def announce(job: Job, pipeline: Pipeline, roles: Sequence[str], world_size: int, *unused: str) -> dict[str, str]:
    """Print the summary, and record the job with its data's fingerprints. `unused` adds to the task's `unused_keys`."""
    if not job.is_first:
        return {}
    lines = summarize(pipeline, roles, world_size) | job.facts
    if idle := job.keys_without_effect(pipeline, *unused):
        lines["no effect"] = f"{', '.join(idle)} (set, but unused with these choices)"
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
            amount = amount_in(pipeline, split, role)
            if isinstance(split, SpeechSplit) and (speakers := split.manifest.meta["speakers"]):
                amount += f", {counted(speakers, 'speakers')}"
            reason = "excluded" if pipeline.splits.corrections else "in corpus.exclude"
            left_out = f"; {split.excluded:,} more are {reason}" if split.excluded else ""
            if role != "train" and isinstance(split, SpeechSplit) and (count := split.manifest.meta["left_out"]):
                left_out += f"; {count:,} model-labelled rows of its speakers are left out"
            label = f"{role} split" if split.name == role else f"{role} split {split.name}"
            lines[label.removeprefix("predict ")] = f"{counted(len(split), pipeline.item_name)}{amount}{left_out}"
    if pipeline.splits.exclusions.everywhere and not any(split.excluded for split in pipeline.opened(roles)):
        lines["corpus.exclude"] = "none of its ids is in these splits"
    if corrector := pipeline.opener.corrector:
        lines["corrections"] = corrector.summary()
    if "train" in roles and pipeline.entries("train"):
        lines |= describe_training(pipeline, world_size)
    evaluated = [role for role in roles if role != "train" and pipeline.entries(role) and world_size > 1]
    if fillers := sum(int((pipeline.evaluation_plan(role, world_size).grid == FILLER).sum()) for role in evaluated):
        lines["evaluation fillers"] = f"{fillers}, which are not scored"
    return lines | pipeline.builder.facts(roles)


_LENGTH_UNITS = {"frames": "s", "samples": "s", "tokens": "tokens", "items": "rows"}
_MEASURED_ROWS = 500_000  # of a windowed plan
_LISTED_GROUPS = 120


def describe_training(pipeline: Pipeline, world_size: int) -> dict[str, str]:
    excluded = {"excluded": "; ".join(_excluded(pipeline)) or "none"}
    if pipeline.planning.lacks_budget:
        return excluded | {"batching": "Budget, with the largest that fits, which is found when training starts"}
    selection, schedule = pipeline.selection, pipeline.planner.plan(0, world_size)
    plan = schedule.whole(_MEASURED_ROWS) if isinstance(schedule, WindowedPlan) else schedule
    figures, rows = measure(plan), plan.batches.rows
    measured = "each epoch" if plan.steps == schedule.steps else f"first {plan.steps:,} steps"
    lines = excluded | {
        "batching": f"{type(pipeline.batching).__name__}, {type(pipeline.sampler).__name__.lower()} over "
        f"{counted(world_size, 'ranks')}: {counted(schedule.steps, 'steps')} per epoch",
        "batch size": f"{rows.mean():.1f} per rank on average ({rows.min()} to {rows.max()}), "
        f"{rows.sum() / figures.steps:.1f} in all; "
        f"the largest is {figures.largest_batch_cost:,.1f} {length_unit(pipeline)} padded",
        "padding": f"{figures.padding:.1%}; step efficiency {figures.step_efficiency:.1%}",
        measured: f"{counted(figures.dropped, pipeline.item_name)} dropped by the batching, "
        f"{counted(figures.fillers, 'fillers')}",
    }
    if isinstance(schedule, WindowedPlan):
        lines |= _windows(pipeline, schedule)
    elif pipeline.planning.inputs.is_chunked:
        lines["plan"] = "over the whole corpus, so every rank fetches every chunk"
    if figures.halved_share:
        lines["half-batch rule"] = f"{figures.halved_share:.0%} of the batches are halved"
    if selection.over_budget:
        long = counted(selection.over_budget, pipeline.item_name)
        lines["over budget"] = f"{long}, each in a batch of its own (batching.oversize=alone)"
    if pipeline.splits.weights and plan.steps == schedule.steps:
        distinct = len(np.unique(plan.items.rows))
        lines["weights"] = (
            f"{len(plan.items.rows) - distinct:,} repeats per epoch; {np.count_nonzero(selection.keep) - distinct:,} "
            f"{pipeline.item_name} sit out of each"
        )
    return lines | _packing(pipeline, plan) | _balance(pipeline)


def exclusions(pipeline: Pipeline) -> dict[str, Any]:
    """Return what `result.json` says of the rows that training leaves out."""
    selection = pipeline.selection
    if length_unit(pipeline) != "s":
        return {"exclusions": selection.exclusions}
    lost = {reason: seconds / 3600 for reason, seconds in selection.excluded_lengths.items()}
    return {"exclusions": selection.exclusions, "excluded_hours": lost, "training_hours": selection.kept_length / 3600}


def amount_in(pipeline: Pipeline, split: Split, role: str) -> str:
    """Return what follows the count of a split's rows."""
    if isinstance(split, SpeechSplit) and not split.manifest.holds_features:  # which needs no transcript tokenized
        return f", {_amount(float(split.manifest.durations.sum()), 's')}"
    total, unit = 0.0, "items"
    for sizes in map(pipeline.builder.plan_inputs(Rows([split]), role).sizes_of, row_blocks(len(split))):
        total, unit = total + float(sizes.lengths.sum()), sizes.unit
    return "" if unit == "items" else f", {_amount(total, _LENGTH_UNITS[unit])}"


def length_unit(pipeline: Pipeline) -> str:
    return _LENGTH_UNITS[pipeline.selection.largest.unit]


def window_seconds(pipeline: Pipeline) -> float | None:
    """Return the seconds that a row has space for, where rows are packed or padded to one length."""
    packer = pipeline.planning.packer
    return packer.seconds if packer else pipeline.selection.largest.padded_length


def counted(count: int, plural: str) -> str:
    return f"{count:,} {plural.removesuffix('s') if count == 1 else plural}"


def _excluded(pipeline: Pipeline) -> Iterator[str]:
    selection = pipeline.selection
    total = selection.kept_length + sum(selection.excluded_lengths.values())
    for reason, count in selection.exclusions.items():
        lost = selection.excluded_lengths[reason]
        amount = f" ({hours(lost)}, {lost / total:.1%} of the audio)" if length_unit(pipeline) == "s" else ""
        yield f"{count:,} {reason}{amount}"


def _windows(pipeline: Pipeline, plan: WindowedPlan) -> dict[str, str]:
    line = f"windowed: each rank takes {counted(plan.rounds, 'windows')} of {counted(plan.round_steps, 'steps')}"
    if not (size := plan.buffer_bytes()):
        return {"plan": line}
    lines = {"plan": f"{line}, with about {size / 1e6:,.1f} MB of chunks in a window"}
    if pipeline.planning.inputs.is_chunked and size > pipeline.loader.spool_gb * 1e9:
        lines["spool"] = (
            "smaller than a window, so chunks will be fetched again and again. Raise loader.spool_gb, or lower "
            "batching.window_megabytes."
        )
    return lines


def _packing(pipeline: Pipeline, plan: Plan) -> dict[str, str]:
    if not (seconds := window_seconds(pipeline)) or plan.items.packs is None:
        return {}
    members, long = plan.items.packs.rows, int((plan.items.sizes.lengths > seconds).sum())
    return {
        "packing": f"rows of {seconds:g} s are {window_fill(plan, seconds):.1%} full, with {members.mean():.1f} "
        f"utterances on average; {(members == 1).mean():.0%} hold one"
        + (f", of which {long:,} are longer than batching.pack_seconds" if long else "")
    }


def _balance(pipeline: Pipeline) -> dict[str, str]:
    if not (lengths := pipeline.planning.balance.lengths):
        return {}
    unit, column = length_unit(pipeline), pipeline.splits.balance_by
    lines = {
        "balance": f"by {column} at temperature {pipeline.splits.temperature:g}: {counted(len(lengths), 'groups')}"
    }
    for name, (before, after) in list(lengths.items())[:_LISTED_GROUPS]:
        label = f"  {column} {name}" if name else f"  no {column}"
        lines[label] = f"{_amount(before, unit)} before, {_amount(after, unit)} after"
    if len(lengths) > _LISTED_GROUPS:
        lines["balance"] += f"; the largest {_LISTED_GROUPS} follow, and task=plan writes all to result.json"
    return lines


def _amount(length: float, unit: str) -> str:
    return hours(length) if unit == "s" else f"{length:,.0f} {unit}"
