"""What a report says, as plain data that can be stored with a stage's result."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Literal

from pydantic import BaseModel


class Chart(BaseModel):
    kind: Literal["bars", "lines", "table"]
    title: str
    labels: list[str]  # of the bars, of the points along the axis, or of the table's columns
    series: dict[str, list[float]] = {}
    rows: list[list[str]] = []
    style: str = ",.0f"  # of the figures
    from_zero: bool = True


class Section(BaseModel):
    title: str
    paragraphs: list[str] = []
    charts: list[Chart] = []


def bars(title: str, labels: Iterable[str], series: Mapping[str, Iterable[float]], style: str = ",.0f") -> Chart:
    return Chart(kind="bars", title=title, labels=list(labels), series=_plain(series), style=style)


def counts(title: str, by_label: Mapping[str, int], most: int = 15) -> Chart:
    """The largest first, and no bar for nothing."""
    shown = sorted((item for item in by_label.items() if item[1]), key=lambda item: -item[1])[:most]
    return bars(title, (label for label, _ in shown), {title: (count for _, count in shown)})


def before_and_after(title: str, labels: Iterable[str], observed: Sequence[float], filled: Sequence[float]) -> Chart:
    shares = {
        "as given": [count / max(sum(observed), 1) for count in observed],
        "once filled": [count / max(sum(filled), 1) for count in filled],
    }
    return bars(title, labels, shares, ".1%")


def lines(
    title: str,
    labels: Iterable[str],
    series: Mapping[str, Iterable[float]],
    style: str = ",.0f",
    from_zero: bool = True,
) -> Chart:
    return bars(title, labels, series, style).model_copy(update={"kind": "lines", "from_zero": from_zero})


def table(title: str, headings: Iterable[str], rows: Iterable[Iterable[str]]) -> Chart:
    return Chart(kind="table", title=title, labels=list(headings), rows=[list(row) for row in rows])


def _plain(series: Mapping[str, Iterable[float]]) -> dict[str, list[float]]:
    return {name: [float(f"{value:.10g}") for value in values] for name, values in series.items()}
