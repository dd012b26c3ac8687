"""Finding pairs of columns of which one never exceeds the other, such as `start <= end`."""

from typing import NamedTuple

import numpy as np

from krimp_spark.kernels.arrays import Flags, Floats
from krimp_spark.kernels.decorators import kernel
from krimp_spark.tables.relations.equations import Numbers

_LEAST_EXPECTED = 12  # rows that would break the order if the two columns were unrelated


class Ordering(NamedTuple):
    """In every row, `low + margin <= high`. The margin is one step if the two are never equal."""

    low: str
    high: str
    margin: float

    def __str__(self) -> str:
        return f"{self.low} {'<' if self.margin else '<='} {self.high}"


def find_orderings(numbers: Numbers, are_comparable: Flags) -> list[Ordering]:
    """Return the orderings that hold in all rows, although the columns' ranges overlap too much for chance."""
    found, columns = [], np.ascontiguousarray(numbers.values.T)
    for low, high in np.argwhere(are_comparable & ~_exceeds(columns)):
        both = columns[[low, high]]
        lows, highs = both[:, ~np.isnan(both).any(axis=0)]
        expected = np.searchsorted(np.sort(highs), lows).sum() / max(len(lows), 1)
        if expected >= _LEAST_EXPECTED and np.any(lows < highs):
            margin = min(numbers.steps[[low, high]]) * np.all(lows < highs)
            found.append(Ordering(numbers.names[low], numbers.names[high], float(margin)))
    return found


def without_implied(orderings: list[Ordering]) -> list[Ordering]:
    """Leave out `a <= c` where there are `a <= b` and `b <= c`."""
    pairs = {(each.low, each.high) for each in orderings}
    middles = {low for low, _ in pairs}
    return [each for each in orderings if not any({(each.low, b), (b, each.high)} <= pairs for b in middles)]


@kernel
def _exceeds(columns: Floats) -> Flags:
    """[a, b]: whether column a is above column b in some row. Most pairs show that at once."""
    exceeds = np.zeros((len(columns), len(columns)), np.bool_)
    for one in range(len(columns)):
        for other in range(len(columns)):
            for row in range(columns.shape[1]):
                if columns[one, row] > columns[other, row]:
                    exceeds[one, other] = True
                    break
    return exceeds
