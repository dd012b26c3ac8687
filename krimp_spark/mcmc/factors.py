"""Gibbs sampling under a low-rank-plus-diagonal covariance, for data too wide or sparse for a full one.

Each row has a few hidden factors, given which its cells are independent. So holes are integrated out, and a
step costs only the observed cells. Columns borrow strength: their coefficients, loadings and noise variances
come from common distributions, which are learned too.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from krimp_spark.kernels import randomness
from krimp_spark.kernels.arrays import Flags, Floats, Ints, starts_of
from krimp_spark.kernels.decorators import kernel, step
from krimp_spark.mcmc.normal import Parameters

_DENSE = 0.3  # the share of the cells that are observed
_NOISE_SHAPE = 3.0  # of the inverse gamma behind the noise variances: twice this many cells' worth of evidence
_NOISE_FLOOR = 0.005  # a column that the factors explain wholly would pin them, and stall the chain
_WEIGHT_SPREAD = 0.1  # how far columns' weights are expected to lie apart, before the data say more
_SPREAD_COLUMNS = 5  # how many columns' worth of evidence that is


class _Cells(NamedTuple):
    """The observed cells, row by row. Those of one column and the same predictors are of a kind."""

    starts: Ints
    columns: Ints
    kinds: Ints
    values: Floats
    designs: Floats  # by kind
    kind_columns: Ints

    @property
    def n_rows(self) -> int:
        return len(self.starts) - 1

    def draw_factors(self, weights: Floats, noise: Floats, normals: Floats, products: Floats) -> None:
        _draw_factors(self, tuple(range(normals.shape[1])), weights, noise, normals, products)

    @classmethod
    def of(cls, design: Floats, values: Floats, observed: Flags) -> _Cells:
        """Rows go by their number of cells, so that the processor foresees where each one ends."""
        lengths, width = observed.sum(axis=1), values.shape[1]
        order = np.argsort(lengths, kind="stable")[np.sum(lengths == 0) :]
        places, columns = np.nonzero(observed[order])
        as_bytes = np.ascontiguousarray(design[order]).view(f"V{design.itemsize * design.shape[1]}").ravel()
        _, examples, design_of_row = np.unique(as_bytes, return_index=True, return_inverse=True)
        present, kinds = np.unique(design_of_row[places] * width + columns, return_inverse=True)
        return cls(
            starts_of(lengths[order]).astype(np.uint32),
            columns.astype(np.uint32),
            kinds.astype(np.uint32),
            values[order[places], columns],
            design[order[examples[present // width]]],
            present % width,
        )


class _DenseCells(NamedTuple):
    """The same for rows that have many of their cells, where products of whole matrices are ten times as fast."""

    design: Floats
    values: Floats  # with zeros in the holes
    observed: Floats  # 1 or 0

    @property
    def n_rows(self) -> int:
        return len(self.values)

    def draw_factors(self, weights: Floats, noise: Floats, normals: Floats, products: Floats) -> None:
        """Do what `_draw_factors` does."""
        rank, loadings = normals.shape[1], weights[:, : normals.shape[1]]
        factors = (self.values - self.design @ weights[:, rank:].T * self.observed) @ (loadings / noise[:, None])
        precisions = np.tensordot(self.observed, np.einsum("ci,cj,c->cij", loadings, loadings, 1 / noise), 1)
        _draw_normals(precisions + np.eye(rank), factors, normals)
        outer = factors[:, :, None] * np.hstack([factors, self.design])[:, None]
        products[:, :rank, :-1], products[:, :rank, -1] = (
            np.tensordot(self.observed.T, outer, 1),
            self.values.T @ factors,
        )
        products[:, :, :rank] = products[:, :rank].transpose(0, 2, 1).copy()


class FactorModel:
    def __init__(self, design: Floats, values: Floats, rank: int) -> None:
        observed = ~np.isnan(values)
        is_dense = observed.mean() > _DENSE
        self.cells = (
            _DenseCells(design, np.nan_to_num(values), 1.0 * observed)
            if is_dense
            else _Cells.of(design, values, observed)
        )
        self.rank, self.n_predictors, self.n_observed = rank, design.shape[1], observed.sum(axis=0)
        # For each column, the cross-products of [factors, predictors, value]; only the factors' change.
        self.products = np.zeros((values.shape[1], *[rank + self.n_predictors + 1] * 2))
        for column, rows in enumerate(observed.T):
            fixed = np.column_stack([design[rows], values[rows, column]])
            self.products[column, rank:, rank:] = fixed.T @ fixed

    def chain(self, random: np.random.Generator) -> Iterator[Parameters]:
        products, rank, n_rows = self.products.copy(), self.rank, self.cells.n_rows
        weights = _WEIGHT_SPREAD * random.standard_normal((len(products), rank + self.n_predictors))
        centres, precisions = np.zeros(weights.shape[1]), np.ones(weights.shape[1])
        noise = np.ones(len(products))
        while True:
            # The generator's own would take as long as the rest of the step.
            for_rows = randomness.normals(random.integers(2**64, size=1, dtype=np.uint64), n_rows * rank)
            self.cells.draw_factors(weights, noise, for_rows.reshape(n_rows, rank), products)
            _draw_weights(products, noise, centres, precisions, random.standard_normal(weights.shape), weights)
            _shift_together(products, noise, centres, weights, random)
            noise = self._draw_noise(products, weights, noise, random)
            centres, precisions = _draw_prior(weights, precisions, random)
            loadings = weights[:, :rank]
            yield Parameters(weights[:, rank:].T.copy(), loadings @ loadings.T + np.diag(noise))

    def _draw_noise(self, products: Floats, weights: Floats, noise: Floats, random: np.random.Generator) -> Floats:
        signed = np.column_stack([weights, -np.ones(len(weights))])
        squares = np.einsum("ci,cij,cj->c", signed, products, signed) + _NOISE_FLOOR * self.n_observed
        typical = random.gamma(1 + _NOISE_SHAPE * len(noise)) / (1 + _NOISE_SHAPE * np.sum(1 / noise))
        return (_NOISE_SHAPE * typical + squares / 2) / random.gamma(_NOISE_SHAPE + self.n_observed / 2)


def _shift_together(
    products: Floats, noise: Floats, centres: Floats, weights: Floats, random: np.random.Generator
) -> None:
    """Move all columns' weights by one draw. One at a time, they would hold each other back."""
    scaled = products[:, :-1] / noise[:, None, None]
    precision = scaled[:, :, :-1].sum(axis=0) + np.eye(len(centres))
    shift = scaled[:, :, -1].sum(axis=0) - np.einsum("cij,cj->i", scaled[:, :, :-1], weights) - centres
    weights += np.linalg.solve(precision, shift + np.linalg.cholesky(precision) @ random.standard_normal(len(centres)))


def _draw_prior(weights: Floats, precisions: Floats, random: np.random.Generator) -> tuple[Floats, Floats]:
    """The mean and the precision, across columns, of each kind of weight."""
    centre_precisions = 1 + len(weights) * precisions
    centres = random.normal(precisions * weights.sum(axis=0) / centre_precisions, centre_precisions**-0.5)
    squares = _SPREAD_COLUMNS * _WEIGHT_SPREAD**2 + np.sum((weights - centres) ** 2, axis=0)
    return centres, random.chisquare(_SPREAD_COLUMNS + len(weights), len(centres)) / squares


@kernel
def _draw_factors(
    cells: _Cells, axes: tuple[int, ...], weights: Floats, noise: Floats, normals: Floats, products: Floats
) -> None:
    """Draw each row's factors, and renew their part of each column's cross-products.

    `axes` numbers the factors. A tuple's length is known to the compiler, which so unrolls the short loops.
    """
    rank, n_predictors = len(axes), cells.designs.shape[1]
    means, totals = np.zeros(len(cells.designs)), np.zeros((len(cells.designs), rank))
    for kind, column in enumerate(cells.kind_columns):
        for predictor in range(n_predictors):
            means[kind] += cells.designs[kind, predictor] * weights[column, rank + predictor]

    precision, factors, inverse_noise = np.empty((rank, rank)), np.empty(rank), 1 / noise
    products[:, :rank] = 0
    for row in range(len(normals)):
        first, end = cells.starts[row], cells.starts[row + 1]
        for one in range(rank):
            shift = 0.0
            for cell in range(first, end):
                column = cells.columns[cell]
                shift += weights[column, one] * inverse_noise[column] * (cells.values[cell] - means[cells.kinds[cell]])
            factors[one] = shift
            for other in range(one + 1):
                total = 1.0 * (one == other)
                for cell in range(first, end):
                    column = cells.columns[cell]
                    total += weights[column, one] * inverse_noise[column] * weights[column, other]
                precision[one, other] = total
        _draw_normal(precision, factors, normals, row)
        for one in range(rank):
            factor = factors[one]
            for cell in range(first, end):
                totals[cells.kinds[cell], one] += factor
                products[cells.columns[cell], one, rank + n_predictors] += factor * cells.values[cell]
            for other in range(one, rank):
                product = factor * factors[other]
                for cell in range(first, end):
                    products[cells.columns[cell], one, other] += product

    for kind, column in enumerate(cells.kind_columns):
        for one in range(rank):
            for predictor in range(n_predictors):
                products[column, one, rank + predictor] += totals[kind, one] * cells.designs[kind, predictor]
    for own in products:
        for one in range(rank):
            for other in range(one + 1, len(own)):
                own[other, one] = own[one, other]


@kernel
def _draw_weights(
    products: Floats, noise: Floats, centres: Floats, precisions: Floats, normals: Floats, weights: Floats
) -> None:
    """A Bayesian regression of each column on the factors and the predictors."""
    size = len(centres)
    precision = np.empty((size, size))
    for column, drawn in enumerate(weights):
        for one in range(size):
            for other in range(one + 1):
                precision[one, other] = products[column, one, other] / noise[column]
            precision[one, one] += precisions[one]
            drawn[one] = products[column, size, one] / noise[column] + precisions[one] * centres[one]
        _draw_normal(precision, drawn, normals, column)


@kernel
def _draw_normals(precisions: Floats, shifts: Floats, normals: Floats) -> None:
    for row in range(len(shifts)):
        _draw_normal(precisions[row], shifts[row], normals, row)


@step
def _draw_normal(precision: Floats, shift: Floats, normals: Floats, row: int) -> None:
    """Replace `shift` by a draw from N(precision^-1 shift, precision^-1). Spoils the lower triangle that it reads."""
    size = len(shift)
    for one in range(size):  # Cholesky's factor, with reciprocals on the diagonal, and the forward solve
        for other in range(one + 1):
            left = precision[one, other]
            for before in range(other):
                left -= precision[one, before] * precision[other, before]
            precision[one, other] = 1 / np.sqrt(left) if one == other else left * precision[other, other]
        for before in range(one):
            shift[one] -= precision[one, before] * shift[before]
        shift[one] *= precision[one, one]
    for one in range(size - 1, -1, -1):
        shift[one] += normals[row, one]
        for after in range(one + 1, size):
            shift[one] -= precision[after, one] * shift[after]
        shift[one] *= precision[one, one]
