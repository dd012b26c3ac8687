"""Sentences and text tables that several commands print."""

from collections.abc import Mapping, Sequence

from krimp_spark.tables.roles import Remark

_MOST_COLUMNS_LISTED, _MOST_RELATIONS_LISTED = 4, 6


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: Sequence[str], most: int) -> str:
    """Return a phrase such as "a, b and c", or "a, b and 7 more"."""
    *others, last = [*names[: most - 1], f"{len(names) - most + 1:,} more"] if len(names) > most else names or [""]
    return f"{', '.join(others)} and {last}" if others else last


def column_lines(columns_by_text: Mapping[str, Sequence[str]]) -> list[str]:
    return [f"{text}: {', '.join(names)}." for text, names in columns_by_text.items() if names]


def remark_lines(remarks: Mapping[Remark, Sequence[str]], routine: bool) -> list[str]:
    """Return a line for each routine remark, or for each of the others."""
    return column_lines({remark.text: names for remark, names in remarks.items() if remark.is_routine == routine})


def relation_lines(relations: Sequence[str]) -> list[str]:
    n_others = len(relations) - _MOST_RELATIONS_LISTED
    shown = [*relations[:_MOST_RELATIONS_LISTED], *[f"and {n_others} more in the report"] * (n_others > 0)]
    return [f"The fills obey what the data always does: {'; '.join(shown)}."] if relations else []


def filled_line(filled: Mapping[str, int], n_rows: int, n_imputations: int) -> str:
    if not filled:
        return f"No value was filled in the table's {counted(n_rows, 'row')}."
    columns = (
        listed(list(filled), _MOST_COLUMNS_LISTED) if len(filled) <= _MOST_COLUMNS_LISTED else f"{len(filled)} columns"
    )
    times = f", {n_imputations} times over" if n_imputations > 1 else ""
    return f"Filled {counted(sum(filled.values()), 'value')} in {columns}{times}."


def table_lines(titles: Sequence[str], rows: Sequence[Sequence[str]], n_labels: int) -> list[str]:
    """Lay out a table. The first `n_labels` columns are aligned left, and the figures after them right."""
    widths = [max(map(len, cells)) for cells in zip(titles, *rows, strict=True)]
    formats = [f"{'<' if place < n_labels else '>'}{width}" for place, width in enumerate(widths)]
    return ["  ".join(map(format, cells, formats, strict=True)) for cells in (titles, *rows)]
