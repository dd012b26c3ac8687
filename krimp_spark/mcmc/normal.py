"""The model, values ~ N(design @ coefficients, covariance), and what it says of the missing given the observed."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from krimp_spark.kernels.arrays import Flags, Floats, Ints, starts_of
from krimp_spark.kernels.decorators import kernel, step


class _Parts(NamedTuple):
    coefficients: Floats  # [predictor, column]
    covariance: Floats


class Parameters(_Parts):
    @cached_property
    def precision(self) -> Floats:
        return np.asarray(np.linalg.inv(self.covariance), float)


class Patterns(NamedTuple):
    """Rows grouped by which cells they lack, in an order that depends on those cells alone."""

    missing: Flags  # [pattern, column]
    starts: Ints
    members: Ints  # pattern i has the rows members[starts[i]:starts[i + 1]]
    of_row: Ints

    @classmethod
    def of(cls, values: Floats) -> Patterns:
        missing = np.isnan(values)
        packed = np.ascontiguousarray(np.packbits(missing, axis=1))
        codes = pa.Array.from_buffers(pa.binary(packed.shape[1]), len(packed), [None, pa.py_buffer(packed)])
        encoded = codes.dictionary_encode()
        of_row = (pc.rank(encoded.dictionary).to_numpy().astype(np.int64) - 1)[encoded.indices.to_numpy()]
        members = pc.sort_indices(of_row).to_numpy().astype(np.int64)
        starts = starts_of(np.bincount(of_row))
        return cls(missing[members[starts[:-1]]], starts, members, of_row)


def completed(
    parameters: Parameters, patterns: Patterns, design: Floats, values: Floats, noise: Floats | None = None
) -> Floats:
    """The values with each hole at its conditional mean or, given standard normal noise, at a joint draw.

    A draw that ignores the observed cells is corrected by its error on them (Matheron's rule), so no
    conditional covariance is ever factored.
    """
    guess = design @ parameters.coefficients
    if noise is not None:
        guess += noise @ np.linalg.cholesky(parameters.covariance).T
    errors = np.subtract(values, guess, order="C")
    _extend(patterns, parameters.covariance, parameters.precision, errors)
    return np.add(guess, errors, out=guess)


def hole_spreads(parameters: Parameters, patterns: Patterns) -> Floats:
    """[pattern, column]: the conditional standard deviation of each hole."""
    return np.sqrt(np.maximum(_variances(patterns, parameters.covariance, parameters.precision), 0))


def hole_scatter(parameters: Parameters, patterns: Patterns, counts: Floats, signs: Floats) -> tuple[Floats, float]:
    """Two sums over patterns with these counts: the holes' conditional covariance, and log det of the observed's.

    The first is taken once for each column of `signs[pattern]`, with that sign.
    """
    whole = np.linalg.slogdet(parameters.covariance).logabsdet
    return _scatter(patterns, counts, signs, parameters.covariance, parameters.precision, whole)


class _Regression(NamedTuple):
    """One pattern's regression of its missing cells on its observed ones."""

    missing: Ints
    observed: Ints
    slopes: Floats  # [missing, observed]
    system: Floats


@kernel
def _new_regression(width: int) -> _Regression:
    return _Regression(
        np.empty(width, np.int64), np.empty(width, np.int64), np.empty((width, width)), np.empty((width, width))
    )


@step
def _regress(fit: _Regression, lacks: Flags, covariance: Floats, precision: Floats) -> tuple[int, int, float]:
    """Solve for the missing cells in the precision, or for the observed in the covariance, whichever are fewer.

    Returns both counts, and the log determinant of the block that was solved.
    """
    n_missing = n_observed = 0
    for column in range(len(lacks)):
        fit.missing[n_missing] = fit.observed[n_observed] = column
        n_missing += lacks[column]
        n_observed += not lacks[column]
    few_missing = n_missing <= n_observed
    matrix, solved, size = (
        (precision, fit.missing, n_missing) if few_missing else (covariance, fit.observed, n_observed)
    )

    system, log_determinant = fit.system, 0.0
    for row in range(size):
        for column in range(len(lacks)):
            system[row, column] = matrix[solved[row], column]
    for row in range(size):  # Gauss-Jordan elimination, which needs no pivoting on a positive definite block
        pivot = system[row, solved[row]]
        log_determinant += np.log(pivot)
        for column in range(len(lacks)):
            system[row, column] *= 1 / pivot
        for other in range(size):
            if other != row:
                multiple = system[other, solved[row]]
                for column in range(len(lacks)):
                    system[other, column] -= multiple * system[row, column]
    for hole in range(n_missing):
        for cell in range(n_observed):
            fit.slopes[hole, cell] = (
                -system[hole, fit.observed[cell]] if few_missing else system[cell, fit.missing[hole]]
            )
    return n_missing, n_observed, log_determinant


@step
def _explained(fit: _Regression, hole: int, n_observed: int, matrix: Floats, row: int) -> float:
    total = 0.0
    for cell in range(n_observed):
        total += fit.slopes[hole, cell] * matrix[row, np.uint64(fit.observed[cell])]
    return total


@kernel
def _extend(patterns: Patterns, covariance: Floats, precision: Floats, errors: Floats) -> None:
    fit = _new_regression(len(covariance))
    for pattern, lacks in enumerate(patterns.missing):
        n_missing, n_observed, _ = _regress(fit, lacks, covariance, precision)
        for row in patterns.members[patterns.starts[pattern] : patterns.starts[pattern + 1]]:
            for hole in range(n_missing):
                errors[row, fit.missing[hole]] = _explained(fit, hole, n_observed, errors, row)


@kernel
def _variances(patterns: Patterns, covariance: Floats, precision: Floats) -> Floats:
    fit, variances = _new_regression(len(covariance)), np.zeros(patterns.missing.shape)
    for pattern, lacks in enumerate(patterns.missing):
        n_missing, n_observed, _ = _regress(fit, lacks, covariance, precision)
        for hole, column in enumerate(fit.missing[:n_missing]):
            variances[pattern, column] = covariance[column, column]
            variances[pattern, column] -= _explained(fit, hole, n_observed, covariance, column)
    return variances


@kernel
def _scatter(
    patterns: Patterns, counts: Floats, signs: Floats, covariance: Floats, precision: Floats, whole: float
) -> tuple[Floats, float]:
    fit = _new_regression(len(covariance))
    scatter, log_determinants = np.zeros((len(covariance), *covariance.shape)), 0.0
    for pattern, lacks in enumerate(patterns.missing):
        n_missing, n_observed, solved = _regress(fit, lacks, covariance, precision)
        log_determinants += counts[pattern] * (solved + whole * (n_missing <= n_observed))
        for total in np.flatnonzero(signs[pattern]):
            for hole, column in enumerate(fit.missing[:n_missing]):
                for other in fit.missing[:n_missing]:
                    left = covariance[column, other] - _explained(fit, hole, n_observed, covariance, other)
                    scatter[total, column, other] += signs[pattern, total] * counts[pattern] * left
    return scatter, log_determinants
