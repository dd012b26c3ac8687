"""The sections that show models and their fills."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa

from krimp_spark.codetable.table import CodeTable
from krimp_spark.itemsets.vocabulary import Vocabulary
from krimp_spark.kernels.arrays import Flags, Floats, Ints
from krimp_spark.mcmc.model import NumberModel
from krimp_spark.report.content import Chart, Section, Topic, bars, lines, table
from krimp_spark.report.wording import listed
from krimp_spark.tables import times
from krimp_spark.tables.bins import Bins
from krimp_spark.tables.numbers import Field, read_numbers

_MOST_COLUMNS, _MOST_BARS, _MOST_PATTERNS = 40, 8, 12
_COMPARISON = (
    "Each chart sets a column's filled values beside its observed ones. They differ where the rows with holes are "
    "unlike the others, and that is as it should be. A difference that you cannot explain deserves a look."
)


def patterns(code_table: CodeTable, vocabulary: Vocabulary, bins: Mapping[str, Bins]) -> Section:
    def in_words(items: Ints) -> str:
        """Return a phrase such as "pages: /a and /b" or "device is mobile; age is over 40"."""
        phrases = []
        for position in dict.fromkeys(vocabulary.item_columns[items].tolist()):
            name, is_set = vocabulary.columns[position]
            values = vocabulary.values.take(items[vocabulary.item_columns[items] == position]).to_pylist()
            if name in bins:
                values = [_ranges(bins[name].tops, bins[name].kind)[bins[name].labels.index(values[0])]]
            phrases.append(f"{name}{':' if is_set else ' is'} {listed(values, _MOST_BARS)}")
        return "; ".join(phrases)

    own, usages = code_table.patterns, Counter[str]()
    members = own.keep_entries(vocabulary.is_member[own.items])
    if (members.lengths > 1).any():  # what matters in sessions is the pages, whatever goes with them
        for at in np.flatnonzero(members.lengths > 1):
            usages[in_words(members.at(int(at)))] += int(own.counts[at])
    else:
        leading = np.argsort(-own.counts * own.lengths, kind="stable")[:_MOST_PATTERNS]
        usages.update({in_words(own.at(at)): int(own.counts[at]) for at in leading})
    rows = [[words, f"{usage:,}"] for words, usage in usages.most_common(_MOST_PATTERNS) if usage > 2]
    about = (
        "These occur together so often that naming them at once describes the "
        f"data in fewer bits. They lead the {own.size:,} patterns of the Krimp code table. A row counts for the "
        "pattern that describes it, and not for each part of that."
    )
    charts = [table("The leading patterns", ["Pattern", "Rows"], rows)] if rows else []
    return Section(topic=Topic.PATTERNS, title="What goes together?", paragraphs=[about] * len(charts), charts=charts)


def km_sizes(sizes: list[float]) -> Section:
    iterations = (f"iteration {number}" for number in range(len(sizes)))
    charts = [lines("KM's size", "bits", iterations, {"size": sizes}, from_zero=False)] if sizes[1:] else []
    return Section(topic=Topic.DIAGNOSTICS, title="Whether KM converged", charts=charts)


def item_distributions(vocabulary: Vocabulary, bins: Mapping[str, Bins], observed: Floats, filled: Floats) -> Section:
    """Chart the columns that gained most. `observed` and `filled` count each item."""
    gains, charts = np.bincount(vocabulary.item_columns, filled), []
    for position in [at for at in np.argsort(-gains, kind="stable")[:_MOST_COLUMNS].tolist() if gains[at] > 0]:
        (name, is_set), items = vocabulary.columns[position], vocabulary.items_of(position)
        if is_set:
            items = items[filled[items] > 0]
            items = items[np.argsort(-filled[items], kind="stable")[:_MOST_BARS]]
            series = {"observed": observed[items], "filled": filled[items]}
            charts.append(bars(name, "rows that hold it", vocabulary.values.take(items).to_pylist(), series))
            continue
        if name in bins:
            items = items[np.argsort(vocabulary.values_of(position).to_pylist())]
            firsts = np.unique(np.linspace(0, len(items), _MOST_BARS, endpoint=False).astype(int))
            labels = _ranges(bins[name].tops[np.append(firsts[1:], len(items)) - 1], bins[name].kind)
        else:
            firsts = np.arange(min(len(items), _MOST_BARS))
            labels = vocabulary.values.take(items[firsts]).to_pylist()
            labels[-1] = labels[-1] if len(items) == len(firsts) else "(all others)"
        charts.append(_side_by_side(name, labels, *(np.add.reduceat(own[items], firsts) for own in (observed, filled))))
    return _values_section(charts, "")


def number_distributions(fields: Sequence[Field], sample: pa.RecordBatch, holes: Flags, drawn: Floats) -> Section:
    """Chart the best observed among the fields with holes. `holes` and `drawn` are [row of the sample, field]."""
    given, charts = read_numbers(sample, fields), []
    n_seen = np.sum(~np.isnan(given), axis=0) * holes.any(axis=0)
    for at in np.argsort(-n_seen, kind="stable")[: min(np.count_nonzero(n_seen), _MOST_COLUMNS)]:
        seen = given[~np.isnan(given[:, at]), at]
        tops = np.unique(np.quantile(seen, np.arange(1, _MOST_BARS + 1) / _MOST_BARS, method="lower"))
        counts = (
            np.bincount(np.searchsorted(tops[:-1], own), None, len(tops)) for own in (seen, drawn[holes[:, at], at])
        )
        labels = _ranges(tops, times.kind_of(sample[fields[at].column].type))
        charts.append(_side_by_side(str(fields[at]), labels, *counts))
    return _values_section(charts, f" The charts show one imputation of {len(sample):,} rows.")


def traces(model: NumberModel) -> Section:
    def charts() -> Iterator[Chart]:
        for title, chains in model.posterior.traces.items():
            steps = (f"step {model.posterior.steps * (at + 1) // chains.shape[1]:,}" for at in range(chains.shape[1]))
            series = {f"chain {at}": own for at, own in enumerate(chains, 1)}
            yield lines(title, "on the model's own scale", steps, series, ".3g", from_zero=False)

    about = ["Chains that have converged overlap, and none drifts. These are the figures on which they agree least."]
    paragraphs = about if model.posterior.traces else []
    return Section(
        topic=Topic.DIAGNOSTICS, title="Whether the chains agree", paragraphs=paragraphs, charts=list(charts())
    )


def _side_by_side(name: str, labels: Sequence[str], observed: Floats | Ints, filled: Floats | Ints) -> Chart:
    shares = {"observed": observed / max(observed.sum(), 1), "filled": filled / filled.sum()}
    return bars(name, "in % of its values", labels, shares, ".1%")


def _values_section(charts: list[Chart], remark: str) -> Section:
    about = [_COMPARISON + remark] if charts else []
    return Section(topic=Topic.VALUES, title="What was filled in?", paragraphs=about, charts=charts)


def _ranges(tops: Floats, kind: str) -> list[str]:
    """Label the bins that have these upper edges. The outer ones have no outer limit."""
    cuts = [times.in_words(top, kind) for top in tops[:-1]]
    inner = [f"over {low}, up to {high}" for low, high in pairwise(cuts)]
    return [f"up to {cuts[0]}", *inner, f"over {cuts[-1]}"] if cuts else ["any value"]
