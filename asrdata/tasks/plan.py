"""`task=plan`."""

import json
import logging
from dataclasses import asdict, dataclass
from statistics import fmean
from typing import IO, Any

from asrdata.batching.figures import measure, repeated_mates
from asrdata.batching.plan import Plan
from asrdata.config.assemble import pipeline_without_model
from asrdata.errors import check_range
from asrdata.loading.rows import Rows
from asrdata.reports.plan import write_plan_page
from asrdata.runtime.console import aligned
from asrdata.runtime.job import Job
from asrdata.runtime.summary import announce, length_unit

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class MakePlans:
    """The figures are the mean over the epochs, and the objective is the share of the steps that is wasted."""

    world_size: int = 1
    epochs: int = 2
    examples: int = 3

    def __post_init__(self) -> None:
        check_range("task.world_size", self.world_size, 1, 65536)
        check_range("task.epochs", self.epochs, 1)
        check_range("task.examples", self.examples, 0, 50)

    def run(self, job: Job) -> dict[str, Any]:
        pipeline = pipeline_without_model(job.settings)
        job.settings.ignored |= {"trainer", "loader", "checkpoint", "resume", "ckpt_path"}
        rows = pipeline.rows("train")
        summary = announce(job, pipeline, ["train"], self.world_size)
        first = previous = pipeline.planner.plan(0, self.world_size)
        figures, mates = [], []
        with (job.folder / "plan.jsonl").open("w", encoding="utf-8") as file:
            for epoch in range(max(self.epochs, 2)):  # mates need a second epoch
                plan = pipeline.planner.plan(epoch, self.world_size)
                mates += [repeated_mates(previous, plan)] if epoch else []
                previous = plan
                if epoch < self.epochs:
                    figures.append(asdict(measure(plan)))
                    _write_batches(plan, rows, file)
        result = {name: _over_epochs(name, [epoch[name] for epoch in figures]) for name in figures[0]}
        result |= {"repeated_mates": fmean(mates), "world_size": self.world_size, "epochs": self.epochs}
        shown = {
            "steps": f"{result['steps']:,} per epoch",
            "padding": f"{result['padding']:.2%}",
            "step efficiency": f"{result['step_efficiency']:.2%}",
            "repeated mates": f"{result['repeated_mates']:.2%}",
            "largest batch": f"{result['largest_batch_cost']:,.1f} {length_unit(pipeline)} padded; "
            f"the most rows are {result['largest_batch_rows']:,}",
        }
        log.info("\n%s", aligned(shown))
        write_plan_page(job.folder / "plan.html", pipeline, first, shown, summary, length_unit(pipeline), self.examples)
        selection = {"exclusions": pipeline.selection.exclusions, "over_budget": pipeline.selection.over_budget}
        return {"objective": 1 - result["step_efficiency"]} | result | selection


def _over_epochs(name: str, values: list[float]) -> float:
    is_bound = name.startswith("largest") or name in ("steps", "fillers", "dropped")
    return max(values) if is_bound else fmean(values)


def _write_batches(plan: Plan, rows: Rows, file: IO[str]) -> None:
    for step in range(plan.steps):
        for rank in range(plan.world_size):
            request = plan.request(step, rank)
            line = {"epoch": plan.epoch, "step": step, "rank": rank, "ids": [rows.id(row) for row in request.rows]}
            print(json.dumps(line | ({"is_filler": True} if request.is_filler else {})), file=file)
