"""`impute`: a table with holes in; the completed table and its model out."""

from collections.abc import Iterator, Sequence
from textwrap import shorten

import numpy as np

from krimp_spark.commands.outcome import Outcome
from krimp_spark.commands.reporting import compression_line, compression_metrics, encoding_notes, filled_line
from krimp_spark.completion.model import Model
from krimp_spark.engine.delimited import all_whole
from krimp_spark.engine.files import Location
from krimp_spark.engine.krimp_models import load_model, save_model
from krimp_spark.engine.reading import read_table
from krimp_spark.engine.writing import write_derived
from krimp_spark.frames import imputation as frames
from krimp_spark.progress import stage
from krimp_spark.settings import Settings

_LONGEST_LIST = 400  # characters


def impute(sources: Sequence[str], folder: Location, settings: Settings) -> Outcome:
    spark = folder.spark
    model = load_model(Location.of(spark, settings.impute.model)) if settings.impute.model else None
    table = read_table(spark, sources[0], settings, _text_columns(model) if model else ())
    result = frames.impute(table, settings, model)
    plan = result.plan
    with stage("fill", "Filling and writing the rows"):
        write_derived(result.source, {"data": result.data}, folder)
    save_model(plan.model, folder / "model")

    filled = {name: count for name, count in result.filled.items() if count}
    n_rows = plan.survey.gaps.population + plan.survey.others.population
    counts = {"rows": n_rows, "filled": sum(filled.values()), "filled_by_column": filled}
    metrics = compression_metrics(plan.model.compression) | {"km_bits": [round(size, 2) for size in plan.sizes]}
    summary = [compression_line(plan.model.compression), filled_line(filled, n_rows)]
    if plan.vanished:
        metrics["vanished_members"] = round(plan.vanished)
        summary.append(
            f"About {plan.vanished:,.0f} more were lost with rows that lay wholly inside a gap. "
            "Such rows are not invented."
        )
    notes = list(_unseen_notes(result)) if model else encoding_notes(result.encoding)
    return Outcome(summary, [*_unfilled_notes(result), *notes], counts, metrics)


def _text_columns(model: Model) -> list[str]:
    """A day's CSV may hold only the numeric ones among a column's codes."""
    columns = enumerate(model.vocabulary.columns)
    return [name for position, (name, _) in columns if not all_whole(model.vocabulary.values_of(position))]


def _unfilled_notes(result: frames.Imputation) -> Iterator[str]:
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
        if listed := [names[kind] for kind in kinds[applies & (plan.survey.holes > 0)]]:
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
        if n_unseen := n_observed - result.plan.survey.supports[vocabulary.items_of(position)].sum():
            yield f"{n_unseen / n_observed:.1%} of the values of {name} are new to the model. They are kept."
