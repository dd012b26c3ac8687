"""Words and figures that several table commands report."""

from collections import defaultdict
from typing import Any

from krimp_spark.codetable.krimp import Compression
from krimp_spark.frames.encoding import Encoding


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
        by_reason[reason].append(name)
    notes = [f"Not modelled ({reason}): {', '.join(names)}." for reason, names in by_reason.items()]
    vocabulary = encoding.encoder.vocabulary
    for position, (name, _) in enumerate(vocabulary.columns):
        n_modelled, n_distinct = len(vocabulary.items_of(position)), encoding.profiles[name].n_distinct
        if n_modelled < n_distinct and n_modelled == len(encoding.profiles[name].counts):
            notes.append(f"Only the {n_modelled:,} most frequent of {n_distinct:,} values of {name} are modelled.")
    return notes
