"""`pool`: a multiple imputation in; estimates with intervals that allow for the holes out."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from krimp_spark.commands.outcome import Outcome
from krimp_spark.commands.reporting import table_lines
from krimp_spark.engine.columns import quoted
from krimp_spark.engine.files import Location
from krimp_spark.engine.results import whole_result
from krimp_spark.errors import InputError
from krimp_spark.frames.pooling import Estimate, Pooler
from krimp_spark.frames.terms import MOST_VALUES, Term
from krimp_spark.partitions.progress import stage
from krimp_spark.pooling.rubin import Pooled
from krimp_spark.report import content
from krimp_spark.settings.schema import PoolSettings, Settings

_MOST_PRINTED = 200


class Estimated(NamedTuple):
    table: DataFrame
    outcome: Outcome


def pool(sources: Sequence[str], folder: Location, settings: Settings) -> Outcome:
    table, outcome = estimated(folder.spark, sources[0], settings)
    table.coalesce(1).write.parquet((folder / "estimates").uri)
    return outcome


def estimated(spark: SparkSession, source: str, settings: Settings) -> Estimated:
    wanted = settings.pool
    place, manifest = _multiple_imputation(Location.of(spark, source))
    data, n_imputations = spark.read.parquet((place / "data").for_reader), manifest["counts"]["imputations"]
    if not (wanted.means or wanted.proportions or wanted.supports or wanted.regressions):
        wanted = _of_what_was_filled(wanted, manifest, data)
    with stage("pool", "Estimating in each imputation"):
        estimates = Pooler(data, n_imputations, wanted, manifest["metrics"].get("imputed_once", [])).estimates()
    failed = list(dict.fromkeys(f"{each.estimand} ({each.term})" for each in estimates if not each.pooled))
    why = "too few rows have its columns in some imputation, or its terms are constant or collinear"
    if not any(each.pooled for each in estimates):
        raise InputError(f"There is no estimate of {failed[0]}: {why}.")

    level = f"{100 * wanted.confidence:g}% interval"
    titles = [*wanted.by, "estimand", "term", "estimate", level, "missing information"]
    shown = content.table("Estimates", titles, [_cells(each) for each in estimates[:_MOST_PRINTED]])
    summary = table_lines(titles, shown.rows, len(wanted.by) + 2)
    notes = [f"In some groups there is no estimate of {', '.join(failed[:5])}: {why}."] if failed else []
    if len(estimates) > _MOST_PRINTED:
        notes.append(f"These are the first {_MOST_PRINTED} of {len(estimates):,} estimates. --output has them all.")
    counts = {"estimates": len(estimates), "imputations": n_imputations}
    finding = (
        f"Pooled {len(estimates):,} estimates over {n_imputations} imputations. Their intervals allow for the holes."
    )
    outcome = Outcome(
        summary, notes, counts, {}, [finding], [content.Section(title="What the data show", exhibits=[shown])]
    )
    return Estimated(_as_frame(estimates, data, wanted.by), outcome)


def _of_what_was_filled(wanted: PoolSettings, manifest: dict[str, Any], data: DataFrame) -> PoolSettings:
    """The means of numbers, and the shares of the values of categorical columns that have few."""
    filled = [name for name in manifest["counts"]["filled_by_column"] if name not in wanted.by]
    means = [name for name in filled if isinstance(Term.parse(name, data).kind, T.NumericType)]
    categories = [
        name for name in filled if name not in means and name in manifest["metrics"]["columns"].get("Categories", [])
    ]
    sizes = (
        data.agg(F.lit(0), *(F.count_distinct(quoted(name)) for name in categories)).collect()[0][1:]
        if categories
        else ()
    )
    proportions = [name for name, size in zip(categories, sizes, strict=True) if size <= MOST_VALUES]
    if not means and not proportions:
        raise InputError("Say what to estimate: --mean, --proportion, --support or --regression.")
    return wanted.model_copy(update={"means": means, "proportions": proportions})


def _as_frame(estimates: list[Estimate], data: DataFrame, by: Sequence[str]) -> DataFrame:
    own = T.StructType().add("estimand", "string").add("term", "string").add("rows", "long")
    for name in Pooled._fields:
        own.add(name, "double")
    groups = [
        T.StructField(f"by_{name}" if name.lower() in own.names else name, data.schema[name].dataType) for name in by
    ]
    unknown = [None] * len(Pooled._fields)
    rows = [(*group, estimand, term, count, *(pooled or unknown)) for group, estimand, term, count, pooled in estimates]
    return data.sparkSession.createDataFrame(rows, T.StructType([*groups, *own]))


def _multiple_imputation(given: Location) -> tuple[Location, dict[str, Any]]:
    given.matches()  # refuses a path where there is nothing
    for place in (given, given / "mcmc", *([given.parent] if given.name == "data" else [])):
        manifest = whole_result(place)
        if manifest and manifest["command"] in ("mcmc", "impute"):
            if manifest["counts"]["imputations"] < 2:
                raise InputError(
                    f"{given} holds a single imputation, which cannot show how uncertain its values are. "
                    f"Run {manifest['command']} with --imputations 5 or more."
                )
            return place, manifest
    raise InputError(
        f"{given} is no multiple imputation. Intervals from values that were filled once, or by their mean, "
        "are too narrow. Give the output folder of mcmc, or of impute --imputations 5."
    )


def _cells(estimate: Estimate) -> list[str]:
    labels = [*map(str, estimate.group), estimate.estimand, estimate.term]
    if not (pooled := estimate.pooled):
        return [*labels, "-", "-", "-"]
    return [
        *labels,
        f"{pooled.estimate:.6g}",
        f"{pooled.lower:.6g} to {pooled.upper:.6g}",
        f"{pooled.missing_information:.0%}",
    ]
