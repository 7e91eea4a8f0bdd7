"""Rendering a template, and the scales of its charts."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import jinja2

from asrdata.core.outputs import write_lines

WIDTH, HEIGHT = 860, 220  # of a chart's plotting area, in the SVG's units


@dataclass(frozen=True)
class Axis:
    """Maps values to `0..size`, with ticks at round numbers."""

    low: float
    high: float
    step: float
    size: float
    label: str
    in_percent: bool = False  # how its fractions are shown

    @classmethod
    def covering(
        cls, low: float, high: float, size: float, label: str, least_step: float = 0, in_percent: bool = False
    ) -> Self:
        span = (high - low) or abs(high) or 1
        power = 10 ** math.floor(math.log10(span / 6))
        step = max(next(power * factor for factor in (1, 2, 5, 10) if span / (power * factor) <= 6), least_step)
        first = math.floor(low / step) * step
        return cls(first, max(math.ceil(high / step) * step, first + step), step, size, label, in_percent)

    def at(self, value: float) -> float:
        return round((value - self.low) / (self.high - self.low) * self.size, 2)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        values = (self.low + n * self.step for n in range(round((self.high - self.low) / self.step) + 1))
        factor, sign = (100, "%") if self.in_percent else (1, "")
        return [(self.at(value), f"{round(factor * value, 10):,g}{sign}") for value in values]


def write_page(path: Path, template: str, **values: Any) -> None:
    write_lines(path, [render_page(template, **values)])


def render_page(template: str, **values: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("asrdata", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template(template).render(values)
