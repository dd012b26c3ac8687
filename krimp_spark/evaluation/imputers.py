"""The product's own imputers as methods to evaluate. They run the pipelines of `impute` and `mcmc` on the sample."""

import numpy as np
import pyarrow as pa

from krimp_spark.errors import InputError
from krimp_spark.evaluation import baselines
from krimp_spark.evaluation.task import Answer, Task
from krimp_spark.impute.model_files import TableModel
from krimp_spark.impute.pipeline import impute
from krimp_spark.kernels.dictionaries import plain_columns
from krimp_spark.mcmc.pipeline import mcmc
from krimp_spark.settings.schema import ImputeSettings, Settings
from krimp_spark.storage.sources import ROW_NUMBER
from krimp_spark.tables.columns import with_columns
from krimp_spark.tables.numbers import read_numbers
from krimp_spark.tables.table import Table


def by_impute(task: Task, method: str) -> Answer:
    choice = (task.settings.impute.choice or "balanced") if method == "weighted" else None
    own = {"method": method, "choice": choice, "imputations": 1, "probabilities": False}
    settings = _with_new_seed(task, impute=task.settings.impute.model_copy(update=own))
    model = None if task.learns_from_target else impute(_table(task.train_rows), settings).model
    return _answer_of_impute(task, settings, model)


def by_stored_model(task: Task, model: TableModel) -> Answer:
    """Fill as `impute --model` does."""
    if not task.learns_from_target:
        raise InputError("A saved model is evaluated on the whole sample. Leave out --protocol folds.")
    own = ImputeSettings(method="weighted" if model.items.networks else "km")
    return _answer_of_impute(task, task.settings.model_copy(update={"impute": own}), model)


def by_mcmc(task: Task) -> Answer:
    settings = _with_new_seed(task, mcmc=task.settings.mcmc.model_copy(update={"columns": (), "imputations": 1}))
    model = None if task.learns_from_target else mcmc(_table(task.train_rows), settings).model
    result = mcmc(_table(task.target_rows), settings, model)
    modelled = result.model.layout.fields
    own_places = [at for at, field in enumerate(modelled) if field in task.legend.fields]
    places = [task.legend.fields.index(modelled[at]) for at in own_places]
    summaries = np.array([baselines.column_means(task)] * 4)  # the means stay for what the model leaves out
    for piece in result.pieces().collect():
        cells, filling = np.ix_(piece.rows[ROW_NUMBER].to_numpy(), places), piece.filling
        means = piece.completer([modelled[at].column for at in own_places])(filling.mean())
        guesses = (
            read_numbers(plain_columns(rows), modelled) for rows in (means, piece.completer()(filling.quantile(0.5)))
        )
        for summary, own in zip(summaries, (*guesses, *map(filling.quantile, (0.025, 0.975))), strict=True):
            summary[cells] = np.where(piece.holes[:, own_places], own[:, own_places], summary[cells])
    mean, median, lower, upper = summaries
    return Answer(None, mean, median, (lower, upper))


def _answer_of_impute(task: Task, settings: Settings, model: TableModel | None) -> Answer:
    result, legend = impute(_table(task.target_rows), settings, model), task.legend
    filled = pa.concat_batches([plain_columns(batch.rows) for batch in result.filled().collect()]).sort_by(ROW_NUMBER)
    companions = {column.companion for column in legend.vocabulary.columns if column.is_set} & set(filled.schema.names)
    codes, numbers = legend.grid(
        with_columns(filled, {name: pa.nulls(len(filled), filled[name].type) for name in companions})
    )
    fills_numbers = any(field.column in result.encoding.recoding.bins for field in legend.fields)
    return Answer(codes, np.where(np.isnan(numbers), baselines.column_means(task), numbers) if fills_numbers else None)


def _with_new_seed(task: Task, **groups: object) -> Settings:
    """Each repeat and fold gets draws of its own."""
    return task.settings.model_copy(update={"seed": int(task.random.integers(2**63)), **groups})


def _table(rows: pa.RecordBatch) -> Table:
    return Table.of(pa.table(rows.append_column(ROW_NUMBER, pa.array(np.arange(len(rows))))), ROW_NUMBER)
