"""What `pool` is asked to estimate, parsed and checked against the data."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from krimp_spark.errors import InputError
from krimp_spark.pooling.terms import Term
from krimp_spark.settings.schema import PoolSettings
from krimp_spark.storage.sources import Source
from krimp_spark.tables.numbers import is_number

MOST_VALUES, MOST_TERMS = 50, 60


class Estimand(NamedTuple):
    """A least-squares regression of `response` on `predictors`. Without predictors, that is its mean."""

    name: str  # mean, proportion, support, or a regression's formula
    response: Term
    predictors: list[Term]
    labels: list[str]  # of the coefficients


def estimands_of(data: Source, settings: PoolSettings, filled_once: Collection[str]) -> list[Estimand]:
    """Parse the settings. An estimate that rests on one of the columns `filled_once` is refused."""

    def term(text: str) -> Term:
        parsed = Term.parse(text, data.schema)
        refuse_filled_once(parsed.columns, filled_once)
        _check_occurs(parsed, data)
        return parsed

    def regression(formula: str) -> Estimand:
        left, tilde, right = formula.partition("~")
        if not tilde:
            raise InputError(f"The regression '{formula}' has no ~. Write it as \"y ~ x1 + x2\".")
        predictors = []
        for each in map(term, right.split("+")):  # the first of a text's values is the reference
            predictors += _each_value(each, data)[1:] if pa.types.is_string(each.kind) else [each.checked_number()]
        if len(predictors) > MOST_TERMS:
            raise InputError(f"The regression '{formula}' has {len(predictors)} terms, and the limit is {MOST_TERMS}.")
        return Estimand(formula, term(left).checked_number(), predictors, ["intercept", *(p.label for p in predictors)])

    means = [("mean", term(text).checked_number()) for text in settings.means]
    means += [("proportion", each) for text in settings.proportions for each in _each_value(term(text), data)]
    means += [("support", Term.all_of(text, list(map(term, text.split(","))))) for text in settings.supports]
    return [*(Estimand(name, each, [], [each.label]) for name, each in means), *map(regression, settings.regressions)]


def default_estimands(data: Source, settings: PoolSettings, filled: list[str], categorical: list[str]) -> PoolSettings:
    """Ask for the means of the filled numbers, and the shares of the values of filled categories that have few."""
    terms = [Term.parse(name, data.schema) for name in filled if name not in settings.by]
    means = [term.label for term in terms if is_number(term.kind)]
    categories = (term for term in terms if term.label in categorical and term.label not in means)
    proportions = [term.label for term in categories if len(_lowest_values(term, data)) <= MOST_VALUES]
    if not means and not proportions:
        raise InputError("Say what to estimate: --mean, --proportion, --support or --regression.")
    return settings.model_copy(update={"means": means, "proportions": proportions})


def refuse_filled_once(columns: Iterable[str], filled_once: Collection[str]) -> None:
    for name in columns:
        if name in filled_once:
            raise InputError(
                f"Column '{name}' was filled once, before the multiple imputation, so an interval that rests on it "
                "would be too narrow. Leave it out, or run mcmc on the table as it was."
            )


def _check_occurs(term: Term, data: Source) -> None:
    """A misspelt value would otherwise give a confident 0."""
    kind = data.schema.field(term.columns[0]).type
    names_text = term.is_condition and (pa.types.is_string(kind) or pa.types.is_list(kind))
    if names_text and not data.read(term.columns).map(lambda batch: term.cells(batch).true_count).reduce(max):
        raise InputError(f"No row has '{term.label}'. Check its spelling.")


def _each_value(term: Term, data: Source) -> list[Term]:
    """Return a condition for each value that occurs, in their order. A condition stays as it is."""
    if term.is_condition:
        return [term]
    values = _lowest_values(term, data)
    if not 0 < len(values) <= MOST_VALUES:
        raise InputError(
            f"'{term.label}' must have 1 to {MOST_VALUES} values to be taken one by one. "
            f"Give a condition, such as {term.label}=VALUE or {term.label}>0."
        )
    return [term.compared("=", text) for text in values.cast(pa.string()).to_pylist()]


def _lowest_values(term: Term, data: Source) -> pa.Array:
    """Return the term's distinct values, up to one more than `MOST_VALUES`."""

    def lowest(*parts: pa.Array) -> pa.Array:
        cells = pa.concat_arrays(parts)
        values = cells.flatten() if pa.types.is_list(cells.type) else cells
        if pa.types.is_nested(values.type):
            raise InputError(f"'{term.label}' is {term.kind}, so it has no values to take one by one. Name a key.")
        return values.filter(pc.invert(values.is_null(nan_is_null=True))).unique().sort()[: MOST_VALUES + 1]

    return data.read(term.columns).map(term.cells).map(lowest).reduce(lowest)
