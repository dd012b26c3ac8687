"""Changing filled numbers so that linear equations and inequalities hold.

Each equation is solved for one of its holes, by Gauss-Jordan elimination. The other holes are free: each keeps its
fill, as far as the inequalities allow. The fills come from a joint model, so the free ones already suit the rest.
"""

from typing import NamedTuple

import numpy as np

from krimp_spark.kernels.arrays import Flags, Floats
from krimp_spark.kernels.decorators import kernel, step

_ZERO = 1e-9  # a factor that elimination has left this small is none


class System(NamedTuple):
    """Constraints on a row `x`, whose columns come in the order in which they should be solved for.

    A constraint's value is `matrix[i, :-1] @ x + matrix[i, -1]`. That of the first `n_equations` must be zero, and that
    of the others at least zero. The bounds are among those others.
    """

    matrix: Floats
    n_equations: int
    lower: Floats  # [column]
    upper: Floats
    steps: Floats  # [column]: to which it is rounded, or 0


@kernel
def solve(system: System, values: Floats, is_hole: Flags) -> None:
    """Change the flagged cells of `values` in place. A constraint on a cell that is still NaN is ignored.

    Where the observed cells leave no way to meet all constraints, the equations win, and earlier ones over later ones.
    """
    matrix, solved_by = np.empty_like(system.matrix), np.empty(values.shape[1], np.int64)
    is_open, is_used = np.empty(values.shape[1], np.bool_), np.empty(system.n_equations, np.bool_)
    for number, row in enumerate(values):
        _substitute(system.matrix, row, is_hole[number], matrix)
        is_used[:] = False
        for column in range(len(row)):
            solved_by[column] = _eliminate(matrix, is_used, column) if is_hole[number, column] else -1
            is_open[column] = is_hole[number, column] and solved_by[column] < 0
        for column in range(len(row) - 1, -1, -1):
            if is_open[column]:
                is_open[column] = False
                row[column] = _nearest_allowed(system, matrix, is_open, column, row[column])
                for constraint in range(len(matrix)):
                    matrix[constraint, -1] += matrix[constraint, column] * row[column]
        for column, equation in enumerate(solved_by):
            if equation >= 0:
                row[column] = -matrix[equation, -1] / matrix[equation, column]


@step
def _substitute(given: Floats, row: Floats, is_hole: Flags, matrix: Floats) -> None:
    """Copy the constraints, with the observed cells added into their constants."""
    for constraint in range(len(given)):
        constant = given[constraint, -1]
        for column in range(len(row)):
            factor = given[constraint, column]
            matrix[constraint, column] = factor * is_hole[column]
            if factor and not is_hole[column]:
                constant += factor * row[column]
        matrix[constraint, -1] = constant
        if np.isnan(constant):
            for column in range(len(row) + 1):
                matrix[constraint, column] = 0


@step
def _eliminate(matrix: Floats, is_used: Flags, column: int) -> int:
    """Remove a hole from all constraints but the first unused equation that has it. Returns that one, or -1."""
    for equation in range(len(is_used)):
        if not is_used[equation] and abs(matrix[equation, column]) > _ZERO:
            is_used[equation] = True
            for other in range(len(matrix)):
                multiple = matrix[other, column] / matrix[equation, column]
                if multiple and other != equation:
                    for place in range(matrix.shape[1]):
                        matrix[other, place] -= multiple * matrix[equation, place]
            return equation
    return -1


@step
def _nearest_allowed(system: System, matrix: Floats, is_open: Flags, column: int, value: float) -> float:
    """Return the value nearest to `value` with which the holes that are still open can meet each inequality."""
    low, high, size = -np.inf, np.inf, system.steps[column]
    for constraint in range(system.n_equations, len(matrix)):
        factor, most = matrix[constraint, column], matrix[constraint, -1]
        if abs(factor) > _ZERO:
            for other in range(len(is_open)):
                theirs = matrix[constraint, other]
                if is_open[other] and abs(theirs) > _ZERO:
                    most += theirs * (system.upper[other] if theirs > 0 else system.lower[other])
            if factor > 0:
                low = max(low, -most / factor)
            else:
                high = min(high, -most / factor)
    if size:
        low, high = np.ceil(low / size - 1e-6) * size, np.floor(high / size + 1e-6) * size
    return min(max(value, low), high) if low <= high else value
