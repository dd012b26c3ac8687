"""What `impute` reports."""

from collections.abc import Iterator
from textwrap import shorten

import numpy as np

from krimp_spark.impute.drift import Drift
from krimp_spark.impute.pipeline import Imputation
from krimp_spark.kernels.arrays import Floats
from krimp_spark.report import model_charts
from krimp_spark.report.content import Section, Topic
from krimp_spark.report.holes import filled_tiles, holes_section, left_section, relations_section
from krimp_spark.report.outcome import Outcome
from krimp_spark.report.patterns import compress_outcome
from krimp_spark.report.wording import column_lines, filled_line, relation_lines
from krimp_spark.tables.numbers import Field

_LONGEST_LIST = 400  # characters
_TREATMENTS = {
    "Categories": "These columns are treated as categories",
    "Categories, with the rare ones pooled": "These are categories whose rare values are modelled as one",
    "Sets": "Each cell of these columns is treated as a set of values",
    "Numbers": "These are numbers, which a mixture of normal distributions fills",
    "Numbers, filled from donors": "These are numbers, which are filled with values from similar rows",
    "Dates and times": "These are dates or times, which a mixture of normal distributions fills",
    "Dates and times, filled from donors": "These are dates or times, which are filled with values from similar rows",
}


def impute_outcome(result: Imputation, filled_counts: Floats, is_fitted_here: bool) -> Outcome:
    """`filled_counts` says how often each item was filled in, on average over the imputations."""
    plan, vocabulary, n_rows = result.plan, result.encoding.vocabulary, result.table.n_rows
    gains = np.rint(np.bincount(vocabulary.item_columns, filled_counts)).astype(int).tolist()
    filled = {name: gain for (name, _), gain in zip(vocabulary.columns, gains, strict=False) if gain}
    n_copies, treatments = result.settings.impute.imputations, _treatments(result)
    counts = {"rows": n_rows, "filled": sum(filled.values()), "filled_by_column": filled, "imputations": n_copies}
    model = compress_outcome(result.model, result.encoding)
    metrics = model.metrics | {"km_bits": [round(size, 2) for size in plan.sizes], "columns": treatments}
    relations = metrics["relations"] = result.translator.relations.in_words()
    if result.drift:
        metrics["drift"] = {"percent": round(result.drift.percent, 2), "columns": result.drift.columns}
    summary = [filled_line(filled, n_rows, n_copies), *relation_lines(relations if filled else [])]
    if plan.vanished:
        metrics["vanished_members"] = round(plan.vanished)
        summary.append(
            f"An estimated {plan.vanished:,.0f} more values belonged to rows that were lost completely. "
            "For a log, the command repair puts such sessions back."
        )
    left, unmodelled = list(unfilled_notes(result)), model.notes
    cautions = left if is_fitted_here else [*_unseen_notes(result), *left]
    how = [f"{_TREATMENTS.get(kind, kind)}: {', '.join(names)}." for kind, names in treatments.items()]
    rows, names = plan.profile.everything.rows, result.encoding.encoder.kind_names
    sections = [
        holes_section(filled, ([names[kind] for kind in rows.holes.at(at)] for at in range(rows.size)), n_rows),
        model_charts.item_distributions(
            vocabulary, result.encoding.recoding.bins, plan.profile.supports.astype(float), filled_counts
        ),
        relations_section(relations),
        left_section([*left, *unmodelled]),
        *model.sections,
        Section(
            topic=Topic.DIAGNOSTICS,
            title="How the columns were modelled",
            paragraphs=[" ".join(model.summary)],
            notes=how,
        ),
        model_charts.km_sizes(plan.sizes),
    ]
    return Outcome(summary, counts, metrics, cautions, unmodelled, sections, filled_tiles(filled, n_rows, n_copies))


def _treatments(result: Imputation) -> dict[str, list[str]]:
    (bins, pools, trends, _), vocabulary = result.encoding.recoding, result.plan.model.vocabulary
    treatments: dict[str, list[str]] = {}
    mixture = result.translator.mixture
    for position, (name, is_set) in result.encoding.table_columns:
        if len(vocabulary.items_of(position)):
            kind = "Categories, with the rare ones pooled" if name in pools else "Sets" if is_set else "Categories"
            if name in bins:
                kind = "Numbers" if bins[name].kind == "number" else "Dates and times"
                kind += "" if mixture and Field(name) in mixture.fields else ", filled from donors"
            treatments.setdefault(kind, []).append(name)
    if trends:
        treatments["Lost mostly at one end, and followed there along a line"] = sorted({each.column for each in trends})
    return treatments


def unfilled_notes(result: Imputation) -> Iterator[str]:
    """Say which holes stay, and why."""
    plan, encoder = result.plan, result.encoding.encoder
    names, kinds = encoder.kind_names, np.arange(len(encoder.kind_names))
    n_options, is_glob = encoder.kinds.options.lengths, kinds >= len(encoder.vocabulary.columns)
    reasons = {
        "Left null, because there is no observed value to learn from": (n_options == 0) & ~is_glob,
        "Not filled, because no known member matches": (n_options == 0) & is_glob,
        "Not filled, or not fully, because too few rows outside a gap show these members": (
            (plan.completer.kinds.options.lengths < n_options)
            & ~np.isin(kinds, [*plan.told_apart, *plan.model.inputs_only])
        ),
    }
    for reason, applies in reasons.items():
        if listed := [names[kind] for kind in kinds[applies & (plan.profile.holes > 0)]]:
            yield f"{reason}: {shorten(', '.join(listed), _LONGEST_LIST)}."
    unmodelled: dict[str, list[str]] = {}
    for name in result.unmodelled_nulls():
        why = result.encoding.left_out[name].value if name in result.encoding.left_out else "not in the model"
        unmodelled.setdefault(f"Left null ({why})", []).append(name)
    yield from column_lines(unmodelled)
    for column, telling in plan.told_apart.items():
        yield (
            f"{names[column]} is left null: the rows that lack it are told from those that have it by "
            f"{names[telling]}, so none is comparable. To fill it anyway, put {names[telling]} in table.ignore."
        )


def drift_notes(drift: Drift | None) -> Iterator[str]:
    if drift and drift.columns:
        yield (
            f"The model may not suit this table, whose rows take {drift.percent:,.1f}% more bits than its own did. "
            f"These columns have changed: {shorten(', '.join(drift.columns), _LONGEST_LIST)}. "
            "Check them, or fit a new model."
        )


def _unseen_notes(result: Imputation) -> Iterator[str]:
    yield from drift_notes(result.drift)
    vocabulary = result.plan.model.vocabulary
    for position, (name, _) in result.encoding.table_columns:
        n_observed = result.encoding.value_counts[name].n_observed
        if name in result.encoding.recoding.bins:
            continue
        if n_unseen := n_observed - result.plan.profile.supports[vocabulary.items_of(position)].sum():
            yield f"{n_unseen / n_observed:.1%} of the values of {name} are new to the model. They are kept."
