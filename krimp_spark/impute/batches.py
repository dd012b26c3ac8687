"""Filling a batch of a table's own values.

Numbers become bins and rare values a pool, and all of them become items. A completer fills the rows of items. Then
the fills are turned back into values, and written into the batch. Last, the mixture fills the numbers, and the
table's relations are imposed.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from krimp_spark.impute.fills import Fills
from krimp_spark.impute.groups import Filler, GroupedFiller
from krimp_spark.impute.numbers import NumberFilling
from krimp_spark.itemsets.vocabulary import Encoder
from krimp_spark.kernels.arrays import Flags, Floats, Ints, Words, starts_of
from krimp_spark.kernels.randomness import derive, row_keys
from krimp_spark.kernels.spellings import places_of
from krimp_spark.mcmc.mixture.model import Mixture
from krimp_spark.tables.numbers import Field, as_floats, hole_names
from krimp_spark.tables.recoding import Recoding
from krimp_spark.tables.relations.relations import Relations
from krimp_spark.tables.rules import Condition, may_apply
from krimp_spark.tables.trends import Trend


class Completion(NamedTuple):
    """A batch with its holes filled."""

    batch: pa.RecordBatch
    names: pa.Array  # for each row, the list of its filled columns
    probabilities: pa.Array | None  # for each row, a map from each filled cell or member to its probability
    filled_counts: Ints  # [item]: in how many rows it was filled in; a number counts for the bin of its final value


class Translator(NamedTuple):
    """Turns batches into rows of items, and fills into values. The last column of a batch must be the row's id."""

    encoder: Encoder
    recoding: Recoding
    rules: dict[str, Condition]  # `applies_when`: a column is filled only in the rows that meet its condition
    seed: int
    mixture: Mixture | None = None
    numbers: Sequence[int] = ()  # the positions of the columns that the mixture fills
    relations: Relations = Relations.none()

    def completed(self, batch: pa.RecordBatch, filler: Filler) -> pa.RecordBatch:
        """Fill a batch once."""
        return next(self.completions(batch, [filler])).batch

    def completions(
        self, batch: pa.RecordBatch, fillers: Sequence[Filler], with_probabilities: bool = False
    ) -> Iterator[Completion]:
        """Encode a batch once, and yield it as each of the fillers completes it."""
        coded, vocabulary = self.recoding.coded(batch, self.rules), self.encoder.vocabulary
        rows = self.encoder.encode(coded, row_keys(batch, self.seed))
        lengths = [batch[name].value_lengths().fill_null(0) for name, is_set in vocabulary.columns if is_set]
        has_members = np.any(lengths, axis=0)  # `rows` lacks the members that are new to the model
        for number, filler in enumerate(fillers):
            fills = filler.choose(rows, has_members) if isinstance(filler, GroupedFiller) else filler.choose(rows)
            filled, flags = self.encoder.fill(coded, fills.by_row(rows.size), filler.kinds)
            # These are views, so a fill that a rule takes back is cleared in `flags` too.
            changed = dict(zip((name for name, _ in vocabulary.columns), flags.T, strict=True))
            keys = derive(rows.keys, filler.stream)
            first = self._decoded(batch, filled, changed, keys, filler.choice)
            result = self.relations.with_lookups(batch, first, keys)
            for trend in self.recoding.trends:
                result = self._extrapolated(trend, result, changed[trend.column], filler)
            numbers = self._number_filling(result, changed, keys)
            if numbers:
                result = numbers.filled(filler.choice, number if len(fillers) > 1 else None)
            result = self.relations.imposed(batch, result, keys)

            fills = self._as_written(self._flagged(fills, flags), first, result)
            probabilities = None
            if with_probabilities:
                probabilities = self._probabilities(fills, numbers.probabilities(result) if numbers else {}, rows.size)
            counts = np.bincount(fills.items, minlength=vocabulary.size)
            yield Completion(result, hole_names([Field(name) for name in changed], flags), probabilities, counts)

    def _number_filling(self, batch: pa.RecordBatch, changed: dict[str, Flags], keys: Words) -> NumberFilling | None:
        """Flag in `changed` the numbers that the mixture is to fill, and prepare to fill them if there are any."""
        names = [self.encoder.vocabulary.columns[position].name for position in self.numbers]
        for name in names:
            changed[name][:] = np.isnan(as_floats(batch[name])) & may_apply(
                batch, self.rules.get(name, {}), if_unknown=False
            )
        wanted = {name: changed[name] for name in names if changed[name].any()}
        return NumberFilling(self.mixture, self.recoding.bins, batch, wanted, keys) if self.mixture and wanted else None

    def _flagged(self, fills: Fills, flags: Flags) -> Fills:
        """Return the network's fills that were kept, and one for each of the mixture's, as yet with any item."""
        vocabulary, numbers = self.encoder.vocabulary, np.array(self.numbers, int)
        kept = flags[fills.rows, vocabulary.item_columns[fills.items]]
        rows, places = np.nonzero(flags[:, numbers])
        items = np.array([vocabulary.items_of(position)[0] for position in numbers], int)[places]
        probabilities = np.append(fills.probabilities[kept], np.ones(len(rows)))
        return Fills(
            np.append(fills.rows[kept], rows), np.append(fills.items[kept], items), probabilities, fills.expected
        )

    def _as_written(self, fills: Fills, first: pa.RecordBatch, result: pa.RecordBatch) -> Fills:
        """Give the fills the items of the values that replaced those in `first`. A replaced category is certain."""
        vocabulary, items, probabilities = self.encoder.vocabulary, fills.items.copy(), fills.probabilities.copy()
        columns = self.recoding.table_columns(vocabulary)
        replaced = [(at, name) for at, (name, is_set) in columns if not is_set and not first[name].equals(result[name])]
        coded = self.recoding.coded(result, {}) if replaced else result
        positions = vocabulary.item_columns[items]
        for position, name in replaced:
            own = np.flatnonzero(positions == position)
            places = places_of(coded[name].take(fills.rows[own]).cast(pa.string()), vocabulary.values_of(position))
            written = vocabulary.items_of(position)[places.fill_null(0)]
            probabilities[own[written != items[own]]], items[own] = 1, written
        return fills._replace(items=items, probabilities=probabilities)

    def _decoded(
        self, batch: pa.RecordBatch, filled: pa.RecordBatch, changed: dict[str, Flags], keys: Words, choice: str
    ) -> pa.RecordBatch:
        """Write the fills into `batch` as the table's own values, but clear in `changed` those that a rule forbids.

        A rule may depend on a filled value, which another rule may take back. So there is one pass for each rule.
        """
        result = self.recoding.decoded(batch, filled, changed, keys, choice == "likeliest")
        for _ in self.rules:
            for name, condition in self.rules.items():
                changed[name] &= may_apply(result, condition, if_unknown=False)
            result = self.recoding.decoded(batch, filled, changed, keys, choice == "likeliest")
        return result

    def _extrapolated(self, trend: Trend, batch: pa.RecordBatch, was_filled: Flags, filler: Filler) -> pa.RecordBatch:
        """Redo the filled numbers of the rows that lie beyond the edge of the known ones.

        Such a row is moved to the edge and filled again, and the new number is then moved back along the trend.
        """
        excess = trend.excess(batch)
        beyond = was_filled & (excess > 0)
        if not beyond.any():
            return batch
        # The rows' members are filled by now, so their groups are no longer those that the table was profiled with.
        filler = filler.outside_gaps if isinstance(filler, GroupedFiller) else filler
        plain = self._replace(recoding=self.recoding._replace(trends=[]), rules={})
        refilled = plain.completed(trend.at_edge(batch.filter(beyond), excess[beyond]), filler)
        return trend.carried_on(batch, beyond, as_floats(refilled[trend.column]), excess[beyond])

    def _probabilities(self, fills: Fills, of_numbers: dict[str, Floats], n_rows: int) -> pa.Array:
        """Return a map for each row from `column` or `column[member]` to its probability.

        `of_numbers` has, by column and row, those that replace the network's.
        """
        vocabulary, probabilities = self.encoder.vocabulary, fills.probabilities.copy()
        for position, (name, _) in enumerate(vocabulary.columns):
            if name in of_numbers:
                own = vocabulary.item_columns[fills.items] == position
                probabilities[own] = of_numbers[name][fills.rows[own]]
        columns = [vocabulary.columns[position] for position in vocabulary.item_columns]
        values = vocabulary.values.to_pylist()
        labels = [
            str(Field(name, value if is_set else None)) for (name, is_set), value in zip(columns, values, strict=True)
        ]
        order, starts = np.argsort(fills.rows, kind="stable"), starts_of(np.bincount(fills.rows, minlength=n_rows))
        return pa.MapArray.from_arrays(starts, pa.array(labels).take(fills.items[order]), probabilities[order])
