"""One short Gibbs chain, which gives one draw of a mixture's parameters.

A mixture's posterior has many modes, and a chain stays near one. So each draw has a chain of its own, from its own
random start. The draws are then independent, and their average predicts better than a long chain's does.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from krimp_spark.kernels.arrays import Floats, Ints
from krimp_spark.mcmc.mixture.completion import complete
from krimp_spark.mcmc.mixture.gating import redraw_gating
from krimp_spark.mcmc.mixture.parameters import WAVE, CurveTerms, Draw, Regressions, extended
from krimp_spark.mcmc.mixture.regressions import Priors, redraw
from krimp_spark.mcmc.mixture.selection import Structure

_STAGES = ((1_000, 25), (4_000, 15), (10**9, 3))  # the most rows, and the steps; early steps need few rows
_CURVED_CELLS, _CURVED_STEPS = 30_000, (2, 8)  # curved cells times steps; and the fewest and most steps
WIDE, _LEAST_EFFORT = 24, 0.15  # with more columns, a chain has few components to settle, and takes fewer steps
_PROPOSALS = 16
_MANY_ROWS, _FEW_PROPOSALS = 5_000, 4  # with so many rows, the straight pieces follow all curves closely but waves
_ROUNDS = 4  # of the P-step, where its regressions are new


class TrainingRows(NamedTuple):
    """The sampled rows, on the model's scale."""

    values: Floats  # [row, column], standardised, with NaN in the holes
    levels: Ints  # [row, category]
    level_starts: Ints  # [category]: the number of its first level; and then the number of levels
    gaps: Floats  # [column]: the usual distance between neighbouring values, if they are discrete

    def in_order(self, order: Ints) -> TrainingRows:
        return self._replace(values=np.ascontiguousarray(self.values[:, order]), gaps=self.gaps[order])


def run_chain(
    data: TrainingRows, start: Floats, structure: Structure, n_components: int, random: np.random.Generator
) -> Draw:
    """Return a draw. `start` is the rows as some simpler model completes them.

    The straight regressions are fitted first, and then held while the curved ones are.
    """
    shuffled, no_terms = random.permutation(len(start)), structure.terms.take(np.zeros(0, int))
    data, rows = (
        data._replace(values=data.values[shuffled], levels=data.levels[shuffled]),
        np.ascontiguousarray(start[shuffled[:1_000]]),
    )
    straight = _blank(structure.predictors(with_terms=False), n_components, data.level_starts[-1])
    curved = _blank(structure.predictors(with_terms=True), n_components, data.level_starts[-1])
    priors = Priors.initial(structure.noise, straight.predictors.shape[1], data.levels.shape[1])
    straight.variances[:] = priors.typical[:, None]
    weights, factors = np.ones(n_components), np.ones((data.level_starts[-1], n_components))

    def p_step(fit: Regressions, terms: CurveTerms, n_rounds: int) -> None:
        levels = data.levels[: len(rows)]
        redraw(fit, priors, extended(rows, levels, terms), levels, data.level_starts, components, n_rounds, random)

    def drawn(n_rounds: int) -> Draw:
        p_step(straight, no_terms, n_rounds)
        for _ in range(n_rounds):
            redraw_gating(weights, factors, data.levels[: len(rows)], data.level_starts, components, random)
        return Draw(np.log(weights), np.log(factors), straight, curved._replace(sizes=0 * curved.sizes))

    effort = np.clip(WIDE / start.shape[1], _LEAST_EFFORT, 1)
    components = _clustered(rows, n_components, random)
    draw = drawn(_ROUNDS)
    for n_rows, n_steps in _STAGES:
        for _ in range(math.ceil(n_steps * effort)):
            rows, components = completed_rows(draw, no_terms, data, n_rows, random)
            draw = drawn(1)
    if not curved.sizes.any():
        return draw

    curved.variances[:], curved.effects[:] = straight.variances, straight.effects
    priors = structure.with_slots_for_terms(priors)
    is_close = len(start) >= _MANY_ROWS * effort and WAVE not in structure.terms.kinds
    draw = draw._replace(curved=curved, n_proposals=_FEW_PROPOSALS if is_close else _PROPOSALS)
    p_step(curved, structure.terms, 3 * _ROUNDS)
    for _ in range(np.clip(_CURVED_CELLS // (len(start) * np.count_nonzero(curved.sizes)), *_CURVED_STEPS)):
        rows, components = completed_rows(draw, structure.terms, data, len(start), random)
        p_step(curved, structure.terms, _ROUNDS)
    return draw


def completed_rows(
    draw: Draw, terms: CurveTerms, data: TrainingRows, n_rows: int, random: np.random.Generator
) -> tuple[Floats, Ints]:
    """Complete the first rows. Each value is moved within its gap, so that no component is spent on one value."""
    values = data.values[:n_rows]
    rows = values + data.gaps * (random.random(values.shape) - 0.5)
    keys = random.integers(2**64, size=len(rows), dtype=np.uint64)
    fills, components = complete(draw, terms, rows, data.levels[:n_rows], keys, 1)
    rows[np.isnan(values)] = fills[:, 0]
    return rows, components


def _clustered(rows: Floats, n_components: int, random: np.random.Generator) -> Ints:
    """Return each row's cluster after three steps of k-means."""
    centres = rows[random.choice(len(rows), n_components)]
    for _ in range(3):
        nearest = np.argmin(np.sum(centres**2, axis=1) - 2 * rows @ centres.T, axis=1)
        members = nearest == np.arange(n_components)[:, None]
        centres = (members @ rows + 1e-6 * centres) / (members.sum(axis=1, keepdims=True) + 1e-6)
    return nearest


def _blank(predictors: Sequence[Sequence[int]], n_components: int, n_levels: int) -> Regressions:
    sizes = np.array(list(map(len, predictors)))
    places = np.zeros((len(sizes), max(sizes.max(), 1)), np.int64)
    places[np.arange(places.shape[1]) < sizes[:, None]] = np.concatenate(predictors)
    coefficients, variances = np.zeros((*places.shape, n_components)), np.ones((len(sizes), n_components))
    return Regressions(places, sizes, coefficients, variances, np.zeros((n_levels, len(sizes))))
