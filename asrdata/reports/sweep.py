"""A sweep's table: the overrides that varied against the results, in the terminal, as CSV and as a page."""

import csv
import json
import math
import re
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf
from tabulate import tabulate

from asrdata.reports.page import HEIGHT, WIDTH, Axis, write_page

_FIGURES = (
    "objective",
    "steps",
    "padding",
    "step_efficiency",
    "repeated_mates",
    "largest_batch_cost",
    "errors",
    "warnings",
)
_SCORES = ("slot_type_f1", "slot_value_cer", "wer", "cer", "perplexity", "loss")
_TERMINAL_REASON_CHARACTERS = 200


def report_sweep(folder: Path) -> int:
    """Print the table, write `sweep.csv` and `sweep.html`, and return how many jobs failed."""
    homes = [path.parent.parent for path in folder.rglob(".hydra/overrides.yaml")]
    homes.sort(key=lambda home: (len(str(home)), home))
    overrides = [_overrides(home) for home in homes]
    keys = dict.fromkeys(key for some in overrides for key in some)
    varied = [key for key in keys if len({some.get(key) for some in overrides}) > 1]
    jobs = [
        {"job": str(home.relative_to(folder))} | {key: some.get(key) for key in varied} | _results(home)
        for home, some in zip(homes, overrides, strict=True)
    ]
    names = dict.fromkeys(name for job in jobs for name, value in job.items() if value is not None)
    header = sorted(names, key=lambda name: name == "error")
    rows = [[job.get(name) for name in header] for job in jobs]
    shown = [[_shown(cell) for cell in row] for row in rows]
    cut = [[cell[:_TERMINAL_REASON_CHARACTERS] for cell in row] for row in shown]
    print(tabulate(cut, header, disable_numparse=True))
    with (folder / "sweep.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([map(_as_text, header), *(map(_as_text, row) for row in rows)])
    write_page(folder / "sweep.html", "sweep.html", header=header, rows=shown, **_chart(jobs))
    print(f"The table is in {folder / 'sweep.csv'}, and its chart in sweep.html beside it.")
    return sum("error" in job for job in jobs)


def _overrides(home: Path) -> dict[str, str]:
    texts: Any = OmegaConf.to_container(OmegaConf.load(home / ".hydra/overrides.yaml"), resolve=False)
    return {key.lstrip("+"): value for key, _, value in (text.partition("=") for text in texts)}


def _results(home: Path) -> dict[str, Any]:
    if not (home / "result.json").is_file():
        return {"error": "The job ended without a result: it was killed or it crashed."}
    result = json.loads((home / "result.json").read_text(encoding="utf-8"))
    splits = result.get("splits", {})
    scores = {f"{split} {name}": some[name] for split, some in splits.items() for name in _SCORES if name in some}
    return {name: result[name] for name in (*_FIGURES, "error") if name in result} | scores


def _shown(cell: Any) -> str:
    return "" if cell is None else f"{cell:.4g}" if isinstance(cell, float) else " ".join(str(cell).split())


def _as_text(cell: Any) -> Any:
    """Spreadsheets run a cell that starts like a formula, unless an apostrophe comes first."""
    is_risky = isinstance(cell, str) and re.match(r"\s*[=+\-@]|[\t\r]", cell) and not re.fullmatch(r"-[\d.]+", cell)
    return f"'{cell}" if is_risky else cell


def _chart(jobs: list[dict[str, Any]]) -> dict[str, Any]:
    if planned := [job for job in jobs if "step_efficiency" in job]:
        values = [(job["job"], 100 * job["repeated_mates"], 100 * job["step_efficiency"]) for job in planned]
        labels, reading = ("repeated mates (%)", "step efficiency (%)"), "The top left is best."
    else:
        values = [(job["job"], n, job["objective"]) for n, job in enumerate(jobs) if job.get("objective") is not None]
        labels, reading = ("job", "objective"), "Lower is better."
    if not (values := [value for value in values if math.isfinite(value[2])]):
        return {"points": {}}
    _, across, up = zip(*values, strict=True)
    x = Axis.covering(0, max(across), WIDTH, labels[0], least_step=0 if planned else 1)
    y = Axis.covering(min(up), max(up), 1.5 * HEIGHT, labels[1])
    points: dict[tuple[float, float], list[str]] = {}
    for job, x_value, y_value in values:
        place = x.at(x_value), y.at(y_value)
        # Points that would cover each other share one label.
        points.setdefault(next((other for other in points if math.dist(other, place) < 6), place), []).append(job)
    return {"points": points, "x": x, "y": y, "reading": reading}
