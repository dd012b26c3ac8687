"""What every method returns for the rows that it fills."""

from typing import NamedTuple

from krimp_spark.itemsets.sets import Itemsets
from krimp_spark.kernels.arrays import Floats, Ints


class Fills(NamedTuple):
    """The items that were filled in. The first three arrays have one entry for each, in no particular order."""

    rows: Ints
    items: Ints
    probabilities: Floats  # given what was known or filled before; NaN from a code table
    expected: Floats  # [item]: the sum of its probabilities over all holes

    def by_row(self, n_rows: int) -> Itemsets:
        return Itemsets.from_pairs(self.rows, self.items, n_rows)
