"""Estimates from a multiple imputation: each imputation's, and then Rubin's rules over them."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import reduce
from itertools import combinations_with_replacement
from operator import and_
from typing import Any, NamedTuple

import numpy as np
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from krimp_spark.engine.columns import quoted, require_columns
from krimp_spark.errors import InputError
from krimp_spark.frames.encoding import IMPUTATION
from krimp_spark.frames.terms import Term
from krimp_spark.kernels.arrays import Floats
from krimp_spark.mcmc.statistics import triangular_factor
from krimp_spark.pooling.rubin import Pooled, rubins_rules
from krimp_spark.settings.schema import PoolSettings

MOST_GROUPS, MOST_TERMS = 10_000, 60
_MOST_FIGURES = 5_000_000  # on the driver
Group = tuple[Any, ...]


class Estimate(NamedTuple):
    group: Group
    estimand: str
    term: str
    rows: int
    pooled: Pooled | None  # None where some imputation has too few rows for it


class Pooler:
    """Rows with a null in an estimate's columns are left out of it. `improper` columns were filled only once."""

    def __init__(self, data: DataFrame, n_imputations: int, settings: PoolSettings, improper: Collection[str]) -> None:
        require_columns(settings.by, data.columns, "--by")
        self.data, self.n_imputations, self.settings, self.improper = data, n_imputations, settings, improper
        for name in settings.by:
            self._check_proper(name)
            if not isinstance(data.schema[name].dataType, T.AtomicType):
                raise InputError(f"Column '{name}' holds several values a row, so --by cannot group by it.")

    def estimates(self) -> list[Estimate]:
        settings = self.settings
        averaged = [("mean", self._term(text)) for text in settings.means]
        averaged += [
            ("proportion", each) for text in settings.proportions for each in self._term(text).each_value(self.data)
        ]
        averaged += [("support", self._itemset(text)) for text in settings.supports]
        found = list(self._averages(averaged)) if averaged else []
        return found + [estimate for formula in settings.regressions for estimate in self._regression(formula)]

    def _averages(self, terms: Sequence[tuple[str, Term]]) -> Iterator[Estimate]:
        aggregates = [aggregate(term.number) for _, term in terms for aggregate in (F.count, F.avg, F.var_samp)]
        for group, figures in self._by_imputation(self.data, aggregates).items():
            for (estimand, term), (counts, means, spreads) in zip(terms, np.split(figures.T, len(terms)), strict=True):
                pooled = self._pooled(means, spreads / np.maximum(counts, 1), counts.min() - 1)
                if pooled and term.kind == T.BooleanType():
                    pooled = pooled._replace(lower=max(pooled.lower, 0.0), upper=min(pooled.upper, 1.0))
                yield Estimate(group, estimand, term.label, round(counts.sum() / self.n_imputations), pooled)

    def _regression(self, formula: str) -> Iterator[Estimate]:
        left, tilde, right = formula.partition("~")
        if not tilde:
            raise InputError(f"The regression '{formula}' has no ~. Write it as \"y ~ x1 + x2\".")
        terms = []
        for term in map(self._term, right.split("+")):  # the first of a text's values is the reference
            terms += term.each_value(self.data)[1:] if term.kind == T.StringType() else [term]
        if len(terms) > MOST_TERMS:
            raise InputError(f"The regression '{formula}' has {len(terms)} terms, and the limit is {MOST_TERMS}.")
        numbers = [term.number for term in (*terms, self._term(left))]
        complete = self.data.where(F.size(F.array_compact(F.array(*numbers))) == len(numbers))
        pairs = combinations_with_replacement(numbers, 2)
        aggregates = [F.count("*"), *map(F.avg, numbers), *(F.covar_pop(*pair) for pair in pairs)]
        labels, by_group = ["intercept", *(term.label for term in terms)], self._by_imputation(complete, aggregates)
        if not by_group:
            raise InputError(f"No row has every column of the regression '{formula}'.")
        for group, figures in by_group.items():
            values, variances = np.stack([_least_squares(row, len(terms)) for row in figures], axis=2)
            counts = figures[:, 0]
            for label, value, variance in zip(labels, values, variances, strict=True):
                pooled = self._pooled(value, variance, counts.min() - len(labels))
                yield Estimate(group, formula, label, round(counts.sum() / self.n_imputations), pooled)

    def _by_imputation(self, rows: DataFrame, aggregates: list[Column]) -> dict[Group, Floats]:
        """For each group, [imputation, aggregate]."""
        by, most_groups = list(map(quoted, self.settings.by)), _MOST_FIGURES // (len(aggregates) * self.n_imputations)
        most_groups = min(max(most_groups, 1), MOST_GROUPS)
        figures = F.array(*(aggregate.cast("double") for aggregate in aggregates))
        found = rows.groupBy(*by, IMPUTATION).agg(figures).sort(*by, IMPUTATION)
        groups = defaultdict(list)
        for *group, _, values in found.limit(most_groups * self.n_imputations + 1).collect():
            groups[tuple(group)].append(values)
        if len(groups) > most_groups:
            raise InputError(f"--by gives more than {most_groups:,} groups. Group by coarser columns.")
        return {group: np.array(values, float) for group, values in groups.items()}

    def _pooled(self, values: Floats, variances: Floats, complete_df: float) -> Pooled | None:
        if len(values) < self.n_imputations or complete_df < 1 or not np.isfinite([values, variances]).all():
            return None
        return rubins_rules(values.tolist(), variances.tolist(), complete_df, self.settings.confidence)

    def _itemset(self, text: str) -> Term:
        items = [self._term(item) for item in text.split(",")]
        if any(item.kind != T.BooleanType() for item in items):
            raise InputError(f"Each item of '{text}' must be a condition, as in \"device=mobile,pages=/shop\".")
        # A null item makes the row unknown even if another is false, or such rows would only ever count against.
        all_known = reduce(and_, (item.cells.isNotNull() for item in items))
        return items[0]._replace(label=text, cells=F.when(all_known, reduce(and_, (item.cells for item in items))))

    def _term(self, text: str) -> Term:
        term = Term.parse(text, self.data)
        self._check_proper(term.column)
        # A misspelt value would otherwise give a confident 0.
        names_text = term.kind == T.BooleanType() and isinstance(
            self.data.schema[term.column].dataType, T.StringType | T.ArrayType
        )
        if names_text and self.data.where(term.cells).isEmpty():
            raise InputError(f"No row has '{term.label}'. Check its spelling.")
        return term

    def _check_proper(self, name: str) -> None:
        if name in self.improper:
            raise InputError(
                f"Column '{name}' was filled once, before the multiple imputation, so an interval that rests on it "
                "would be too narrow. Leave it out, or run mcmc on the table as it was."
            )


def _least_squares(figures: Floats, n_terms: int) -> Floats:
    """Coefficients and their variances, from a count, means and covariances. NaN where terms are collinear."""
    n_rows, means, covariance = figures[0], figures[1 : n_terms + 2], np.zeros((n_terms + 1, n_terms + 1))
    covariance[np.triu_indices(n_terms + 1)] = figures[n_terms + 2 :]
    factor = triangular_factor(covariance)
    if not factor.diagonal()[:-1].all() or n_rows <= n_terms + 1:
        return np.full((2, n_terms + 1), np.nan)
    inverse, noise = np.linalg.inv(factor[:-1, :-1]), factor[-1, -1] ** 2 / (n_rows - n_terms - 1)
    slopes = inverse @ factor[:-1, -1]
    variances = noise * np.append(1 + np.sum((means[:-1] @ inverse) ** 2), np.sum(inverse**2, axis=1))
    return np.array([np.append(means[-1] - means[:-1] @ slopes, slopes), variances])
