"""What `mcmc` reports."""

from collections.abc import Iterator
from fractions import Fraction

import numpy as np

from krimp_spark.mcmc.filling import in_pieces
from krimp_spark.mcmc.model import NumberModel
from krimp_spark.mcmc.pipeline import MultipleImputation, filling_of
from krimp_spark.report import model_charts
from krimp_spark.report.content import Section, Topic
from krimp_spark.report.holes import filled_tiles, holes_section, left_section, relations_section
from krimp_spark.report.outcome import Outcome
from krimp_spark.report.wording import column_lines, counted, filled_line, relation_lines, remark_lines
from krimp_spark.settings.schema import TableSettings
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
    fields, relations, left = (
        model.layout.fields,
        model.relations.in_words(),
        remark_lines(result.remarks, routine=False),
    )
    cautions, routine = (
        [*left, *([] if is_fitted_here else _unknown_level_notes(result))],
        remark_lines(result.remarks, routine=True),
    )
    sample = next(in_pieces(result.profile.sample, len(fields)))
    holes, filling = filling_of(model, sample, result.settings.model_copy(update={"table": TableSettings()}))
    sections = [
        holes_section(filled, ([str(fields[at]) for at in np.flatnonzero(own)] for own in holes), n_rows),
        model_charts.number_distributions(fields, sample, holes, filling.draw(0)),
        relations_section(relations),
        left_section([*left, *routine]),
        Section(topic=Topic.DIAGNOSTICS, title="How the numbers were modelled", paragraphs=list(_model_lines(model))),
        model_charts.traces(model),
    ]
    summary = [filled_line(filled, n_rows, n_copies), *_mixture_lines(model), *relation_lines(relations)]
    return Outcome(summary, counts, metrics, cautions, routine, sections, filled_tiles(filled, n_rows, n_copies))


def _mixture_lines(model: NumberModel) -> Iterator[str]:
    if mixture := model.mixture:
        yield f"One normal distribution does not fit the numbers, so a mixture of {mixture.n_components} filled them."
        yield from column_lines({"These follow a curve or an interaction": list(map(str, mixture.curved))})


def _model_lines(model: NumberModel) -> Iterator[str]:
    layout, posterior = model.layout, model.posterior
    covariance = counted(model.rank, "hidden factor") if model.rank else "a full covariance"
    chains = f"Chains on {model.n_shards:,} shards" if model.n_shards else "Shared chains"
    yield (
        f"{chains} converged in {posterior.steps:,} steps (R-hat {posterior.rhat:.3f}), "
        f"on {len(layout.fields)} numbers a row with {covariance}."
    )
    treated: dict[str, list[str]] = {"These categories inform the numbers": list(layout.levels)}
    scales = dict(zip(layout.fields, layout.scales, strict=True))
    if mixture := model.mixture:
        scales |= zip(mixture.fields, mixture.scales, strict=True)
    for name, scale in {field.column: scale for field, scale in scales.items()}.items():
        if scale.power != 1:
            power = f"the power {Fraction(scale.power).limit_denominator()}" if scale.power else "logarithms"
            treated.setdefault(f"These are modelled as {power}", []).append(name)
        if scale.from_donors:
            treated.setdefault("These are filled with observed values, because one value is very common", []).append(
                name
            )
    yield from column_lines(treated)


def _unknown_level_notes(result: MultipleImputation) -> Iterator[str]:
    for name, values in result.model.layout.levels.items():
        if share := np.mean(places_among(result.profile.sample[name], values) < 0):
            yield f"In {share:.1%} of the rows, {name} has a value that the model lacks. It counts as the commonest."
