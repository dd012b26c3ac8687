"""What `mcmc` reports."""

from collections.abc import Iterator
from fractions import Fraction

import numpy as np

from krimp_spark.mcmc.model import NumberModel
from krimp_spark.mcmc.pipeline import MultipleImputation
from krimp_spark.report import content, model_charts
from krimp_spark.report.outcome import Outcome
from krimp_spark.report.wording import column_lines, filled_line, relation_lines, remark_lines
from krimp_spark.tables.rules import places_among


def mcmc_outcome(result: MultipleImputation, imputed_once: list[str], is_fitted_here: bool) -> Outcome:
    model, n_rows, n_copies = result.model, result.table.n_rows, result.settings.mcmc.imputations
    filled = {str(field): count for field, count in result.n_holes.items()}
    counts = {"rows": n_rows, "filled": sum(filled.values()), "filled_by_column": filled, "imputations": n_copies}
    metrics = {
        "rhat": round(model.posterior.rhat, 4),
        "effective_draws": round(model.posterior.effective_draws),
        "steps": model.posterior.steps,
        "chains": "per-shard" if model.n_shards else "shared",
        "shards": model.n_shards,
        "rank": model.rank,
        "powers": {field.column: round(scale.power, 3) for field, scale in zip(*model.layout[:2], strict=True)},
        "components": model.mixture.n_components if model.mixture else 1,
        "relations": model.relations.in_words(),
        "imputed_once": imputed_once,
    }
    about = [*_model_lines(model), *relation_lines(model.relations.in_words())]
    cautions = [*remark_lines(result.remarks, routine=False), *([] if is_fitted_here else _unknown_level_notes(result))]
    finding = f"MCMC drew {counts['filled']:,} missing numbers, {n_copies} time(s) over. Its chains converged."
    sections = [
        content.Section(
            title="What MCMC filled", paragraphs=about, charts=[content.counts("Numbers filled", filled, 8)]
        ),
        model_charts.number_distributions(model, result.profile.sample, result.settings),
        model_charts.traces(model),
    ]
    summary, routine = [*about, filled_line(filled, n_rows, n_copies)], remark_lines(result.remarks, routine=True)
    return Outcome(summary, counts, metrics, cautions, routine, [finding], sections)


def _model_lines(model: NumberModel) -> Iterator[str]:
    layout, posterior = model.layout, model.posterior
    covariance = f"{model.rank} hidden factor(s)" if model.rank else "a full covariance"
    chains = f"Chains on {model.n_shards:,} shards" if model.n_shards else "Shared chains"
    yield (
        f"{chains} converged in {posterior.steps:,} steps (R-hat {posterior.rhat:.3f}), "
        f"on {len(layout.fields)} numbers a row with {covariance}."
    )
    treated: dict[str, list[str]] = {"Predictors": list(layout.levels)}
    scales = dict(zip(layout.fields, layout.scales, strict=True))
    if mixture := model.mixture:
        yield f"One normal distribution does not fit the numbers, so a mixture of {mixture.n_components} fills them."
        treated["These follow a curve or an interaction"] = list(map(str, mixture.curved))
        scales |= zip(mixture.fields, mixture.scales, strict=True)
    for name, scale in {field.column: scale for field, scale in scales.items()}.items():
        if scale.power != 1:
            power = f"the power {Fraction(scale.power).limit_denominator()}" if scale.power else "logarithms"
            treated.setdefault(f"Modelled as {power}", []).append(name)
        if scale.from_donors:
            treated.setdefault("Filled with observed values, because one value is very common", []).append(name)
    yield from column_lines(treated)


def _unknown_level_notes(result: MultipleImputation) -> Iterator[str]:
    for name, values in result.model.layout.levels.items():
        if share := np.mean(places_among(result.profile.sample[name], values) < 0):
            yield f"In {share:.1%} of the rows, {name} has a value that the model lacks. It counts as the commonest."
