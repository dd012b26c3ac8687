"""A numeric column as ordered categories, and back to numbers through donors."""

from typing import NamedTuple

import numpy as np

from krimp_spark.kernels.arrays import Floats, Ints

_MOST_EVEN_BINS, _LEAST_IN_A_TAIL = 24, 6
_DONORS = 64


class Bins(NamedTuple):
    """Bin `i` holds the values above `tops[i - 1]`, up to `tops[i]`. The outer ones have no outer limit."""

    tops: Floats
    donors: Floats  # [bin, donor]: observed values at even quantiles
    kind: str = "number"  # or what else the column measures, as `times.kind_of` names it

    @classmethod
    def of(cls, values: Floats, kind: str = "number") -> Bins:
        """Bins are equally full, but ever finer in the tails, which carry the variance. A spike gets its own."""
        values = np.sort(values)
        count = int(np.clip(np.sqrt(len(values)) / 2, 3, _MOST_EVEN_BINS))
        tails = 1 / count / 2.0 ** np.arange(1, 8)
        tails = tails[tails * len(values) >= _LEAST_IN_A_TAIL]
        cuts = np.quantile(values, [*np.arange(1, count) / count, *tails, *(1 - tails)], method="lower")
        firsts = np.searchsorted(values, cuts)
        is_spike = np.searchsorted(values, cuts, "right") - firsts > len(values) / count
        tops = np.unique([*cuts, *values[np.maximum(firsts[is_spike] - 1, 0)], values[-1]])
        members = np.split(values, np.searchsorted(values, tops[:-1], "right"))
        places = (np.arange(_DONORS) + 0.5) / _DONORS
        return cls(tops, np.array([own[(places * len(own)).astype(int)] for own in members]), kind)

    @property
    def labels(self) -> list[str]:
        """Distinct, and for people to read in a code table."""
        return [f"#{place + 1:02} up to {top:.6g}" for place, top in enumerate(self.tops)]

    def places(self, values: Floats) -> Ints:
        return np.searchsorted(self.tops[:-1], values)

    def donated(self, places: Ints, quantiles: Floats) -> Floats:
        return self.donors[places, (quantiles * _DONORS).astype(np.int64)]
