"""Sentences and text tables that several commands print."""

from collections.abc import Mapping, Sequence

from krimp_spark.tables.roles import Remark

_MOST_COLUMNS_LISTED, _MOST_RELATIONS_LISTED = 12, 6


def column_lines(columns_by_text: Mapping[str, Sequence[str]]) -> list[str]:
    return [f"{text}: {', '.join(names)}." for text, names in columns_by_text.items() if names]


def remark_lines(remarks: Mapping[Remark, Sequence[str]], routine: bool) -> list[str]:
    """Return a line for each routine remark, or for each of the others."""
    return column_lines({remark.text: names for remark, names in remarks.items() if remark.is_routine == routine})


def relation_lines(relations: Sequence[str]) -> list[str]:
    rest = f"; and {len(relations) - _MOST_RELATIONS_LISTED} more in the manifest" * (
        len(relations) > _MOST_RELATIONS_LISTED
    )
    return [f"The fills obey what the data always does: {'; '.join(relations[:_MOST_RELATIONS_LISTED])}{rest}."] * bool(
        relations
    )


def filled_line(filled: Mapping[str, int], n_rows: int, n_imputations: int) -> str:
    listed = ", ".join(f"{name} {count:,}" for name, count in filled.items())
    columns = f" ({listed if len(filled) <= _MOST_COLUMNS_LISTED else f'{len(filled)} columns'})" if filled else ""
    times = f", {n_imputations} times over" if n_imputations > 1 else ""
    return f"Filled {sum(filled.values()):,} values in a table of {n_rows:,} rows{columns}{times}."


def table_lines(titles: Sequence[str], rows: Sequence[Sequence[str]], n_labels: int) -> list[str]:
    """Lay out a table. The first `n_labels` columns are aligned left, and the figures after them right."""
    widths = [max(map(len, cells)) for cells in zip(titles, *rows, strict=True)]
    formats = [f"{'<' if place < n_labels else '>'}{width}" for place, width in enumerate(widths)]
    return ["  ".join(map(format, cells, formats, strict=True)) for cells in (titles, *rows)]
