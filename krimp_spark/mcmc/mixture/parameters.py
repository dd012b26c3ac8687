"""The parameters of a mixture.

Each row belongs to one component, with probabilities that depend on its categories. Within a component, each number
is a normal regression on the numbers before it, plus an effect of each category. All components share those effects.

A few straight pieces follow a noisy curve only roughly. So a column may have a second regression, which also has
curve terms such as `x * z`. That one is the model. The straight one only proposes values for it: see `completion.py`.
"""

from typing import NamedTuple

import numpy as np

from krimp_spark.kernels.arrays import Floats, Ints
from krimp_spark.kernels.decorators import kernel, step

PRODUCT, HINGE, BY_LEVEL, WAVE = range(4)


class CurveTerms(NamedTuple):
    """Functions of a row `x`, one for each entry of these arrays.

    A `PRODUCT` is `x[first] * x[second]`, and a `HINGE` is `max(x[first] - knot, 0)`. `BY_LEVEL` is `x[first]` in the
    rows that have the level numbered `second`, and 0 in the others. A `WAVE` is
    `cos(frequency * x[first] + knot)`, for a date's daily, weekly and yearly cycles.
    """

    kinds: Ints
    firsts: Ints
    seconds: Ints
    knots: Floats
    frequencies: Floats

    def take(self, chosen: Ints) -> CurveTerms:
        return CurveTerms._make(np.take(part, chosen) for part in self)


class Regressions(NamedTuple):
    """Each column's regression in each component. Predictors are places in the extended row `[1, numbers, terms]`."""

    predictors: Ints  # [column, slot]
    sizes: Ints  # [column]: how many slots it uses; 0 if it has no regression here
    coefficients: Floats  # [column, slot, component]
    variances: Floats  # [column, component]: of the residuals
    effects: Floats  # [level, column]; the levels of all categories are numbered together


class Draw(NamedTuple):
    """One draw of all parameters from their posterior. The component comes last, so that loops over it vectorise."""

    log_weights: Floats  # [component]
    log_factors: Floats  # [level, component]: what a level adds to the log of the component's weight
    straight: Regressions
    curved: Regressions
    n_proposals: int = 1  # for one value from the curved regressions


@step
def extend(row: Floats, levels: Ints, terms: CurveTerms) -> None:
    """Write the terms' values at the end of an extended row, whose numbers are in place."""
    first_term = len(row) - len(terms.kinds)
    for term, kind in enumerate(terms.kinds):
        value, second = row[1 + terms.firsts[term]], terms.seconds[term]
        if kind == PRODUCT:
            value *= row[1 + second]
        elif kind == HINGE:
            value = max(value - terms.knots[term], 0)
        elif kind == WAVE:
            value = np.cos(terms.frequencies[term] * value + terms.knots[term])
        else:
            has_level = False
            for level in levels:
                has_level |= level == second
            value *= has_level
        row[first_term + term] = value


@kernel
def extended(values: Floats, levels: Ints, terms: CurveTerms) -> Floats:
    """Return `[1, numbers, terms]` for each complete row. `levels` [row, category] holds the rows' levels."""
    rows = np.ones((len(values), 1 + values.shape[1] + len(terms.kinds)))
    for row in range(len(values)):
        for column in range(values.shape[1]):
            rows[row, 1 + column] = values[row, column]
        extend(rows[row], levels[row], terms)
    return rows
