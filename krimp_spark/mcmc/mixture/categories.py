"""The categories that inform a mixture's numbers, and each row's level in them."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from krimp_spark.itemsets.vocabulary import value_counts
from krimp_spark.kernels.arrays import Floats, Ints, starts_of
from krimp_spark.kernels.spellings import merged_spellings
from krimp_spark.tables.rules import places_among
from krimp_spark.tables.times import DAY, WEEK, as_seconds, calendar_part

_MOST_CATEGORIES, _MOST_VALUES, _MOST_MEMBERS, _LEAST_COUNT = 24, 200, 100, 3


class Category(NamedTuple):
    """A categorical column, one member of a set column, or a date's weekday or hour.

    A last level holds all that `values` lacks, nulls too.
    """

    column: str
    values: list[str]
    part: str = ""  # of the calendar

    def levels(self, batch: pa.RecordBatch) -> Ints:
        cells = calendar_part(batch[self.column], self.part) if self.part else batch[self.column]
        if not pa.types.is_list(cells.type):
            return places_among(cells, [*self.values]) % (len(self.values) + 1)
        owners = np.repeat(np.arange(len(cells)), cells.value_lengths().fill_null(0))
        holders = owners[np.array(pc.is_in(cells.flatten().cast(pa.string()), pa.array(self.values)))]
        return 1 - np.isin(np.arange(len(cells)), holders)


def level_starts(categories: list[Category]) -> Ints:
    """The levels of all categories are numbered together. Return the number of each one's first, and then the total."""
    return starts_of(np.array([len(each.values) + 1 for each in categories], int))


def levels_of(batch: pa.RecordBatch, categories: list[Category]) -> Ints:
    """Return the rows' levels, as [row, category]."""
    levels = np.empty((len(batch), len(categories)), np.int64)
    for place, (category, first) in enumerate(zip(categories, level_starts(categories), strict=False)):
        levels[:, place] = first + category.levels(batch)
    return levels


def choose_categories(sample: pa.RecordBatch, columns: Iterable[str], values: Floats) -> list[Category]:
    """Of these columns' categories, return those that say most about some column of the standardised `values`."""
    is_known, known = (~np.isnan(values)).astype(float), np.nan_to_num(values)

    def explained(category: Category) -> float:
        """The sum of squares between the levels, less what chance would give."""
        levels = category.levels(sample)
        sums, counts = (np.array([np.bincount(levels, own) for own in each.T]) for each in (known, is_known))
        return np.max(np.sum(sums**2 / np.maximum(counts, 1) - (counts > 0), axis=1))

    found = [category for name in columns for category in _categories_in(name, sample[name])]
    return found if len(found) <= _MOST_CATEGORIES else sorted(found, key=explained)[-_MOST_CATEGORIES:]


def calendar_categories(name: str, moments: pa.Array) -> Iterator[Category]:
    """Yield the weekday and the hour of some dates, if they vary and come round several times."""
    for part, period in {"weekday": WEEK, "hour": DAY}.items():
        values = sorted(calendar_part(moments, part).drop_null().unique().to_pylist())
        if len(values) > 1 and np.ptp(as_seconds(moments.drop_null())) > 3 * period:
            yield Category(name, values, part)


def _categories_in(name: str, cells: pa.Array) -> Iterator[Category]:
    texts, sizes = value_counts(cells)
    counts = dict(zip(texts.to_pylist(), sizes.tolist(), strict=True))
    if pa.types.is_list(cells.type):
        members = sorted(counts, key=lambda member: (-counts[member], member))[:_MOST_MEMBERS]
        yield from (Category(name, [member]) for member in members if counts[member] >= _LEAST_COUNT)
    elif values := [text for text, count in merged_spellings(counts).items() if _LEAST_COUNT <= count < len(cells)]:
        yield Category(name, values[:_MOST_VALUES])
