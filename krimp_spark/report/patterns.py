"""What `mine` and `compress` report. `impute` builds on it."""

from collections import defaultdict

from krimp_spark.impute.model_files import TableModel
from krimp_spark.report import model_charts
from krimp_spark.report.outcome import Outcome
from krimp_spark.report.wording import counted, remark_lines
from krimp_spark.tables.encoding import Encoding


def mine_outcome(n_itemsets: int, min_support: int, encoding: Encoding) -> Outcome:
    summary = f"Found {n_itemsets:,} closed itemsets that each occur in at least {counted(min_support, 'row')}."
    return Outcome([summary], {"itemsets": n_itemsets}, {"min_support": min_support}, *_encoding_notes(encoding))


def compress_outcome(model: TableModel, encoding: Encoding) -> Outcome:
    table, min_support, n_candidates, is_exact, _ = model.items.compression
    summary = [
        f"The code table has {counted(table.patterns.size, 'pattern')}.",
        f"With them the table takes {table.total_bits():,.0f} bits, and without them {table.standard_bits():,.0f}.",
        f"They were selected {'' if is_exact else 'on a sample '}from {n_candidates:,} candidates, "
        f"each of which occurs in at least {counted(min_support, 'row')}.",
    ]
    metrics = {
        "standard_bits": round(table.standard_bits(), 2),
        "total_bits": round(table.total_bits(), 2),
        "patterns": table.patterns.size,
        "candidates": n_candidates,
        "min_support": min_support,
        "exact": is_exact,
    }
    patterns = model_charts.patterns(table, encoding.vocabulary, encoding.recoding.bins)
    return Outcome(summary, {}, metrics, *_encoding_notes(encoding), sections=[patterns])


def _encoding_notes(encoding: Encoding) -> tuple[list[str], list[str]]:
    """Return the cautions and the routine notes on columns and values that are not modelled."""
    remarks, vocabulary = defaultdict(list), encoding.vocabulary
    for name, omission in encoding.left_out.items():
        remarks[omission.remark].append(name)
    cautions = remark_lines(remarks, routine=False)
    for position, (name, _) in encoding.table_columns:
        if name not in encoding.recoding.bins and name not in encoding.recoding.pools:
            n_modelled, (counts, n_distinct, _) = len(vocabulary.items_of(position)), encoding.value_counts[name]
            if n_modelled == len(counts) < n_distinct:
                cautions.append(
                    f"Only the {n_modelled:,} most frequent of {n_distinct:,} values of {name} are modelled."
                )
    return cautions, remark_lines(remarks, routine=True)
