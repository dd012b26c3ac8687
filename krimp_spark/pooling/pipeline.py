"""`pool`: estimate in each imputation, in one pass over the rows, and join the estimates by Rubin's rules."""

from collections.abc import Collection, Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from krimp_spark.errors import InputError, check_row_count
from krimp_spark.kernels.arrays import Floats
from krimp_spark.mcmc.statistics import triangular_factor
from krimp_spark.partitions.progress import stage
from krimp_spark.pooling.estimands import Estimand, estimands_of, refuse_filled_once
from krimp_spark.pooling.moments import GroupedMoments, Moments
from krimp_spark.pooling.rubin import Pooled, rubins_rules
from krimp_spark.settings.schema import PoolSettings
from krimp_spark.storage.sources import Source
from krimp_spark.tables.columns import require_columns
from krimp_spark.tables.roles import IMPUTATION, is_sessions

MOST_GROUPS = 10_000
REPAIRED_LOG = (
    "These sessions come from a log with gaps. Their imputations do not show how uncertain the lost sessions are, so "
    "pooled intervals would be too narrow. Use the figures and intervals in traffic/, which repair and run write."
)
NO_ESTIMATE = "too few rows have its columns in some imputation, or its terms are constant or collinear"
_MOST_FIGURES = 5_000_000  # on the driver


class Estimate(NamedTuple):
    group: tuple[Any, ...]  # the values of the `by` columns
    estimand: str
    term: str
    rows: int  # in one imputation, on average
    pooled: Pooled | None  # None where some imputation has too few rows for it


def pool(
    data: Source, n_rows: int, n_imputations: int, settings: PoolSettings, filled_once: Collection[str]
) -> list[Estimate]:
    """Estimate from `n_imputations` copies of `n_rows` rows. A row with a null in an estimate's columns is left out."""
    _check_groups(data.schema, settings.by, filled_once)
    with stage("pool", "Estimating in each imputation"):
        estimands = estimands_of(data, settings, filled_once)
        keys, (everything, *moments) = _gather_moments(data, estimands, settings.by, n_imputations)
    check_row_count(int(everything.counts.sum()), n_rows * n_imputations, "rows were read")
    by_values = [tuple(row.values()) for row in keys.drop_columns(IMPUTATION).to_pylist()] or [()] * len(keys)
    groups = [(values, list(copies)) for values, copies in groupby(range(len(keys)), by_values.__getitem__)]
    estimates = [
        estimate
        for values, copies in groups
        for estimand, own in zip(estimands, moments, strict=True)
        for estimate in _estimates(estimand, own, values, copies, n_imputations, settings.confidence)
    ]
    if not any(each.pooled for each in estimates):
        raise InputError(f"There is no estimate of {estimates[0].estimand} ({estimates[0].term}): {NO_ESTIMATE}.")
    return estimates


def refuse_repaired_log(data: Source) -> None:
    """Imputations of a damaged log's sessions differ only in their cells, so their spread lacks most of the doubt."""

    def is_damaged(batch: pa.RecordBatch) -> bool:
        is_added = "origin" in names and pc.not_equal(batch["origin"], "logged").true_count
        return bool(is_added or len(batch["pages_unknown"].flatten()))

    names = [name for name in ("pages_unknown", "origin") if name in data.schema.names]
    if is_sessions(data.schema.names) and data.read(names).map(is_damaged).reduce(max):
        raise InputError(REPAIRED_LOG)


def estimates_table(estimates: list[Estimate], schema: pa.Schema, by: Sequence[str]) -> pa.Table:
    """Return the table `estimates/`. A `by` column whose name clashes with one of its own gets the prefix by_."""
    own = {"estimand": pa.string(), "term": pa.string(), "rows": pa.int64()} | dict.fromkeys(
        Pooled._fields, pa.float64()
    )
    groups = {f"by_{name}" if name.lower() in own else name: schema.field(name).type for name in by}
    unknown = [None] * len(Pooled._fields)
    rows = [(*group, estimand, term, count, *(pooled or unknown)) for group, estimand, term, count, pooled in estimates]
    return pa.table(list(zip(*rows, strict=True)), pa.schema(groups | own))


def _check_groups(schema: pa.Schema, by: Sequence[str], filled_once: Collection[str]) -> None:
    require_columns(by, schema.names, "--by")
    refuse_filled_once(by, filled_once)
    for name in by:
        if pa.types.is_nested(schema.field(name).type):
            raise InputError(f"Column '{name}' holds several values a row, so --by cannot group by it.")


def _gather_moments(data: Source, estimands: list[Estimand], by: Sequence[str], n_imputations: int) -> GroupedMoments:
    """Gather, by group and imputation, the count of all rows and then the moments of each estimand's terms."""
    keys, variables = list(dict.fromkeys([*by, IMPUTATION])), [[*each.predictors, each.response] for each in estimands]
    n_figures = n_imputations * sum((len(own) + 1) * (len(own) + 2) // 2 for own in variables)
    most_groups = min(max(_MOST_FIGURES // n_figures, 1), MOST_GROUPS)

    def bounded(grouped: GroupedMoments) -> GroupedMoments:
        if len(grouped.keys) > most_groups * n_imputations:
            raise InputError(f"--by gives more than {most_groups:,} groups. Group by coarser columns.")
        return grouped

    def of(batch: pa.RecordBatch) -> GroupedMoments:
        values = [np.zeros((1, len(batch))), *(np.array([term.numbers(batch) for term in own]) for own in variables)]
        return bounded(
            GroupedMoments(pa.table(batch.select(keys)), list(map(Moments.of_rows, values))).by_distinct_keys()
        )

    names = dict.fromkeys([*keys, *(name for own in variables for term in own for name in term.columns)])
    return data.read(list(names)).map(of).reduce(lambda one, other: bounded(one.merge(other)))


def _estimates(
    estimand: Estimand,
    moments: Moments,
    group: tuple[Any, ...],
    copies: list[int],
    n_imputations: int,
    confidence: float,
) -> Iterator[Estimate]:
    """Pool one estimand in one group, whose imputations are the entries `copies` of the moments."""
    counts = moments.counts[copies]
    fits = [_least_squares(moments.counts[at], moments.means[:, at], moments.covariance(at)) for at in copies]
    for label, values, variances in zip(estimand.labels, *np.stack(fits, axis=2), strict=True):
        pooled = None
        if len(copies) == n_imputations and np.isfinite([values, variances]).all():
            pooled = rubins_rules(values.tolist(), variances.tolist(), counts.min() - len(estimand.labels), confidence)
        if pooled and estimand.response.is_condition and not estimand.predictors:
            pooled = pooled._replace(lower=max(pooled.lower, 0.0), upper=min(pooled.upper, 1.0))
        yield Estimate(group, estimand.name, label, round(counts.sum() / n_imputations), pooled)


def _least_squares(n_rows: float, means: Floats, covariance: Floats) -> Floats:
    """Return the coefficients and their variances, for the last variable on an intercept and the others.

    They are NaN where the rows are too few or the predictors are collinear.
    """
    factor, n_coefficients = triangular_factor(covariance), len(means)
    if not factor.diagonal()[:-1].all() or n_rows <= n_coefficients:
        return np.full((2, n_coefficients), np.nan)
    inverse, noise = np.linalg.inv(factor[:-1, :-1]), factor[-1, -1] ** 2 / (n_rows - n_coefficients)
    slopes = inverse @ factor[:-1, -1]
    variances = noise * np.append(1 + np.sum((means[:-1] @ inverse) ** 2), np.sum(inverse**2, axis=1))
    return np.array([np.append(means[-1] - means[:-1] @ slopes, slopes), variances])
