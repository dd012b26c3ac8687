"""What a report shows, as plain data that can be stored with a stage's result."""

from collections.abc import Iterable, Mapping
from enum import IntEnum
from typing import Literal

from pydantic import BaseModel


class Topic(IntEnum):
    """What a section is about. A report gives its sections in this order."""

    TIMELINE, FIGURES, BACKTEST = range(3)  # of a log
    HOLES, VALUES, RELATIONS, LEFT_COLUMNS, SCORES = range(3, 8)  # of a table
    NEXT_STEPS, LINES, PATTERNS, DIAGNOSTICS = range(8, 12)


class Mark(BaseModel):
    """A loss, which is shaded behind a chart's lines. Its ends are shares of the chart's width."""

    start: float
    end: float
    label: str
    is_declared: bool


class Chart(BaseModel):
    kind: Literal["bars", "lines", "table"]
    title: str
    labels: list[str]  # of the bars, of the points along the axis, or of the table's columns
    series: dict[str, list[float]] = {}
    unit: str = ""  # what the figures count, as in "sessions an hour"
    style: str = ",.0f"  # the format of the figures
    rows: list[list[str]] = []  # of a table
    from_zero: bool = True
    band: tuple[list[float], list[float]] | None = None  # the interval around the last series
    marks: list[Mark] = []
    ticks: dict[int, str] = {}  # the points that are named on the axis


class Tile(BaseModel):
    """One figure at the top of a report."""

    label: str
    value: str
    details: list[str] = []


class Section(BaseModel):
    topic: Topic
    title: str
    paragraphs: list[str] = []
    charts: list[Chart] = []
    notes: list[str] = []  # shown as a list; what follows a note's first line is text to paste


def bars(
    title: str, unit: str, labels: Iterable[str], series: Mapping[str, Iterable[float]], style: str = ",.0f"
) -> Chart:
    plain = {name: [float(f"{value:.10g}") for value in values] for name, values in series.items()}
    return Chart(kind="bars", title=title, unit=unit, labels=list(labels), series=plain, style=style)


def largest_counts(title: str, unit: str, by_label: Mapping[str, float], most: int = 15, style: str = ",.0f") -> Chart:
    """Draw a bar for each of the largest counts, and none for a count of nothing."""
    shown = sorted((item for item in by_label.items() if item[1]), key=lambda item: -item[1])[:most]
    return bars(title, unit, (label for label, _ in shown), {title: (count for _, count in shown)}, style)


def lines(
    title: str,
    unit: str,
    labels: Iterable[str],
    series: Mapping[str, Iterable[float]],
    style: str = ",.0f",
    **details: object,
) -> Chart:
    """`details` are further fields of the chart, such as its `band`."""
    return bars(title, unit, labels, series, style).model_copy(update={"kind": "lines", **details})


def table(title: str, headings: Iterable[str], rows: Iterable[Iterable[str]]) -> Chart:
    return Chart(kind="table", title=title, labels=list(headings), rows=[list(row) for row in rows])
