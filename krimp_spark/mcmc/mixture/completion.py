"""Drawing rows' components and holes from a mixture, given their observed cells. This is the I-step.

Under the straight regressions that distribution is exact. Set the holes to 0, and let `e` be the row's standardised
residuals. The holes are then normal, with their own block of the component's precision matrix, which is factored as
`F F'`. With `g = inv(F) @ gradient`, where the gradient is that of `-e'e / 2`, their mean is `inv(F') @ g`, and the
observed cells have the log-density `(g'g - e'e) / 2 - log det F`, plus a constant of the component.

Under curved regressions it is not. There several values are proposed as above, each is weighted by its curved density
over its straight one, and some are kept by those weights. That is Rubin's sampling-importance-resampling.
"""

from typing import NamedTuple

import numpy as np

from krimp_spark.kernels.arrays import Flags, Floats, Ints, Words
from krimp_spark.kernels.decorators import vector_kernel, vector_step
from krimp_spark.kernels.randomness import mix, normal, uniform
from krimp_spark.mcmc.mixture.parameters import CurveTerms, Draw, Regressions, extend

_HOLES_TO_A_LOG = 16  # a logarithm is slow, and a product of more could underflow
_LEAST_PRECISION = 1e-3  # of a standardised hole; it guards against rounding
_NEGLIGIBLE = 25  # a component whose log-density is this far below the best one's gets no weight


class _Derived(NamedTuple):
    """What follows from the parameters alone."""

    constants: Floats  # [component]: the log of its weight over its residuals' standard deviations
    scales: Floats  # [column, component]: one over the residual's standard deviation
    precision: Floats  # [column, column, component], in the lower triangle


class _Workspace(NamedTuple):
    """Scratch arrays for one row. Those of two or more dimensions end in the component, except `proposals`."""

    holes: Ints  # [hole]: its column
    hole_of: Ints  # [place in the extended row]: its hole, or -1
    row: Floats  # the extended row
    residuals: Floats  # [component]: one column's residuals, or what is left of one entry of the precision
    factor: Floats  # [hole, hole]: F, with reciprocals on its diagonal
    gradient: Floats  # [hole]: first the gradient, and then g
    weights: Floats  # [component]: first log-densities, and then probabilities
    determinants: Floats  # [component]: 1 / det F, over the latest holes
    noise: Floats  # [hole]
    proposals: Floats  # [proposal, hole]
    components: Ints  # [proposal]
    importance: Floats  # [proposal]


def complete(
    draw: Draw, terms: CurveTerms, values: Floats, levels: Ints, keys: Words, n_kept: int
) -> tuple[Floats, Ints]:
    """Return `n_kept` joint draws of the holes, as [hole, draw], and the component of each row's last draw.

    Holes are NaN in `values` [row, column], and are numbered row by row. A row's draws depend only on its own cells
    and key. Together they stand for the row's distribution more evenly than independent draws do, but they come
    sorted by component. With curves that distribution is approached as the proposals grow in number.
    """
    is_missing, width, n_components = np.isnan(values), values.shape[1], len(draw.log_weights)
    n_proposals = max(draw.n_proposals, n_kept)
    work = _Workspace(
        np.empty(width, np.int64),
        np.full(1 + width, -1),
        np.ones(1 + width + len(terms.kinds)),
        np.empty(n_components),
        np.empty((width, width, n_components)),
        np.empty((width, n_components)),
        np.empty(n_components),
        np.empty(n_components),
        np.empty(width),
        np.empty((n_proposals, width)),
        np.empty(n_proposals, np.int64),
        np.empty(n_proposals),
    )
    fills, components = np.empty((np.count_nonzero(is_missing), n_kept)), np.empty(len(values), np.int64)
    _complete(work, draw, _derived(draw), terms, values, is_missing, levels, keys, fills, components)
    return fills, components


@vector_kernel
def _derived(draw: Draw) -> _Derived:
    predictors, sizes, coefficients, variances, _ = draw.straight
    width, n_components = variances.shape
    constants, precision = draw.log_weights.copy(), np.zeros((width, width, n_components))
    for column in range(width):
        for component in range(n_components):
            constants[component] -= np.log(variances[column, component]) / 2
            precision[column, column, component] += 1 / variances[column, component]
        for one in range(1, sizes[column]):
            first = predictors[column, one] - 1
            for component in range(n_components):
                precision[column, first, component] -= (
                    coefficients[column, one, component] / variances[column, component]
                )
            for other in range(1, one + 1):  # predictors ascend
                for component in range(n_components):
                    product = coefficients[column, one, component] * coefficients[column, other, component]
                    precision[first, predictors[column, other] - 1, component] += product / variances[column, component]
    return _Derived(constants, 1 / np.sqrt(variances), precision)


@vector_kernel
def _complete(
    work: _Workspace,
    draw: Draw,
    derived: _Derived,
    terms: CurveTerms,
    values: Floats,
    is_missing: Flags,
    levels: Ints,
    keys: Words,
    fills: Floats,
    components: Ints,
) -> None:
    has_curves, first_hole = draw.curved.sizes.sum() > 0, 0
    for row, key in enumerate(keys):
        n_holes = _find_holes(work, values, is_missing, row)
        _add_residuals(work, draw, derived, levels, row, n_holes)
        _integrate_holes_out(work, derived, n_holes)
        _propose(work, n_holes, key)
        for proposal in range(len(work.importance)):
            work.importance[proposal] = (
                _log_importance(work, draw, terms, levels, row, proposal, n_holes) if has_curves else 0
            )
        _to_probabilities(work.importance)
        proposal, reach, offset = 0, work.importance[0], uniform(key, 1)
        for kept in range(fills.shape[1]):  # systematic resampling
            while reach <= (kept + offset) / fills.shape[1] and proposal < len(work.importance) - 1:
                proposal += 1
                reach += work.importance[proposal]
            for hole in range(n_holes):
                fills[first_hole + hole, kept] = work.proposals[proposal, hole]
        components[row] = work.components[proposal]
        first_hole += n_holes


@vector_step
def _find_holes(work: _Workspace, values: Floats, is_missing: Flags, row: int) -> int:
    """Copy the row, with 0 in its holes, and return their number."""
    n_holes = 0
    for column in range(values.shape[1]):
        is_hole = is_missing[row, column]
        work.holes[n_holes], work.hole_of[1 + column] = column, n_holes if is_hole else -1
        work.row[1 + column] = 0 if is_hole else values[row, column]
        n_holes += is_hole
    return n_holes


@vector_step
def _add_residuals(work: _Workspace, draw: Draw, derived: _Derived, levels: Ints, row: int, n_holes: int) -> None:
    """Set each component's log-density of the row with 0 in its holes, and its gradient with respect to them."""
    predictors, sizes, coefficients, _, effects = draw.straight
    n_components = len(work.weights)
    for component in range(n_components):
        work.weights[component] = derived.constants[component]
    for category in range(levels.shape[1]):
        level = levels[row, category]
        for component in range(n_components):
            work.weights[component] += draw.log_factors[level, component]
    for column in range(len(sizes)):
        left = work.row[1 + column]
        for category in range(levels.shape[1]):
            left -= effects[levels[row, category], column]
        for component in range(n_components):
            work.residuals[component] = left - coefficients[column, 0, component]
        for slot in range(1, sizes[column]):
            value = work.row[predictors[column, slot]]
            for component in range(n_components):
                work.residuals[component] -= coefficients[column, slot, component] * value
        for component in range(n_components):
            standardised = work.residuals[component] * derived.scales[column, component]
            work.weights[component] -= standardised * standardised / 2
            work.residuals[component] = standardised * derived.scales[column, component]
        hole = work.hole_of[1 + column]
        if hole >= 0:
            for component in range(n_components):
                work.gradient[hole, component] = -work.residuals[component]
        for slot in range(1, sizes[column] if n_holes else 0):
            hole = work.hole_of[predictors[column, slot]]
            if hole >= 0:
                for component in range(n_components):
                    work.gradient[hole, component] += coefficients[column, slot, component] * work.residuals[component]


@vector_step
def _integrate_holes_out(work: _Workspace, derived: _Derived, n_holes: int) -> None:
    """Factor the holes' precision by Cholesky's method, and turn the log-densities into probabilities."""
    factor, gradient, n_components = work.factor, work.gradient, len(work.weights)
    for component in range(n_components):
        work.determinants[component] = 1
    for one in range(n_holes):
        for other in range(one + 1):
            first, second = work.holes[one], work.holes[other]
            for component in range(n_components):
                work.residuals[component] = derived.precision[first, second, component]
            for before in range(other):
                for component in range(n_components):
                    work.residuals[component] -= factor[one, before, component] * factor[other, before, component]
            if other < one:
                for component in range(n_components):
                    factor[one, other, component] = work.residuals[component] * factor[other, other, component]
                for component in range(n_components):
                    gradient[one, component] -= factor[one, other, component] * gradient[other, component]
        for component in range(n_components):
            factor[one, one, component] = 1 / np.sqrt(max(work.residuals[component], _LEAST_PRECISION))
        for component in range(n_components):
            gradient[one, component] *= factor[one, one, component]
            work.weights[component] += gradient[one, component] ** 2 / 2
            work.determinants[component] *= factor[one, one, component]
        if one == n_holes - 1 or one % _HOLES_TO_A_LOG == _HOLES_TO_A_LOG - 1:
            for component in range(n_components):
                work.weights[component] += np.log(work.determinants[component])
                work.determinants[component] = 1
    _to_probabilities(work.weights)


@vector_step
def _to_probabilities(logs: Floats) -> None:
    highest, total = logs[0], 0.0
    for log in logs:
        highest = max(highest, log)
    for at, log in enumerate(logs):
        logs[at] = np.exp(log - highest) if log > highest - _NEGLIGIBLE else 0
        total += logs[at]
    for at in range(len(logs)):
        logs[at] /= total


@vector_step
def _propose(work: _Workspace, n_holes: int, key: np.uint64) -> None:
    """Draw components systematically, and then holes. Every second proposal mirrors the noise of the one before."""
    n_proposals, component, reach, offset = len(work.components), 0, work.weights[0], uniform(key, 0)
    for proposal in range(n_proposals):
        while reach <= (proposal + offset) / n_proposals and component < len(work.weights) - 1:
            component += 1
            reach += work.weights[component]
        work.components[proposal] = component
        for hole in range(n_holes - 1, -1, -1):
            work.noise[hole] = -work.noise[hole] if proposal % 2 else normal(mix(mix(key, 2 + proposal), hole))
            value = work.gradient[hole, component] + work.noise[hole]
            for later in range(hole + 1, n_holes):
                value -= work.factor[later, hole, component] * work.proposals[proposal, later]
            work.proposals[proposal, hole] = value * work.factor[hole, hole, component]


@vector_step
def _log_importance(
    work: _Workspace, draw: Draw, terms: CurveTerms, levels: Ints, row: int, proposal: int, n_holes: int
) -> float:
    """Return the log of a proposal's density under the curved regressions over that under the straight ones."""
    for hole in range(n_holes):
        work.row[1 + work.holes[hole]] = work.proposals[proposal, hole]
    extend(work.row, levels[row], terms)
    component, squares, ratio = work.components[proposal], 0.0, 1.0
    for column, size in enumerate(draw.curved.sizes):
        if size:
            squares += _squared_residual(draw.straight, work.row, levels, row, column, component)
            squares -= _squared_residual(draw.curved, work.row, levels, row, column, component)
            ratio *= draw.straight.variances[column, component] / draw.curved.variances[column, component]
    return (squares + np.log(ratio)) / 2


@vector_step
def _squared_residual(fit: Regressions, cells: Floats, levels: Ints, row: int, column: int, component: int) -> float:
    residual = cells[1 + column]
    for category in range(levels.shape[1]):
        residual -= fit.effects[levels[row, category], column]
    for slot in range(fit.sizes[column]):
        residual -= fit.coefficients[column, slot, component] * cells[fit.predictors[column, slot]]
    return residual * residual / fit.variances[column, component]
