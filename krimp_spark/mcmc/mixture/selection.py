"""Choosing from completed rows whether one normal fits, and else the mixture's order, predictors and curve terms.

All of it works on residuals from a regression on the categories. Under one normal, what is left of a column once
the other columns are known is independent of every function of them, so any correlation with a term shows a curve.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from krimp_spark.kernels.arrays import Flags, Floats, Ints
from krimp_spark.mcmc.mixture.parameters import BY_LEVEL, HINGE, PRODUCT, WAVE, CurveTerms, extended
from krimp_spark.mcmc.mixture.regressions import Priors

_KNOTS = (0.02, 0.1, 0.25, 0.5, 0.75, 0.9, 0.98)  # quantiles
_CANDIDATES, _MOST_TERMS, _MOST_PREDICTORS = 150, 8, 20  # the last two are for one column
_FALSE_TERMS = 0.3  # how many terms a column may get by chance; an idle term costs less than a missed one
_MOST_LEVELS, _INTERACTING_LEVELS, _LEAST_OF_A_LEVEL = 100, 30, 5
_SCREENED_ROWS = 5_000
_RIDGE, _LEAST_NOISE = 1e-12, 1e-10


class Structure(NamedTuple):
    """Which regressions a mixture has. Columns are numbered by their place in `order`."""

    order: Ints  # [place]: the number that the column has in the sample
    parents: list[list[int]]  # [column]: the earlier columns that it is regressed on, ascending
    terms: CurveTerms
    own_terms: list[list[int]]  # [column]: its terms, ascending
    noise: Floats  # [column]: the variance that its parents and the categories leave

    def predictors(self, with_terms: bool) -> list[list[int]]:
        """Return each column's places in the extended row. A column without terms has no curved regression."""
        straight = [[0, *(1 + parent for parent in own)] for own in self.parents]
        if not with_terms:
            return straight
        first = 1 + len(self.order)
        pairs = zip(straight, self.own_terms, strict=True)
        return [[*places, *(first + term for term in own)] if own else [] for places, own in pairs]

    def with_slots_for_terms(self, priors: Priors) -> Priors:
        """Return the priors with room for the terms, each of which starts with much the same coefficient everywhere."""
        spreads = np.pad(priors.spreads, [(0, 0), (0, _MOST_TERMS)])
        is_term = np.arange(spreads.shape[1]) > np.array(list(map(len, self.parents)))[:, None]
        return priors._replace(spreads=np.where(is_term, 1e-3 * self.noise[:, None], spreads))


class Completed:
    """Completed rows on the model's scale, with their residuals. Only the `common` levels get indicators.

    `frequencies` has, for each column of dates, those of the waves to try. `freedom` is the residuals' degrees of it.
    """

    def __init__(self, values: Floats, levels: Ints, frequencies: dict[int, Floats]) -> None:
        self.values, self.levels, self.frequencies = np.ascontiguousarray(values), levels, frequencies
        self.common, self.indicators = common_levels(levels)
        design = np.column_stack([np.ones(len(values)), self.indicators])
        squares, axes = np.linalg.eigh(design.T @ design)
        self._basis = design @ (axes[:, squares > 1e-6] / np.sqrt(squares[squares > 1e-6]))
        self.freedom = max(len(values) - self._basis.shape[1] - values.shape[1], 1)
        centred = self.without_categories(values)
        precision = np.linalg.inv(_with_ridge(centred.T @ centred / self.freedom))
        self.residuals = centred @ (precision / np.sqrt(precision.diagonal()))  # each given all the others

    def without_categories(self, columns: Floats) -> Floats:
        return columns - self._basis @ (self._basis.T @ columns)


def common_levels(levels: Ints) -> tuple[Ints, Floats]:
    """Return the numbers of the most frequent levels, and their indicators as [row, level]."""
    counts = np.bincount(levels.ravel())
    ranked = np.argsort(-counts, kind="stable")[: min(_MOST_LEVELS, len(levels) // 5)]
    common, is_level = ranked[counts[ranked] >= _LEAST_OF_A_LEVEL], np.zeros((len(levels), len(counts)), bool)
    np.put_along_axis(is_level, levels, True, axis=1)
    return common, is_level[:, common].astype(float)


def fits_one_normal(rows: Completed, significance: float) -> bool:
    """Test for curves, for residuals that are skewed or have odd tails, and for variances that differ between rows."""
    n_rows, width = rows.values.shape
    candidates, n_candidates = _candidates(rows)
    covariance = _covariance(rows, candidates)
    curves = _scores(covariance, np.arange(width), _may_explain(candidates, np.ones(width, bool))).max(initial=0)

    residuals = _standardised(rows.residuals)
    shapes = np.append(np.mean(residuals**3, axis=0) ** 2 / 6, (np.mean(residuals**4, axis=0) - 3) ** 2 / 48)
    others = np.column_stack([rows.values, rows.indicators[:, rows.indicators.sum(axis=0) >= 30]])
    spreads = (_standardised(np.abs(residuals)).T @ _standardised(others) / n_rows) ** 2
    np.fill_diagonal(spreads, 0)
    n_tests = n_candidates * width + len(shapes) + spreads.size
    return max(curves, shapes.max(), spreads.max()) * rows.freedom < chdtri(1, significance / n_tests)


def choose_structure(rows: Completed, gaps: Floats, with_terms: bool) -> Structure:
    """Order the columns so that a curve's result follows its causes, and choose each one's regressors in turn.

    `gaps` is the width by which each column's values will be jittered, which adds to its noise.
    """
    width, (candidates, n_candidates) = rows.values.shape[1], _candidates(rows)
    covariance = _covariance(rows, candidates)
    least = chdtri(1, _FALSE_TERMS / n_candidates) / rows.freedom if with_terms else np.inf
    order, parents, own_terms, noise = _order(covariance, candidates, width, least), [], [], []
    places = np.argsort(order)
    for place, column in enumerate(order):
        allowed = np.append(places < place, _may_explain(candidates, places < place)[column])
        is_column = np.arange(len(allowed)) < width
        left = covariance.copy()
        chosen = _forward(left, column, allowed & is_column, min(_MOST_PREDICTORS, rows.freedom // 2), least=-1)
        noise.append(max(left[column, column], 0) + gaps[column] ** 2 / 12 + _LEAST_NOISE)
        terms = np.array(_forward(left, column, allowed & ~is_column, _MOST_TERMS, least), int) - width
        parents.append(sorted(places[chosen].tolist()))
        own_terms.append(sorted(terms.tolist()))

    used = np.unique(np.concatenate(own_terms)).astype(int)
    kept = candidates.take(used)
    kept.firsts[:] = places[kept.firsts]
    kept.seconds[kept.kinds != BY_LEVEL] = places[kept.seconds[kept.kinds != BY_LEVEL]]
    own_terms = [np.searchsorted(used, own).tolist() for own in own_terms]
    return Structure(order, parents, kept, own_terms, np.array(noise))


def _candidates(rows: Completed) -> tuple[CurveTerms, int]:
    """Return the terms that correlate most with some other column's residual, and how many were looked at."""
    width, residuals = rows.values.shape[1], rows.residuals[:_SCREENED_ROWS]
    values, levels, scores, found = rows.values[:_SCREENED_ROWS], rows.levels[:_SCREENED_ROWS], [], []
    for first in range(width):
        terms = _terms_of(first, rows)
        columns = extended(values, levels, terms)[:, 1 + width :]
        correlations = np.abs(residuals.T @ columns) / (columns.std(axis=0) + 1e-6)
        scores.append(np.max(correlations * _may_explain(terms, np.ones(width, bool)), axis=0))
        found.append(terms)
    best = np.argsort(-np.concatenate(scores), kind="stable")
    return CurveTerms._make(map(np.concatenate, zip(*found, strict=True))).take(best[:_CANDIDATES]), len(best)


def _terms_of(first: int, rows: Completed) -> CurveTerms:
    """Return every term that starts with one column."""
    terms = [(PRODUCT, second, 0.0, 0.0) for second in range(first, rows.values.shape[1])]
    terms += [(HINGE, first, knot, 0) for knot in np.unique(np.quantile(rows.values[:, first], _KNOTS))]
    terms += [(BY_LEVEL, level, 0, 0) for level in rows.common[:_INTERACTING_LEVELS]]
    terms += [(WAVE, first, shift, each) for each in rows.frequencies.get(first, ()) for shift in (0, np.pi / 2)]
    kinds, seconds, knots, frequencies = map(np.array, zip(*terms, strict=True))
    return CurveTerms(kinds, np.full(len(terms), first), seconds, knots, frequencies)


def _covariance(rows: Completed, terms: CurveTerms) -> Floats:
    """Return the covariance of the columns and then the terms, given the categories."""
    both = rows.without_categories(extended(rows.values, rows.levels, terms)[:, 1:])
    return _with_ridge(both.T @ both / rows.freedom)


def _may_explain(terms: CurveTerms, is_known: Flags) -> Flags:
    """[column, term]: whether the term is made of known columns, and of none that is this column."""
    firsts, seconds = terms.firsts, np.where(terms.kinds == PRODUCT, terms.seconds, terms.firsts)
    columns = np.arange(len(is_known))[:, None]
    return is_known[firsts] & is_known[seconds] & (firsts != columns) & (seconds != columns)


def _scores(covariance: Floats, columns: Ints, allowed: Flags) -> Floats:
    """[i, term]: the squared partial correlation of `columns[i]` with the term, given the rest of `columns`."""
    width = len(allowed)
    precision, between = np.linalg.inv(covariance[np.ix_(columns, columns)]), covariance[columns, width:]
    slopes = precision @ between
    left = np.maximum(covariance.diagonal()[width:] - np.sum(between * slopes, axis=0), 0) + 1e-6
    explained = slopes**2 / precision.diagonal()[:, None]
    return explained / (explained + left) * allowed[columns]


def _order(covariance: Floats, terms: CurveTerms, width: int, least: float) -> Ints:
    """Put last the column that a term of the others explains best, and repeat with the rest."""
    is_left, last = np.ones(width, bool), []
    while is_left.any():
        columns = np.flatnonzero(is_left)
        gains = _scores(covariance, columns, _may_explain(terms, is_left)).max(axis=1, initial=0)
        last.append(columns[gains.argmax() if gains.max() > least else -1])
        is_left[last[-1]] = False
    return np.array(last[::-1])


def _forward(covariance: Floats, target: int, allowed: Flags, most: int, least: float) -> list[int]:
    """Forward selection: return up to `most` regressors, each of which explains over `least` of what was left.

    A negative `least` takes even the idle ones. They are swept out of `covariance` in place.
    """
    chosen: list[int] = []
    allowed = allowed.copy()
    while len(chosen) < most and allowed.any():
        variances = np.maximum(covariance.diagonal(), _RIDGE)
        gains = np.where(allowed, covariance[target] ** 2 / (variances + 1e-9) / variances[target], -1)
        if gains[best := int(gains.argmax())] <= least:
            break
        covariance -= np.outer(covariance[best], covariance[best]) / variances[best]
        allowed[best] = False
        chosen.append(best)
    return chosen


def _with_ridge(covariance: Floats) -> Floats:
    return covariance + _RIDGE * np.eye(len(covariance))


def _standardised(columns: Floats) -> Floats:
    return (columns - columns.mean(axis=0)) / (columns.std(axis=0) + 1e-9)
