"""A lookup is discovered from a sample of a table. One pass over all rows then adds the keys that the sample lacks."""

from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from krimp_spark.kernels.spellings import places_of
from krimp_spark.partitions.interface import Partitions
from krimp_spark.tables.relations.lookups import Lookup, as_texts

_MOST_PAIRS = 200_000  # for each determined column. The model holds them, and is sent to every worker.

Tallies = dict[tuple[str, str], pa.Table]  # by key column and determined column: rows of `key`, `value` and `count`


def with_unsampled_keys(lookups: list[Lookup], batches: Partitions[pa.RecordBatch]) -> list[Lookup]:
    """Give each key that a lookup has no value for the one that it most often has in the batches."""
    tallies = batches.map(partial(_tallies, lookups)).reduce(_merged)
    return [_extended(lookup, tallies) for lookup in lookups]


def _tallies(lookups: list[Lookup], batch: pa.RecordBatch) -> Tallies:
    tallies = {}
    for lookup in lookups:
        entries, known_keys = lookup.entries(batch[lookup.key]), pa.array(lookup.values, pa.string())
        for name, values in lookup.determined.items():
            known = pa.array(values, pa.string())
            is_new = known.take(entries).is_null()
            keys = _spelt_as(known_keys, batch[lookup.key].filter(is_new))
            cells = _spelt_as(known.drop_null(), batch[name].filter(is_new))
            pairs = pa.table({"key": keys, "value": cells, "count": pa.repeat(1, len(keys))})
            tallies[lookup.key, name] = _added_up(pairs.drop_null())
    return tallies


def _spelt_as(usual: pa.Array, cells: pa.Array) -> pa.Array:
    """Return the cells as text, in the usual spelling where they differ from it only in case or accents."""
    texts = as_texts(cells)
    return pc.coalesce(usual.take(places_of(texts, usual)), texts)


def _merged(one: Tallies, other: Tallies) -> Tallies:
    return {columns: _added_up(pa.concat_tables([one[columns], other[columns]])) for columns in one}


def _added_up(pairs: pa.Table) -> pa.Table:
    """Add up the counts of equal pairs. Beyond `_MOST_PAIRS`, keep the first in sorted order, whatever the batches."""
    sums = pairs.group_by(["key", "value"], use_threads=False).aggregate([("count", "sum")])
    ordered = sums.rename_columns({"count_sum": "count"}).sort_by([("key", "ascending"), ("value", "ascending")])
    return ordered.slice(0, _MOST_PAIRS)


def _extended(lookup: Lookup, tallies: Tallies) -> Lookup:
    """The new keys get no `counts`. Those serve to draw a lost key, for which the sample is representative."""
    by_column = {}
    for name, values in lookup.determined.items():
        rarest_first = tallies[lookup.key, name].sort_by("count").to_pydict()  # so the commonest value is kept
        by_column[name] = dict(zip(lookup.values + rarest_first["key"], values + rarest_first["value"], strict=True))
    keys = list(dict.fromkeys(key for by_key in by_column.values() for key in by_key))
    determined = {name: list(map(by_key.get, keys)) for name, by_key in by_column.items()}
    return lookup._replace(values=keys, determined=determined)
