"""The encoding of a table of mixed types: numbers become bins, and rare categories a pool."""

import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from krimp_spark.itemsets.vocabulary import Column, Vocabulary, value_counts
from krimp_spark.kernels.spellings import places_of
from krimp_spark.partitions.progress import stage
from krimp_spark.settings.schema import Settings
from krimp_spark.tables.bins import Bins
from krimp_spark.tables.encoding import Encoding, encoder_of, learn_encoding
from krimp_spark.tables.numbers import as_floats
from krimp_spark.tables.profile import Extent, Profile
from krimp_spark.tables.recoding import RARE, Pool, Recoding
from krimp_spark.tables.roles import Omission
from krimp_spark.tables.table import Table
from krimp_spark.tables.times import CALENDAR, calendar_part, is_moment, is_time, kind_of
from krimp_spark.tables.value_counts import FEW_VALUES, ValueCounts

_SAMPLE_ROWS = 50_000
_MOST_CATEGORIES, _LEAST_COUNT, _POOL_DONORS = 200, 5, 2_000
_ID_NAME = re.compile(r"(?:^|[\W_])(?i:id|key|uuid|guid)$|[a-z](?:Id|ID)$")


def mixed_encoding(table: Table, settings: Settings) -> Encoding:
    """Extend the encoding of the categories and sets by bins for the numbers, and pools for the rare categories."""
    encoder, counted, left_out, _ = learn_encoding(table, settings.table, settings.impute.max_values)
    counts = {column: dict(counted[column.name].counts) for column in encoder.vocabulary.columns}
    numeric = [name for name, why in left_out.items() if why is Omission.NUMERIC]
    varied = [name for name, is_set in counts if not is_set and counted[name].n_distinct > FEW_VALUES]
    if not numeric and not varied:
        return Encoding(encoder, counted, left_out)
    with stage("sample", "Sampling numbers and rare values"):
        profile = Profile.gather(table.batches(numeric + varied), settings.seed, _SAMPLE_ROWS)

    recoding = Recoding({}, {}, [], {})
    for name in varied:
        column = Column(name, False)
        if _ID_NAME.search(name) and name not in settings.table.categorical:
            left_out[name] = Omission.ID
            del counts[column]
        elif (pool := _pool(profile.sample[name], counted[name])).donors:
            recoding.pools[name], counts[column] = pool, {value: counts[column][value] for value in pool.kept}
            counts[column][RARE] = counted[name].n_observed - sum(counts[column].values())
    for name in numeric:
        values, extent, kind = as_floats(profile.sample[name]), profile.extents[name], table.type_of(name)
        values = values[np.isfinite(values)]
        if not is_time(kind) and _is_id(name, values, extent):
            left_out[name] = Omission.ID
        elif len(values):
            del left_out[name]
            recoding.bins[name] = bins = Bins.of(values, kind_of(kind))
            sizes = np.bincount(bins.places(values)) * extent.n_observed // len(values)
            counts[Column(name, False)] = dict(zip(bins.labels, sizes.tolist(), strict=True))
        else:
            left_out[name] = Omission.NO_VALUE
    in_order = {
        column: counts[column] for column in sorted(counts, key=lambda column: table.columns.index(column.name))
    }
    for name in (name for name in recoding.bins if is_moment(table.type_of(name))):
        for part, part_counts in _calendar_counts(profile.sample[name]):
            recoding.calendar[f"{name} ({part})"] = [name, part]
            in_order[Column(f"{name} ({part})", False)] = part_counts
    return Encoding(encoder_of(Vocabulary.of(in_order, list(recoding.bins)), counted), counted, left_out, recoding)


def _calendar_counts(moments: pa.Array) -> Iterator[tuple[str, dict[str, int]]]:
    """Yield the parts of the calendar that vary among some dates, with the count of each weekday, month or hour."""
    for part in CALENDAR:
        texts, counts = value_counts(calendar_part(moments, part))
        if len(texts) > 1:
            yield part, dict(zip(texts.to_pylist(), counts.tolist(), strict=True))


def _pool(cells: pa.Array, counted: ValueCounts) -> Pool:
    kept = [value for value, count in counted.counts.items() if count >= _LEAST_COUNT][:_MOST_CATEGORIES]
    texts = cells.drop_null().cast(pa.string())
    others = texts.filter(places_of(texts, pa.array(kept, pa.string())).is_null())
    return Pool(kept, sorted(others[:_POOL_DONORS].to_pylist()))


def _is_id(name: str, values: np.ndarray, extent: Extent) -> bool:
    """Whole numbers are ids if named so, or if each occurs once and they are serial, or huge and alike in length."""
    if not extent.whole or len(values) <= FEW_VALUES:
        return extent.is_too_long
    is_unique = len(np.unique(values)) == len(values)
    is_serial = extent.high - extent.low < 3 * extent.n_observed or 1e9 <= extent.low >= extent.high / 10
    return extent.is_too_long or bool(_ID_NAME.search(name)) or (is_unique and is_serial)
