"""Words and figures that several table commands report."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from krimp_spark.codetable.pipeline import Compression
from krimp_spark.frames.encoding import Encoding

_MOST_COLUMNS_LISTED = 12


def compression_metrics(compression: Compression) -> dict[str, Any]:
    return {
        "standard_bits": round(compression.table.standard_bits(), 2),
        "total_bits": round(compression.table.total_bits(), 2),
        "patterns": compression.table.patterns.size,
        "candidates": compression.n_candidates,
        "min_support": compression.min_support,
        "exact": compression.exact,
    }


def compression_line(compression: Compression) -> str:
    table = compression.table
    return (
        f"The code table has {table.patterns.size:,} patterns, from {compression.n_candidates:,} candidates at "
        f"support {compression.min_support:,}{'' if compression.exact else ', selected on a sample'}. "
        f"It takes {table.total_bits():,.0f} bits, against {table.standard_bits():,.0f} without patterns."
    )


def encoding_notes(encoding: Encoding) -> list[str]:
    by_reason = defaultdict(list)
    for name, reason in encoding.left_out.items():
        by_reason[f"Not modelled ({reason})"].append(name)
    notes = column_notes(by_reason)
    vocabulary = encoding.encoder.vocabulary
    for position, (name, _) in enumerate(vocabulary.columns):
        if name in encoding.recoding.bins or name in encoding.recoding.pools:
            continue
        n_modelled, n_distinct = len(vocabulary.items_of(position)), encoding.profiles[name].n_distinct
        if n_modelled < n_distinct and n_modelled == len(encoding.profiles[name].counts):
            notes.append(f"Only the {n_modelled:,} most frequent of {n_distinct:,} values of {name} are modelled.")
    return notes


def column_notes(columns_by_remark: Mapping[str, Sequence[str]]) -> list[str]:
    return [f"{remark}: {', '.join(names)}." for remark, names in columns_by_remark.items() if names]


def filled_line(filled: Mapping[str, int], n_rows: int, ending: str = "") -> str:
    listed = ", ".join(f"{name} {count:,}" for name, count in filled.items())
    columns = f" ({listed if len(filled) <= _MOST_COLUMNS_LISTED else f'{len(filled)} columns'})" if filled else ""
    return f"Filled {sum(filled.values()):,} values in a table of {n_rows:,} rows{columns}{ending}."


def table_lines(titles: Sequence[str], rows: Sequence[Sequence[str]], n_labels: int) -> list[str]:
    """Labels are aligned left, and the figures after them right."""
    widths = [max(map(len, cells)) for cells in zip(titles, *rows, strict=True)]
    formats = [f"{'<' if place < n_labels else '>'}{width}" for place, width in enumerate(widths)]
    return ["  ".join(map(format, cells, formats)) for cells in (titles, *rows)]
