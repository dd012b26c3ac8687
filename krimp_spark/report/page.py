"""A report as one HTML file. It has no script and fetches nothing, and every text in it is escaped."""

from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from typing import NamedTuple

import numpy as np
from jinja2 import Environment, StrictUndefined, Template

from krimp_spark import __version__
from krimp_spark.report.content import Chart, Section


class Plot(NamedTuple):
    """Lines in a box of 100 by 100, with the figures at its top and bottom."""

    points: dict[str, str]
    high: float
    low: float


def page(command: str, findings: Sequence[str], cautions: Sequence[str], sections: Sequence[Section]) -> str:
    shown = [section for section in sections if section.paragraphs or section.charts]
    return _template().render(
        command=command, findings=findings, cautions=cautions, sections=shown, version=__version__
    )


@cache
def _template() -> Template:
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"styled": format, "largest": _largest, "plot": _plot}
    return environment.from_string(files("krimp_spark.report").joinpath("page.html").read_text(encoding="utf-8"))


def _largest(chart: Chart) -> float:
    return max((value for values in chart.series.values() for value in values), default=0) or 1


def _plot(chart: Chart) -> Plot:
    values = np.array(list(chart.series.values()))
    low, high = 0.0 if chart.from_zero else float(values.min()), float(values.max())
    across, down = np.linspace(0, 100, values.shape[1]), 100 * (high - values) / (high - low or 1)
    points = (" ".join(f"{x:.2f},{y:.1f}" for x, y in zip(across, own, strict=True)) for own in down)
    return Plot(dict(zip(chart.series, points, strict=True)), high, low)
