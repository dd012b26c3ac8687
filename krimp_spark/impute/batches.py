"""One batch, from the table's own values to items, through a method, and back."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from krimp_spark.impute.model import Filler
from krimp_spark.impute.network.filling import Chooser, Fills
from krimp_spark.itemsets.rows import Rows
from krimp_spark.itemsets.vocabulary import Encoder
from krimp_spark.kernels.arrays import Flags, starts_of
from krimp_spark.kernels.randomness import derive, row_keys
from krimp_spark.tables.numbers import Field, as_floats, hole_names
from krimp_spark.tables.recoding import Recoding
from krimp_spark.tables.rules import Condition, may_apply
from krimp_spark.tables.trends import Trend


class Completed(NamedTuple):
    batch: pa.RecordBatch
    names: pa.Array  # of each row's changed columns
    chances: pa.Array | None  # for each row, a map from each filled cell or member to its probability


class Translator(NamedTuple):
    """The last column of a batch is the row's id."""

    encoder: Encoder
    recoding: Recoding
    rules: dict[str, Condition]
    seed: int

    def rows(self, batch: pa.RecordBatch) -> Rows:
        return self.encoder.encode(self.recoding.coded(batch, self.rules), row_keys(batch, self.seed))

    def completed(self, batch: pa.RecordBatch, filler: Filler, with_chances: bool = False) -> Completed:
        coded, keys = self.recoding.coded(batch, self.rules), row_keys(batch, self.seed)
        rows = self.encoder.encode(coded, keys)
        fills = filler.choose(rows) if isinstance(filler, Chooser) else None
        items = fills.by_row(rows.size) if fills else filler.fills(rows)
        filled, flags = self.encoder.fill(coded, items, filler.kinds)
        changed = dict(zip((name for name, _ in self.encoder.vocabulary.columns), flags.T, strict=True))

        # Whether a rule holds may rest on a filled value, and that one's place on another rule.
        donor_keys, typical = derive(keys, filler.stream), isinstance(filler, Chooser) and filler.choice == "likeliest"
        result = self.recoding.decoded(batch, filled, changed, donor_keys, typical)
        for _ in self.rules:
            for name, condition in self.rules.items():
                changed[name] &= may_apply(result, condition, if_unknown=False)
            result = self.recoding.decoded(batch, filled, changed, donor_keys, typical)
        for trend in self.recoding.trends:
            result = self._followed(trend, result, changed[trend.column], filler)
        names = hole_names([Field(name) for name in changed], flags)
        return Completed(result, names, self._chances(fills, flags) if fills and with_chances else None)

    def _followed(self, trend: Trend, batch: pa.RecordBatch, was_filled: Flags, filler: Filler) -> pa.RecordBatch:
        excess = trend.excess(batch)
        beyond = was_filled & (excess > 0)
        if not beyond.any():
            return batch
        plain = self._replace(recoding=self.recoding._replace(trends=[]), rules={})
        refilled = plain.completed(trend.at_edge(batch.filter(beyond), excess[beyond]), filler).batch
        return trend.carried_on(batch, beyond, as_floats(refilled[trend.column]), excess[beyond])

    def _chances(self, fills: Fills, changed: Flags) -> pa.Array:
        vocabulary = self.encoder.vocabulary
        columns = [vocabulary.columns[position] for position in vocabulary.item_columns]
        values = vocabulary.values.to_pylist()
        labels = [
            str(Field(name, value if is_set else None)) for (name, is_set), value in zip(columns, values, strict=True)
        ]
        kept = np.flatnonzero(changed[fills.rows, vocabulary.item_columns[fills.items]])
        kept = kept[np.argsort(fills.rows[kept], kind="stable")]
        starts = starts_of(np.bincount(fills.rows[kept], minlength=len(changed)))
        return pa.MapArray.from_arrays(starts, pa.array(labels).take(fills.items[kept]), fills.chances[kept])
