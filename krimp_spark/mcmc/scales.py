"""Each column's way to the scale on which it is modelled as normal, and back to values that it can take."""

from functools import cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from krimp_spark.kernels.arrays import Floats
from krimp_spark.mcmc.augmentation import Augmentation
from krimp_spark.mcmc.statistics import SufficientStatistics
from krimp_spark.mcmc.terms import Terms
from krimp_spark.tables.profile import Extent
from krimp_spark.tables.steps import rounded, step_of
from krimp_spark.tables.times import is_moment

POWERS = (0, 1 / 3, 1 / 2, 1, 2)  # 0 is the logarithm
_SKEWED = 0.3
_SPIKE_SHARE, _ZERO_SPIKE_SHARE, _EDGE_SHARE = 0.1, 0.01, 0.005
_CEILINGS = (1, 100)  # of shares and percentages
_TAIL = 2  # times the largest value seen
_SEARCH_ROWS, _SEARCH_COLUMNS = 5_000, 16  # a wider table's powers only move together
_COST_OF_A_POWER = 5  # the log-likelihood that a transform must gain


class Scale(NamedTuple):
    power: float
    unit: float  # below this size the power fades out, so that zeros and negatives are safe
    centre: float
    spread: float  # infinite for a constant, which so informs nothing
    lower: float
    upper: float
    above_zero: float  # what stands in for a draw of zero or less, if no such value was ever seen; else 0
    whole: bool
    from_donors: bool
    step: float = 0.0  # to which draws are rounded, besides being whole

    @classmethod
    def of(
        cls, values: Floats, kind: pa.DataType, extent: Extent, bounds: tuple[float, float] | None, transform: bool
    ) -> Scale:
        """From a sample of the observed values. A skewed column gets the power that leaves it least so."""
        sizes = np.append(np.abs(values[values != 0]), [1.0] * (not values.any()))
        unit = np.median(sizes) if extent.low < 0 else sizes.min() / (1 if extent.whole else 10)
        lower, upper = bounds or _natural_bounds(values, extent)
        above_zero = extent.low if extent.low > 0 and not bounds else 0.0
        scale = cls(1, float(unit), 0, 1, lower, upper, above_zero, extent.whole, _has_spike(values, extent))
        scale = scale._replace(step=step_of(values, kind) if extent.whole or (values % 1).any() else 0.0)
        options = [scale.with_power(power, values) for power in POWERS]
        if transform and not is_moment(kind) and abs(_skewness(values)) > max(_SKEWED, 2 * np.sqrt(6 / len(values))):
            return min(options, key=lambda option: abs(_skewness(option.to_model(values))))
        return options[POWERS.index(1)]

    def with_power(self, power: float, values: Floats) -> Scale:
        scores = self._replace(power=power, centre=0, spread=1).to_model(values)
        return self._replace(power=power, centre=scores.mean(), spread=scores.std() if np.ptp(scores) else np.inf)

    def tamed(self, extent: Extent) -> Scale:
        """Undoing a logarithm or a root turns a slightly long tail into absurd values, so they get a limit."""
        if self.power >= 1:
            return self
        return self._replace(lower=max(self.lower, -_TAIL * extent.size), upper=min(self.upper, _TAIL * extent.size))

    def to_model(self, values: Floats) -> Floats:
        """John and Draper's modulus transform, standardised."""
        if self.power != 1:
            logs = np.log1p(np.abs(values) / self.unit)
            values = np.sign(values) * (np.expm1(self.power * logs) / self.power if self.power else logs)
        return (values - self.centre) / self.spread

    def to_data(self, scores: Floats) -> Floats:
        values = scores * self.spread + self.centre
        if self.power != 1:
            logs = np.log1p(self.power * np.abs(values)) / self.power if self.power else np.abs(values)
            values = np.sign(values) * self.unit * np.expm1(np.minimum(logs, 500))
        values = np.clip(values, self.lower, self.upper)
        if self.above_zero:
            values[values <= (0.5 if self.whole else 0)] = self.above_zero
        return values

    def to_values(self, scores: Floats) -> Floats:
        """Like `to_data`, but in the column's own steps, such as whole numbers or cents."""
        values, step = self.to_data(scores), max(self.step, self.whole)
        if not step:
            return values
        lowest = np.ceil(self.lower / step - 1e-9) * step
        if self.above_zero:
            lowest = max(lowest, step)
        return rounded(np.clip(values, lowest, np.floor(self.upper / step + 1e-9) * step), step)

    def log_slope(self, values: Floats) -> float:
        """The log of the Jacobian of `to_model`, which makes likelihoods on different scales comparable."""
        logs = (self.power - 1) * np.log1p(np.abs(values) / self.unit) - (self.power != 1) * np.log(self.unit)
        return float(np.sum(logs - np.log(self.spread)))


def to_model(scales: list[Scale], numbers: Floats) -> Floats:
    return np.column_stack([scale.to_model(values) for scale, values in zip(scales, numbers.T, strict=True)])


def _has_spike(values: Floats, extent: Extent) -> bool:
    """Whether one value is too frequent for any smooth distribution, as in ratings, small counts and amounts."""
    distinct, counts = np.unique(values, return_counts=True)
    count, is_zero = counts.max(), distinct[counts.argmax()] == 0
    if is_zero and (extent.low == 0 or not extent.whole):
        return bool(count >= max(2, _ZERO_SPIKE_SHARE * len(values)))
    return bool(len(distinct) == 1 or count >= max(10, _SPIKE_SHARE * len(values)))


def with_joint_powers(scales: list[Scale], design: Floats, numbers: Floats) -> list[Scale]:
    """Move the skewed columns' powers to where the whole table is likeliest.

    Relations count for more than margins: weights go with the cubes of lengths, and a sum must stay a sum.
    """
    n_rows = _SEARCH_ROWS if len(scales) <= _SEARCH_COLUMNS else _SEARCH_ROWS // 3
    design, numbers = design[:n_rows], numbers[:n_rows]
    seen = [values[~np.isnan(values)] for values in numbers.T]
    free = [at for at, scale in enumerate(scales) if scale.power != 1]
    free = [at for at in free if len(np.unique(seen[at])) > 1]
    if not free:
        return scales
    terms = Terms.of(design, ~np.isnan(numbers))

    def scales_with(powers: tuple[float, ...]) -> list[Scale]:
        changed = {at: scales[at].with_power(power, seen[at]) for at, power in zip(free, powers, strict=True)}
        return [changed.get(at, scale) for at, scale in enumerate(scales)]

    @cache
    def penalised_likelihood(powers: tuple[float, ...]) -> float:
        tried = scales_with(powers)
        rows = SufficientStatistics.of(np.hstack([design, to_model(tried, numbers)]))
        # Donors get a margin right on any scale, so their columns are judged by their relations alone.
        jacobian = sum(tried[at].log_slope(seen[at]) for at in free if not tried[at].from_donors)
        return Augmentation(rows, terms).mode[1] + jacobian - _COST_OF_A_POWER * sum(power != 1 for power in powers)

    # Correlated columns hold each other in place, so they move together first.
    marginal = [POWERS.index(scales[at].power) for at in free]
    lowered = [tuple(POWERS[max(at - down, 0)] for at in marginal) for down in range(3)]
    best = max([*lowered, *((power,) * len(free) for power in POWERS)], key=penalised_likelihood)
    for place in range(len(free) if len(scales) <= _SEARCH_COLUMNS else 0):
        best = max(((*best[:place], power, *best[place + 1 :]) for power in POWERS), key=penalised_likelihood)
    return scales_with(best)


def _natural_bounds(values: Floats, extent: Extent) -> tuple[float, float]:
    """The observed range is no bound: under MAR the lost values may well lie outside it."""

    def piles_up_at(edge: float) -> bool:
        return bool(np.sum(values == edge) >= max(10, _EDGE_SHARE * len(values)))

    lower, upper = (0.0 if extent.low >= 0 else -np.inf), (0.0 if extent.high <= 0 else np.inf)
    for ceiling in _CEILINGS:
        if extent.low >= 0 and 0.95 * ceiling <= extent.high <= ceiling:
            upper = ceiling
    return extent.low if piles_up_at(extent.low) else lower, extent.high if piles_up_at(extent.high) else upper


def _skewness(values: Floats) -> float:
    return float(np.mean(((values - values.mean()) / values.std()) ** 3)) if np.ptp(values) else 0.0
