"""A report as one HTML file. It has no script and fetches nothing, and every text in it is escaped."""

from functools import cache
from importlib.resources import files
from typing import NamedTuple

import numpy as np
from jinja2 import Environment, StrictUndefined, Template

from krimp_spark import __version__
from krimp_spark.report.content import Chart, Section, Topic
from krimp_spark.report.outcome import Outcome

_LAST_TICK = 0.92  # of the width; a label further to the right would be cut off


class Plot(NamedTuple):
    """A chart of lines in a box of 100 by 100, as SVG's lists of points."""

    lines: list[str]
    band: str
    levels: list[float]  # the round figures on the vertical axis, from the top
    ticks: dict[float, str]  # by their place across the box


def page(command: str, outcome: Outcome) -> str:
    nothing = [] if outcome.cautions else ["Nothing needs your attention."]
    next_steps = Section(
        topic=Topic.NEXT_STEPS, title="What should I do next?", paragraphs=nothing, notes=outcome.cautions
    )
    notes = Section(topic=Topic.DIAGNOSTICS, title="Notes on this run", notes=outcome.routine_notes)
    sections = sorted([*outcome.sections, next_steps, notes], key=lambda section: section.topic)
    shown = [each for each in sections if each.paragraphs or each.notes or any(chart.labels for chart in each.charts)]
    return (
        _template().render(command=command, outcome=outcome, sections=shown, Topic=Topic, version=__version__).lstrip()
    )


@cache
def _template() -> Template:
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"styled": format, "largest": _largest, "plot": _plot}
    return environment.from_string(files("krimp_spark.report").joinpath("page.html").read_text(encoding="utf-8"))


def _largest(chart: Chart) -> float:
    return max((value for values in chart.series.values() for value in values), default=0) or 1


def _plot(chart: Chart) -> Plot:
    """Each point stands in the middle of its share of the width."""
    values, n_points = np.array([*chart.series.values(), *(chart.band or ())]), len(chart.labels)
    levels = _round_levels(0.0 if chart.from_zero else values.min(), values.max(), 1 if chart.style == ",.0f" else 0)
    across, down = 100 * (np.arange(n_points) + 0.5) / n_points, 100 * (levels[0] - values) / (levels[0] - levels[-1])
    points = [[f"{x:.2f},{y:.1f}" for x, y in zip(across, own, strict=True)] for own in down]
    band = points[-2] + points[-1][::-1] if chart.band else []
    ticks = chart.ticks or {at: chart.labels[at] for at in range(0, n_points, -(-n_points // 4))}
    lines = [" ".join(own) for own in points[: len(chart.series)]]
    places = {round(100 * at / n_points, 2): text for at, text in ticks.items() if at <= _LAST_TICK * n_points}
    return Plot(lines, " ".join(band), levels, places)


def _round_levels(low: float, high: float, least_step: float) -> list[float]:
    """Return up to six evenly spaced round figures that span the values, from the top."""
    rough = max((high - low) / 4, least_step) or 1
    steps = np.array([1, 2, 5, 10]) * 10 ** np.floor(np.log10(rough))
    step = steps[steps >= rough][0]
    first = np.floor(low / step)
    return (step * np.arange(max(np.ceil(high / step), first + 1), first - 1, -1)).tolist()
