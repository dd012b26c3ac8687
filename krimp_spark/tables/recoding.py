"""A batch as the item encoder should see it, and what was filled in as the table's own kind of values."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from krimp_spark.itemsets.vocabulary import Column, Vocabulary
from krimp_spark.kernels.arrays import Flags, Floats, Words
from krimp_spark.kernels.randomness import uniforms
from krimp_spark.kernels.spellings import places_of
from krimp_spark.tables.bins import Bins
from krimp_spark.tables.columns import with_columns
from krimp_spark.tables.numbers import Field, as_floats, with_numbers
from krimp_spark.tables.rules import Condition, may_apply
from krimp_spark.tables.times import calendar_part
from krimp_spark.tables.trends import Trend

RARE = "(rare values)"
_NOT_APPLICABLE = "(does not apply)"  # in no vocabulary, and so neither an item nor a hole
_DONOR_STREAM = 1 << 21


class Pool(NamedTuple):
    """A categorical column's values that are modelled one by one, and a sample of all the others."""

    kept: list[str]
    donors: list[str]


class Recoding(NamedTuple):
    """How numbers are put in bins and rare categories in a pool, each by column name."""

    bins: dict[str, Bins]
    pools: dict[str, Pool]
    trends: list[Trend]
    calendar: dict[str, list[str]]  # each added column, such as "day (weekday)": its date's column, and the part

    def table_columns(self, vocabulary: Vocabulary) -> list[tuple[int, Column]]:
        """Return the vocabulary's columns that the table itself has, with their positions."""
        return [(position, each) for position, each in enumerate(vocabulary.columns) if each.name not in self.calendar]

    def values_of(self, vocabulary: Vocabulary, position: int) -> pa.Array:
        """Return the texts that a categorical or set column may be filled with, rare ones included."""
        pool = self.pools.get(vocabulary.columns[position].name)
        return pa.array(pool.kept + pool.donors) if pool else vocabulary.values_of(position)

    def coded(self, batch: pa.RecordBatch, rules: dict[str, Condition]) -> pa.RecordBatch:
        """Replace numbers by their bins' labels, rare values by `RARE`, and nulls that do not apply by no item."""
        columns = {}
        for name, bins in self.bins.items():
            numbers = as_floats(batch[name])
            columns[name] = pa.array(bins.labels).take(pa.array(bins.places(numbers), mask=np.isnan(numbers)))
        for name, pool in self.pools.items():
            texts = batch[name].cast(pa.string())
            columns[name] = pc.if_else(
                places_of(texts, pa.array([*pool.kept, None], pa.string())).is_valid(), texts, RARE
            )
        for name, condition in rules.items():
            cells = columns.get(name, batch[name])
            is_set, is_moot = pa.types.is_list(cells.type), ~may_apply(batch, condition, if_unknown=True)
            cells, nothing = (
                (cells, pa.scalar([], cells.type)) if is_set else (cells.cast(pa.string()), _NOT_APPLICABLE)
            )
            columns[name] = pc.if_else(is_moot & np.array(cells.is_null()), nothing, cells)
        for name, (moments, part) in self.calendar.items():
            batch = batch.append_column(name, calendar_part(batch[moments], part).fill_null(_NOT_APPLICABLE))
        return with_columns(batch, columns)

    def decoded(
        self, batch: pa.RecordBatch, filled: pa.RecordBatch, changed: dict[str, Flags], keys: Words, typical: bool
    ) -> pa.RecordBatch:
        """Return `batch` with those cells of the coded batch `filled` that are flagged in `changed`.

        A bin or a pool gives one of its donors: a random one, or with `typical` the middle one.
        """
        for place, (name, rows) in enumerate(changed.items()):
            if not rows.any():
                continue
            cells, quantiles = (
                filled[name],
                np.full(len(keys), 0.5) if typical else uniforms(keys, _DONOR_STREAM + place),
            )
            if name in self.bins:
                numbers = _from_bins(self.bins[name], cells, quantiles)
                batch = with_numbers(batch, [Field(name)], numbers[:, None], rows[:, None])
                continue
            if name in self.pools:
                donors = pa.array(self.pools[name].donors)
                cells = pc.if_else(
                    pc.equal(cells, RARE), donors.take((quantiles * len(donors)).astype(np.int64)), cells
                )
            own = pc.if_else(rows, cells, None).cast(batch[name].type)
            batch = with_columns(batch, {name: pc.if_else(rows, own, batch[name])})
        return batch


def _from_bins(bins: Bins, labels: pa.Array, quantiles: Floats) -> Floats:
    return bins.donated(pc.index_in(labels, pa.array(bins.labels)).fill_null(0).to_numpy(), quantiles)
