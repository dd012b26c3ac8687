"""The sections that show models and their fills."""

from collections.abc import Iterator, Mapping
from itertools import pairwise

import numpy as np
import pyarrow as pa

from krimp_spark.codetable.table import CodeTable
from krimp_spark.itemsets.vocabulary import Vocabulary
from krimp_spark.kernels.arrays import Floats
from krimp_spark.mcmc.filling import in_pieces
from krimp_spark.mcmc.model import NumberModel
from krimp_spark.mcmc.pipeline import filling_of
from krimp_spark.report.content import Chart, Section, bars, before_and_after, lines, table
from krimp_spark.settings.schema import Settings, TableSettings
from krimp_spark.tables import times
from krimp_spark.tables.bins import Bins
from krimp_spark.tables.numbers import read_numbers

_MOST_COLUMNS, _MOST_BARS, _MOST_PATTERNS = 6, 8, 12
_COMPARISON = (
    "Filling need not keep a column's distribution: it shifts where the rows with holes are unlike the others. "
    "A shift that you cannot explain deserves a look."
)


def patterns(code_table: CodeTable, vocabulary: Vocabulary, bins: Mapping[str, Bins], sizes: list[float]) -> Section:
    def in_words(item: int) -> str:
        (name, is_set), value = vocabulary.columns[vocabulary.item_columns[item]], vocabulary.values[item].as_py()
        if name in bins:
            return f"{name} is {_ranges(bins[name].tops, bins[name].kind)[bins[name].labels.index(value)]}"
        return f"{name} has {value}" if is_set else f"{name} is {value}"

    own = code_table.patterns
    rows = (
        [" · ".join(map(in_words, own.at(at).tolist())), f"{own.counts[at]:,}"]
        for at in np.argsort(-own.counts * own.lengths, kind="stable")[:_MOST_PATTERNS]
    )
    charts = [table("The patterns that cover most", ["Pattern", "Rows that use it"], rows)] if own.size else []
    if len(sizes) > 1:
        iterations = (f"iteration {number}" for number in range(len(sizes)))
        charts.append(lines("KM's size in bits", iterations, {"size": sizes}, from_zero=False))
    about = "A pattern's values occur together so often that naming them at once describes the table in fewer bits."
    return Section(title="What goes together", paragraphs=[about] if charts else [], charts=charts)


def item_distributions(vocabulary: Vocabulary, bins: Mapping[str, Bins], before: Floats, after: Floats) -> Section:
    """Chart the columns that gained most. `before` and `after` count the rows that hold each item."""
    gains, charts = np.bincount(vocabulary.item_columns, after - before), []
    for position in [at for at in np.argsort(-gains, kind="stable")[:_MOST_COLUMNS].tolist() if gains[at] > 0]:
        (name, is_set), items = vocabulary.columns[position], vocabulary.items_of(position)
        if name in bins:
            items = items[np.argsort(vocabulary.values_of(position).to_pylist())]
            firsts = np.unique(np.linspace(0, len(items), _MOST_BARS, endpoint=False).astype(int))
            labels = _ranges(bins[name].tops[np.append(firsts[1:], len(items)) - 1], bins[name].kind)
            charts.append(
                before_and_after(name, labels, *(np.add.reduceat(n[items], firsts).tolist() for n in (before, after)))
            )
        elif is_set:
            items = items[(after > before)[items]]
            items = items[np.argsort((before - after)[items], kind="stable")[:_MOST_BARS]]
            series = {"as given": before[items], "once filled": after[items]}
            charts.append(
                bars(
                    f"{name}: rows that hold the members restored most",
                    vocabulary.values.take(items).to_pylist(),
                    series,
                )
            )
        else:
            firsts = np.arange(min(len(items), _MOST_BARS))
            labels = vocabulary.values.take(items[firsts]).to_pylist()
            labels[-1] = labels[-1] if len(items) == len(firsts) else "(all others)"
            charts.append(
                before_and_after(name, labels, *(np.add.reduceat(n[items], firsts).tolist() for n in (before, after)))
            )
    return Section(title="Values before and after", paragraphs=[_COMPARISON] if charts else [], charts=charts)


def number_distributions(model: NumberModel, sample: pa.RecordBatch, settings: Settings) -> Section:
    """Chart the best observed among the fields with holes, as given and in the first imputation."""
    fields, charts = model.layout.fields, []
    sample = next(in_pieces(sample, len(fields)))
    holes, filling = filling_of(model, sample, settings.model_copy(update={"table": TableSettings()}))
    given, drawn = read_numbers(sample, fields), filling.draw(0)
    n_seen = np.sum(~np.isnan(given), axis=0) * holes.any(axis=0)
    for at in np.argsort(-n_seen, kind="stable")[: min(np.count_nonzero(n_seen), _MOST_COLUMNS)]:
        seen = given[~np.isnan(given[:, at]), at]
        tops = np.unique(np.quantile(seen, np.arange(1, _MOST_BARS + 1) / _MOST_BARS, method="lower"))
        counts = (
            np.bincount(np.searchsorted(tops[:-1], values), minlength=len(tops)).tolist()
            for values in (seen, np.append(seen, drawn[holes[:, at], at]))
        )
        charts.append(
            before_and_after(str(fields[at]), _ranges(tops, times.kind_of(sample[fields[at].column].type)), *counts)
        )
    about = f"From {len(sample):,} rows, in one imputation. {_COMPARISON}"
    return Section(title="Numbers before and after", paragraphs=[about] if charts else [], charts=charts)


def traces(model: NumberModel) -> Section:
    def charts() -> Iterator[Chart]:
        for title, chains in model.posterior.traces.items():
            steps = (f"step {model.posterior.steps * (at + 1) // chains.shape[1]:,}" for at in range(chains.shape[1]))
            yield lines(title, steps, {f"chain {at}": own for at, own in enumerate(chains, 1)}, ".3g", from_zero=False)

    about = "Converged chains overlap, and none drifts. Here is where they agree least, on the model's own scale."
    return Section(
        title="Whether the chains agree",
        paragraphs=[about] if model.posterior.traces else [],
        charts=list(charts()),
    )


def _ranges(tops: Floats, kind: str) -> list[str]:
    """Label the bins that have these upper edges. The outer ones have no outer limit."""
    cuts = [times.in_words(top, kind) for top in tops[:-1]]
    inner = [f"over {low}, up to {high}" for low, high in pairwise(cuts)]
    return [f"up to {cuts[0]}", *inner, f"over {cuts[-1]}"] if cuts else ["any value"]
