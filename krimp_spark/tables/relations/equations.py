"""Finding exact linear equations among numeric columns, such as `total = net + tax`.

Few rows may be complete, so each column is regressed on a growing set of others, on the rows that have all of those.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from krimp_spark.kernels.arrays import Floats

_SEARCH_ROWS, _MOST_PARTS = 1_000, 24
_SPARE_ROWS = 10  # beyond the number of coefficients
_LEAST_VARYING = 8  # rows in which a column lacks its commonest value; nearly constant ones agree by chance
_LEAST_GAIN = 0.04  # of the squared error that is left; a sum of 25 independent parts gains this much by its first
_COARSEST_ROUNDING = 0.02  # of each column's standard deviation


class Equation(NamedTuple):
    """In every row, `constant` plus the sum of each column times its factor is zero. The first factor is -1."""

    factors: dict[str, float]
    constant: float
    is_exact: bool  # if not, it holds to within the rounding of its columns

    def __str__(self) -> str:
        result, *parts = self.factors
        terms = [(self.factors[name], name) for name in parts] + [(self.constant, "")] * (self.constant != 0)
        words = [
            ("- " if factor < 0 else "+ ")
            + (name if name and abs(factor) == 1 else f"{abs(factor):.8g} {name}".strip())
            for factor, name in sorted(terms, key=lambda term: (term[0] < 0, not term[1]))
        ]
        return f"{result} = {' '.join(words).removeprefix('+ ')}"


class Numbers(NamedTuple):
    """A sample of a table's numeric columns."""

    names: list[str]
    values: Floats  # [row, column], with NaN in the holes
    steps: Floats  # [column]: to which its values are rounded, or 0
    errors: Floats  # [column]: how far off its floating-point type can leave a value


def find_equations(numbers: Numbers) -> list[Equation]:
    """Return equations that hold in all rows that have their columns, and of which none follows from the others.

    Exact ones are preferred, then short ones, and then those with whole factors.
    """
    head = numbers.values[:_SEARCH_ROWS]
    spreads = np.nanstd(numbers.values, axis=0)
    standardised = (head - np.nanmean(numbers.values, axis=0)) / spreads
    found = [
        equation
        for result in reversed(range(len(numbers.names)))
        for parts in map(sorted, _close_fits(standardised, result))
        if (equation := _verified(numbers, result, parts))
    ]
    kept, basis = [], np.zeros((0, len(spreads)))
    for equation in sorted(found, key=_preference):
        vector = np.array([equation.factors.get(name, 0) for name in numbers.names]) * spreads
        new = vector - basis.T @ (basis @ vector)
        if np.linalg.norm(new) > _COARSEST_ROUNDING * np.abs(vector[vector != 0]).min():
            kept.append(equation)
            basis = np.vstack([basis, new / np.linalg.norm(new)])
    return kept


def _preference(equation: Equation) -> tuple[bool, int, int]:
    return not equation.is_exact, len(equation.factors), sum(each % 1 != 0 for each in equation.factors.values())


def _close_fits(standardised: Floats, result: int) -> Iterator[list[int]]:
    """Add in turn the column that best explains the rest of `result`. Yield each set that leaves next to nothing."""
    rows, parts = standardised[~np.isnan(standardised[:, result])], list[int]()
    for _ in range(_MOST_PARTS + 1):
        if len(rows) < len(parts) + _SPARE_ROWS:
            return
        is_known = ~np.isnan(rows)
        basis = np.linalg.qr(np.column_stack([np.ones(len(rows)), rows[:, parts]])).Q
        left = rows[:, result] - basis @ (basis.T @ rows[:, result])
        if left.std() < _COARSEST_ROUNDING:
            yield parts
            if left.std() < 1e-12:
                return
        gains = _gains(basis, left, rows)
        gains[[result, *parts]] = gains[is_known.sum(axis=0) <= len(parts) + _SPARE_ROWS] = 0
        if gains.max() < max(_LEAST_GAIN, 4 / len(rows)):  # the latter is two standard errors of mere noise
            return
        parts = [*parts, int(gains.argmax())]
        rows = rows[is_known[:, parts[-1]]]


def _gains(basis: Floats, left: Floats, rows: Floats) -> Floats:
    """Return each column's squared partial correlation with `left`, given the basis, on the rows that have it."""
    is_known, known = (~np.isnan(rows)).astype(float), np.nan_to_num(rows)
    inverses = np.linalg.inv(
        np.tensordot(is_known.T, basis[:, :, None] * basis[:, None], 1) + 1e-13 * np.eye(basis.shape[1])
    )
    own, of_left = known.T @ basis, is_known.T @ (basis * left[:, None])

    def explained(one: Floats, other: Floats) -> Floats:
        return np.einsum("ci,cij,cj->c", one, inverses, other)

    squares = np.maximum(np.sum(known**2, axis=0) - explained(own, own), 1e-12 * len(rows))
    return (left @ known - explained(own, of_left)) ** 2 / squares / (left**2 @ is_known + 1e-30)


def _verified(numbers: Numbers, result: int, parts: list[int]) -> Equation | None:
    """Fit the equation on the whole sample, drop its idle parts, and give it the roundest factors that hold."""
    columns = [result, *parts]
    values = numbers.values[:, columns]
    values = values[~np.isnan(values).any(axis=1)]
    centred, spreads = values - values.mean(axis=0), values.std(axis=0)
    if not parts or not spreads.all():
        return None
    fitted = np.append(-1, np.linalg.lstsq(centred[:, 1:] / spreads[1:], centred[:, 0])[0] / spreads[1:])
    is_idle = np.abs(fitted) * spreads <= max(np.std(centred @ fitted), 1e-10 * spreads[0])
    if is_idle.any():
        return _verified(numbers, result, [part for part, idle in zip(parts, is_idle[1:], strict=True) if not idle])
    if np.sum(fitted > 0) == 1 and len(parts) > 1:  # a = c - b is put as c = a + b
        total = columns[fitted.argmax()]
        return _verified(numbers, total, sorted(set(columns) - {total}))
    if min(len(own) - np.unique(own, return_counts=True)[1].max() for own in values.T) < _LEAST_VARYING:
        return None

    for is_exact in (True, False):
        slack = numbers.errors[columns] + (not is_exact) * numbers.steps[columns] / 2
        for digits in range(1, 16):
            factors = np.array([float(f"{factor:.{digits}g}") for factor in fitted])
            sums, tolerance = values @ factors, np.abs(factors) @ slack
            if np.ptp(sums) <= 2 * tolerance <= 2 * _COARSEST_ROUNDING * np.min(np.abs(factors) * spreads):
                options = [0.0, *(float(f"{(sums.min() + sums.max()) / 2:.{n}g}") for n in range(1, 18))]
                middle = next((each for each in options if np.abs(sums - each).max() <= tolerance), options[-1])
                names = [numbers.names[column] for column in columns]
                return Equation(dict(zip(names, factors.tolist(), strict=True)), -middle, is_exact)
    return None
