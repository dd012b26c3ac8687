"""`impute`: a table with holes in; the completed table and its model out."""

from collections.abc import Iterator, Sequence
from textwrap import shorten

import numpy as np

from krimp_spark.commands.outcome import Outcome
from krimp_spark.commands.reporting import (
    column_notes,
    compression_line,
    compression_metrics,
    encoding_notes,
    filled_line,
)
from krimp_spark.engine.files import Location
from krimp_spark.engine.krimp_models import TableModel, load_model, save_model
from krimp_spark.engine.number_types import all_whole
from krimp_spark.engine.reading import read_own, read_table
from krimp_spark.engine.writing import write_derived
from krimp_spark.frames import imputation as frames
from krimp_spark.frames.encoding import encoded
from krimp_spark.kernels.arrays import Floats
from krimp_spark.partitions.progress import stage
from krimp_spark.report import content
from krimp_spark.report import model_charts as exhibits
from krimp_spark.report.content import Section
from krimp_spark.settings.schema import Settings

_LONGEST_LIST = 400  # characters


def impute(sources: Sequence[str], folder: Location, settings: Settings) -> Outcome:
    spark = folder.spark
    model = load_model(Location.of(spark, settings.impute.model)) if settings.impute.model else None
    table = read_table(spark, sources[0], settings, _text_columns(model) if model else ())
    result = frames.impute(table, settings, model)
    plan, n_rows, n_copies = result.plan, result.plan.profile.n_rows, settings.impute.imputations
    with stage("fill", "Filling and writing the rows"):
        write_derived(result.source(), {"data": result.data()}, folder)
    save_model(result.model, folder / "model")

    vocabulary, before, bins = plan.model.vocabulary, plan.profile.supports.astype(float), result.encoding.recoding.bins
    after = _supports(result, folder / "data") if plan.has_work else before
    gains = np.rint(np.bincount(vocabulary.item_columns, after - before)).astype(int).tolist()
    filled = {name: gain for (name, _), gain in zip(vocabulary.columns, gains, strict=False) if gain}
    counts = {"rows": n_rows, "filled": sum(filled.values()), "filled_by_column": filled, "imputations": n_copies}
    metrics = compression_metrics(plan.model.compression) | {"km_bits": [round(size, 2) for size in plan.sizes]}
    metrics["columns"] = treatments = _treatments(result)
    findings = [filled_line(filled, n_rows, f", {n_copies} times over" if n_copies > 1 else "")]
    if plan.vanished:
        metrics["vanished_members"] = round(plan.vanished)
        findings.append(
            f"About {plan.vanished:,.0f} more were lost with rows that lay wholly inside a gap. "
            "Such rows are not invented."
        )
    notes = list(_unseen_notes(result)) if model else encoding_notes(result.encoding)
    method = [compression_line(plan.model.compression), *column_notes(treatments)]
    sections = [
        Section(title="What was filled", paragraphs=method[1:], exhibits=[content.counts("Values filled", filled)]),
        exhibits.item_distributions(vocabulary, bins, before, after),
        exhibits.patterns(plan.model.compression.table, vocabulary, bins, plan.sizes),
    ]
    return Outcome(method + findings, [*unfilled_notes(result), *notes], counts, metrics, findings, sections)


def _text_columns(model: TableModel) -> list[str]:
    """A day's CSV may hold only the numeric ones among a column's codes."""
    columns = enumerate(model.items.vocabulary.columns)
    return [name for at, (name, _) in columns if name not in model.recoding.bins and not all_whole(model.values_of(at))]


def _supports(result: frames.Imputation, written: Location) -> Floats:
    """How many rows hold each item, on average over the imputations."""
    n_items, table = result.plan.model.vocabulary.size, read_own(written, result.table.id_column)
    with stage("count", "Counting what was filled"):
        rows = encoded(table, result.encoding, result.settings)
        total = rows.map(lambda own: own.observed.item_counts(n_items)).reduce(np.add)
    return total / result.settings.impute.imputations


def _treatments(result: frames.Imputation) -> dict[str, list[str]]:
    (bins, pools, trends), vocabulary = result.encoding.recoding, result.plan.model.vocabulary
    treatments: dict[str, list[str]] = {}
    for position, (name, is_set) in enumerate(vocabulary.columns):
        if len(vocabulary.items_of(position)):
            kind = "Categories, with the rare ones pooled" if name in pools else "Sets" if is_set else "Categories"
            treatments.setdefault("Numbers, filled from donors" if name in bins else kind, []).append(name)
    if trends:
        treatments["Lost mostly at one end, and followed there along a line"] = sorted({each.column for each in trends})
    return treatments


def unfilled_notes(result: frames.Imputation) -> Iterator[str]:
    plan, encoder = result.plan, result.encoding.encoder
    names, kinds = encoder.kind_names, np.arange(len(encoder.kind_names))
    n_options, is_glob = encoder.kinds.options.lengths, kinds >= len(encoder.vocabulary.columns)
    reasons = {
        "Left null, because there is no observed value to learn from": (n_options == 0) & ~is_glob,
        "Not filled, because no known member matches": (n_options == 0) & is_glob,
        "Not filled, or not fully, because too few rows outside a gap show these members": (
            (plan.completer.kinds.options.lengths < n_options) & ~np.isin(kinds, list(plan.told_apart))
        ),
    }
    for reason, applies in reasons.items():
        if listed := [names[kind] for kind in kinds[applies & (plan.profile.holes > 0)]]:
            yield f"{reason}: {shorten(', '.join(listed), _LONGEST_LIST)}."
    for column, telling in plan.told_apart.items():
        yield (
            f"{names[column]} is left null: the rows that lack it are told from those that have it by "
            f"{names[telling]}, so none is comparable. To fill it anyway, put {names[telling]} in table.ignore."
        )


def _unseen_notes(result: frames.Imputation) -> Iterator[str]:
    vocabulary = result.plan.model.vocabulary
    for position, (name, _) in enumerate(vocabulary.columns):
        n_observed = result.encoding.profiles[name].n_observed
        if name in result.encoding.recoding.bins:
            continue
        if n_unseen := n_observed - result.plan.profile.supports[vocabulary.items_of(position)].sum():
            yield f"{n_unseen / n_observed:.1%} of the values of {name} are new to the model. They are kept."
