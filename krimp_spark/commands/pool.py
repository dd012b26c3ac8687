"""`pool`: a multiple imputation in; estimates with intervals that allow for the holes out."""

from typing import Any

import pyarrow as pa

from krimp_spark.commands.recording import Job
from krimp_spark.errors import InputError
from krimp_spark.partitions.interface import Engine
from krimp_spark.pooling import pipeline
from krimp_spark.pooling.estimands import default_estimands
from krimp_spark.report.outcome import Outcome
from krimp_spark.report.pooling import pool_outcome
from krimp_spark.settings.schema import Settings
from krimp_spark.storage.locations import Location
from krimp_spark.storage.parquet import open_parquet
from krimp_spark.storage.results import whole_result
from krimp_spark.storage.writing import write_table


def pool(job: Job) -> Outcome:
    table, outcome = estimate(job.engine, job.sources[0], job.settings)
    write_table(table, job.folder / "estimates")
    return outcome


def estimate(engine: Engine, source: str, settings: Settings) -> tuple[pa.Table, Outcome]:
    place, manifest = _multiple_imputation(Location.of(source, engine.spark))
    files = [file.location for file in (place / "data").files() if file.location.name.startswith("part-")]
    data, wanted, counts, metrics = (
        open_parquet(engine, files, place),
        settings.pool,
        manifest["counts"],
        manifest["metrics"],
    )
    pipeline.refuse_repaired_log(data)
    if not (wanted.means or wanted.proportions or wanted.supports or wanted.regressions):
        categorical = metrics.get("columns", {}).get("Categories", [])
        wanted = default_estimands(data, wanted, list(counts["filled_by_column"]), categorical)
    estimates = pipeline.pool(data, counts["rows"], counts["imputations"], wanted, metrics.get("imputed_once", []))
    return pipeline.estimates_table(estimates, data.schema, wanted.by), pool_outcome(
        estimates, counts["imputations"], wanted
    )


def _multiple_imputation(given: Location) -> tuple[Location, dict[str, Any]]:
    """Return the result that a path leads to, and its manifest."""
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
