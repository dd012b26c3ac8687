"""A bounded table as two matrices, on which the baselines work and all methods are scored."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from krimp_spark.itemsets.sets import Itemsets
from krimp_spark.itemsets.vocabulary import Encoder
from krimp_spark.kernels.arrays import Flags, Floats, Ints, starts_of
from krimp_spark.tables.numbers import Field, read_numbers

HOLE = -1


class Grid(NamedTuple):
    codes: Ints  # [row, variable]: a category's place among its values, or for a set's member 0 or 1; or HOLE
    numbers: Floats  # [row, field], NaN in the holes

    @property
    def size(self) -> int:
        return len(self.codes)

    @property
    def holes(self) -> Flags:
        """Which cells are holes, in the columns of `codes` followed by those of `numbers`."""
        return np.hstack([self.codes == HOLE, np.isnan(self.numbers)])

    def take(self, rows: Ints | Flags) -> Grid:
        return Grid(self.codes[rows], self.numbers[rows])

    def without(self, cells: Flags) -> Grid:
        of_codes, of_numbers = np.hsplit(cells, [self.codes.shape[1]])
        return Grid(np.where(of_codes, HOLE, self.codes), np.where(of_numbers, np.nan, self.numbers))


class Legend:
    """What a grid's columns stand for. A variable is a categorical column, or one member of a set column.

    `sizes` gives each variable's number of codes, and `sources` the table's column behind each variable and field.
    `items` lists the vocabulary's items variable by variable, and `places` is its inverse. So the code `c` of
    variable `v` is the item `items[first_places[v] + c]`.
    """

    def __init__(self, encoder: Encoder, fields: list[Field]) -> None:
        self.encoder, self.vocabulary, self.fields = encoder, encoder.vocabulary, fields
        columns, texts = self.vocabulary.columns, self.vocabulary.values.to_pylist()
        variables: list[tuple[int, list[int]]] = []
        for position, column in enumerate(columns):
            items = self.vocabulary.items_of(position).tolist()
            if column.is_set:
                variables += [(position, [item]) for item in items]
            elif items:
                variables.append((position, sorted(items, key=lambda item: texts[item].lower())))
        positions = np.array([position for position, _ in variables], np.int64)
        self.is_member = np.array([columns[position].is_set for position in positions], bool)
        self.sizes = np.array([len(items) for _, items in variables], np.int64) + self.is_member
        self.sources = [columns[position].name for position in positions] + [field.column for field in fields]

        # A member's code 0 is no item.
        lengths = self.sizes - self.is_member
        self.items = np.array([item for _, items in variables for item in items], np.int64)
        self.first_places, self.places = starts_of(lengths)[:-1] - self.is_member, np.argsort(self.items)
        self.variable_of = np.repeat(np.arange(len(variables)), lengths)[self.places]

    def grid(self, batch: pa.RecordBatch) -> Grid:
        """Convert rows. A value too rare for the vocabulary counts as a hole, and so is never hidden or scored."""
        codes = np.tile(np.where(self.is_member, 0, HOLE), (len(batch), 1))
        if len(self.sizes):
            rows = self.encoder.encode(batch, np.zeros(len(batch), np.uint64))
            options = self.encoder.kinds.options.take(rows.holes.items)
            codes[rows.holes.owners[options.owners], self.variable_of[options.items]] = HOLE
            codes = self.with_items(codes, rows.observed)
        return Grid(codes, read_numbers(batch, self.fields))

    def with_items(self, codes: Ints, sets: Itemsets) -> Ints:
        variables, codes = self.variable_of[sets.items], codes.copy()
        codes[sets.owners, variables] = self.places[sets.items] - self.first_places[variables]
        return codes

    def transactions(self, codes: Ints) -> Itemsets:
        """Return each row's items."""
        rows, variables = np.nonzero(codes >= self.is_member)
        return Itemsets.from_pairs(rows, self.items[self.first_places[variables] + codes[rows, variables]], len(codes))
