"""`task=plan`."""

import json
import logging
from dataclasses import asdict, dataclass
from statistics import fmean
from typing import Any, BinaryIO

from asrdata.batching.figures import measure, repeated_mates, repeated_partners, window_fill
from asrdata.batching.plan import Plan, Schedule
from asrdata.batching.windowed.plan import WindowedPlan
from asrdata.config.assemble import pipeline_without_model
from asrdata.config.effects import WITHOUT_MODEL
from asrdata.core.outputs import output_file
from asrdata.errors import check_range
from asrdata.loading.rows import Rows
from asrdata.pipelines.pipeline import Pipeline
from asrdata.runtime.console import aligned
from asrdata.runtime.job import Job
from asrdata.runtime.summary import announce, exclusions, length_unit, window_seconds
from asrdata.tasks.plan.page import write_plan_page

log = logging.getLogger(__name__)

_MAXIMA = ("largest_batch_cost", "largest_batch_rows", "steps", "fillers", "dropped", "corpus_bytes")  # not averaged


@dataclass(frozen=True, kw_only=True)
class MakePlans:
    """The figures are the mean over the epochs, and the objective is the share of the steps that is wasted."""

    world_size: int = 1
    epochs: int = 2
    examples: int = 3

    unused_keys = WITHOUT_MODEL

    def __post_init__(self) -> None:
        check_range("task.world_size", self.world_size, 1, 65536)
        check_range("task.epochs", self.epochs, 1)
        check_range("task.examples", self.examples, 0, 50)

    def run(self, job: Job) -> dict[str, Any]:
        pipeline = pipeline_without_model(job.settings)
        rows = pipeline.rows("train")
        summary = announce(job, pipeline, ["train"], self.world_size)
        repeats: list[Any] = []
        figures, first, previous = [], None, None
        with output_file(job.folder / "plan.jsonl") as file:
            for epoch in range(max(self.epochs, 2)):  # mates need a second epoch
                schedule = pipeline.planner.plan(epoch, self.world_size)
                plan = schedule.whole() if isinstance(schedule, WindowedPlan) else schedule
                repeats += [_repeats(previous, plan)] if previous else []
                first, previous = first or plan, plan
                if epoch < self.epochs:
                    figures.append(asdict(measure(plan)) | _filled(pipeline, plan) | _fetched(pipeline, schedule))
                    _write_batches(schedule, self.world_size, rows, file)
        assert first is not None
        result = _over_epochs(figures) | _over_epochs(repeats) | {"world_size": self.world_size, "epochs": self.epochs}
        result["windowed"] = pipeline.states.windowed
        shown = {
            "epochs": f"{self.epochs:,}, over which these are taken",
            "steps": f"{result['steps']:,} per epoch",
            "padding": f"{result['padding']:.2%}",
            "step efficiency": f"{result['step_efficiency']:.2%}",
            "repeated mates": f"{result['repeated_mates']:.2%}",
            "largest batch": f"{result['largest_batch_cost']:,.1f} {length_unit(pipeline)} padded; "
            f"the most rows are {result['largest_batch_rows']:,}",
        }
        if "window_fill" in result:
            shown["window fill"] = f"{result['window_fill']:.2%} of {window_seconds(pipeline):g} s"
        if "repeated_partners" in result:
            shown["repeated partners"] = f"{result['repeated_partners']:.2%}"
        if "fetched_bytes" in result:
            shown["bytes fetched"] = (
                f"{result['fetched_bytes'] / 1e6:,.1f} MB per epoch, {result['fetched_share']:.3f} times the corpus"
            )
        if lengths := pipeline.planning.balance.lengths:
            scale = 3600 if length_unit(pipeline) == "s" else 1
            result["balance"] = {name: {"before": a / scale, "after": b / scale} for name, (a, b) in lengths.items()}
        log.info("\n%s", aligned(shown))
        page, unit = job.folder / "plan.html", length_unit(pipeline)
        write_plan_page(page, pipeline, first, shown, summary, unit, self.examples, window_seconds(pipeline))
        selection = exclusions(pipeline) | {"over_budget": pipeline.selection.over_budget}
        return {"objective": 1 - result["step_efficiency"]} | result | selection


def _repeats(previous: Plan, plan: Plan) -> dict[str, float]:
    partners = {"repeated_partners": repeated_partners(previous, plan)} if plan.items.packs else {}
    return {"repeated_mates": repeated_mates(previous, plan)} | partners


def _filled(pipeline: Pipeline, plan: Plan) -> dict[str, float]:
    return {"window_fill": window_fill(plan, seconds)} if (seconds := window_seconds(pipeline)) else {}


def _fetched(pipeline: Pipeline, plan: Plan | WindowedPlan) -> dict[str, float]:
    """Without a shuffle buffer, nothing bounds how often a chunk is fetched."""
    if not isinstance(plan, WindowedPlan) or not (corpus := int(pipeline.planning.inputs.chunks.sizes.clip(0).sum())):
        return {}
    fetched = plan.fetched_bytes()
    return {"fetched_bytes": fetched, "corpus_bytes": corpus, "fetched_share": fetched / corpus}


def _over_epochs(epochs: list[dict[str, float]]) -> dict[str, Any]:
    return {name: (max if name in _MAXIMA else fmean)([epoch[name] for epoch in epochs]) for name in epochs[0]}


def _write_batches(plan: Schedule, world_size: int, rows: Rows, file: BinaryIO) -> None:
    for step, requests in enumerate(zip(*map(plan.requests, range(world_size)), strict=True)):
        for rank, request in enumerate(requests):
            ids = [rows.id(row) for row in request.rows]
            line: dict[str, Any] = {"epoch": request.epoch, "step": step, "rank": rank, "ids": ids}
            if request.packs:
                line["members"] = [[ids[index] for index in indices] for indices in request.members()]
            file.write(json.dumps(line | ({"is_filler": True} if request.is_filler else {})).encode() + b"\n")
