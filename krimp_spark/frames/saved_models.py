"""A saved model as a method to evaluate. It gets the sampled rows with their holes, as `impute --model` would."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from krimp_spark.engine.krimp_models import TableModel
from krimp_spark.engine.pandas_tables import in_memory
from krimp_spark.errors import InputError
from krimp_spark.evaluation import baselines
from krimp_spark.evaluation.grid import Legend
from krimp_spark.evaluation.methods import Method
from krimp_spark.evaluation.task import Answer, Task
from krimp_spark.frames.evaluation import Sampled
from krimp_spark.frames.imputation import impute
from krimp_spark.itemsets.vocabulary import Column
from krimp_spark.kernels.arrays import Flags, starts_of
from krimp_spark.settings.schema import ImputeSettings

_PLACE = "(place)"


def as_method(model: TableModel, sample: Sampled) -> Method:
    rows, legend = sample.profile.sample.take(sample.order), sample.legend
    columns = dict(zip(rows.schema.names[:-1], rows.columns[:-1], strict=True)) | {
        _PLACE: pa.array(np.arange(len(rows)))
    }

    def fill(task: Task) -> Answer:
        if task.target.size != len(rows):
            raise InputError("A saved model is evaluated on the whole sample. Leave out --protocol folds.")
        damaged = in_memory(pa.table(_without(columns, task.target.holes & ~sample.truth.holes, legend)), _PLACE)
        own = ImputeSettings(method="weighted" if model.items.networks else "km")
        result = impute(damaged, task.settings.model_copy(update={"impute": own}), model)
        filled = pa.concat_batches(result.source().stream(result.data().rows).collect()).sort_by(_PLACE)
        for column in legend.vocabulary.columns:
            if column.is_set and column.companion in filled.schema.names:
                at = filled.schema.get_field_index(column.companion)
                filled = filled.set_column(at, column.companion, pa.nulls(len(filled), filled[at].type))
        codes, numbers = legend.grid(filled, sample.profile.keys)
        has_numbers = any(field.column in model.recoding.bins for field in legend.fields)
        return Answer(
            codes, np.where(np.isnan(numbers), baselines.column_means(task), numbers) if has_numbers else None
        )

    return Method(fill, True, True, "impute --model")


def _without(columns: dict[str, pa.Array], hidden: Flags, legend: Legend) -> dict[str, pa.Array]:
    columns, sources = dict(columns), np.array(legend.sources)
    for position, column in enumerate(legend.vocabulary.columns):
        if column.is_set:
            members = legend.vocabulary.values_of(position)
            columns |= _without_members(columns, column, members, hidden[:, sources == column.name])
    for name in set(legend.sources):
        if not pa.types.is_nested(columns[name].type):
            columns[name] = pc.if_else(hidden[:, sources == name].any(axis=1), None, columns[name])
    return columns


def _without_members(
    columns: dict[str, pa.Array], column: Column, members: pa.Array, hidden: Flags
) -> dict[str, pa.Array]:
    """The hidden members leave the sets, and their names become the sets' unknown members."""
    sets, size = columns[column.name], len(hidden)
    owners, values = np.repeat(np.arange(size), sets.value_lengths().fill_null(0)), sets.flatten()
    places = pc.index_in(values.cast(pa.string()), members).fill_null(-1).to_numpy()
    stays = ~np.pad(hidden, [(0, 0), (0, 1)])[owners, places]
    starts = starts_of(np.bincount(owners[stays], minlength=size))
    return {
        column.name: pa.ListArray.from_arrays(starts, values.filter(stays), mask=sets.is_null()),
        column.companion: pa.ListArray.from_arrays(starts_of(hidden.sum(axis=1)), members.take(np.nonzero(hidden)[1])),
    }
