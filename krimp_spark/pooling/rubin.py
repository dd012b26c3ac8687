"""Rubin's rules: one estimate and interval from those of several imputations."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from krimp_spark.errors import InputError


class Pooled(NamedTuple):
    estimate: float
    std_error: float
    lower: float
    upper: float
    df: float
    missing_information: float  # the share of the information on the estimate that the holes took away


def rubins_rules(
    estimates: Sequence[float], variances: Sequence[float], complete_df: float = np.inf, confidence: float = 0.95
) -> Pooled:
    """Pool each imputation's estimate and its squared standard error.

    `complete_df` is the degrees of freedom that one imputation's estimate has, such as rows - 1 for a mean.
    The pooled ones follow Barnard and Rubin (1999).
    """
    count = len(estimates)
    if count < 2 or len(variances) != count:
        raise InputError("Pooling needs an estimate and a variance from each of at least 2 imputations.")
    if not (np.isfinite([estimates, variances]).all() and min(variances) >= 0 and complete_df > 0):
        raise InputError("Pooling needs finite estimates, variances of at least 0, and positive degrees of freedom.")
    between = (1 + 1 / count) * np.var(np.subtract(estimates, estimates[0]), ddof=1)
    total = np.mean(variances) + between
    share = between / total if between else 0.0
    observed_df = complete_df * (1 - share) * (1 - 2 / (complete_df + 3)) if share < 1 else np.inf
    with np.errstate(divide="ignore"):
        df = 1 / np.float64(share**2 / (count - 1) + 1 / observed_df) if between else complete_df
    estimate, margin = np.mean(estimates), stdtrit(df, (1 + confidence) / 2) * np.sqrt(total)
    missing = share + (1 - share) * 2 / (df + 3) if between else 0.0
    return Pooled(*map(float, (estimate, np.sqrt(total), estimate - margin, estimate + margin, df, missing)))
