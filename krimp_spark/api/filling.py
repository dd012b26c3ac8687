"""Filling an opened DataFrame, for the estimators of both Spark and scikit-learn."""

from typing import Any

from krimp_spark.api.common import Opened
from krimp_spark.commands.quality import check_drift
from krimp_spark.impute.model_files import TableModel
from krimp_spark.impute.pipeline import impute
from krimp_spark.mcmc.model import NumberModel
from krimp_spark.mcmc.pipeline import mcmc
from krimp_spark.partitions.progress import log
from krimp_spark.report.imputation import drift_notes, unfilled_notes
from krimp_spark.report.wording import column_lines
from krimp_spark.tables.roles import IMPUTED


def filled_by_impute(given: Opened, model: TableModel | None, adds_columns: bool = True) -> Any:
    """Return the caller's kind of DataFrame, and log what stays null. Without a model, one is fitted."""
    result = impute(given.table, given.settings, model)
    check_drift(result.drift, given.settings.quality)
    for note in (*unfilled_notes(result), *drift_notes(result.drift)):
        log.warning(note)
    changed, rows = (
        [name for _, (name, _) in result.encoding.table_columns],
        result.filled().map(lambda batch: batch.rows),
    )
    return given.result(rows, result.schema, changed, given.settings.impute.imputations, adds_columns)


def filled_by_mcmc(given: Opened, model: NumberModel | None, name: str, adds_columns: bool = True) -> Any:
    """The same for `mcmc`. `name` is that of one of its tables: data, mean or median."""
    result = mcmc(given.table, given.settings, model)
    for note in column_lines({why.text: names for why, names in result.remarks.items() if why.leaves_nulls}):
        log.warning(note)
    output, changed = result.outputs()[name], [*(field.column for field in result.model.layout.fields), IMPUTED]
    n_copies = given.settings.mcmc.imputations if name == "data" else 1
    return given.result(result.pieces().flat_map(output.rows), output.schema, changed, n_copies, adds_columns)
