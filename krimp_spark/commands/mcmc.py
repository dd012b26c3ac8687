"""`mcmc`: a table with holes in its numbers in; M completed copies, their mean and median, and the model out."""

from collections.abc import Iterator, Sequence
from fractions import Fraction

import numpy as np

from krimp_spark.commands.outcome import Outcome
from krimp_spark.commands.reporting import column_notes, filled_line
from krimp_spark.engine.files import Location
from krimp_spark.engine.mcmc_models import load_model, save_model
from krimp_spark.engine.reading import read_table
from krimp_spark.engine.writing import write_derived
from krimp_spark.frames import numbers as frames
from krimp_spark.mcmc.layout import places_among
from krimp_spark.mcmc.model import NormalModel
from krimp_spark.partitions.progress import stage
from krimp_spark.report import content
from krimp_spark.report import model_charts as exhibits
from krimp_spark.report.content import Section
from krimp_spark.settings.schema import Settings


def mcmc(sources: Sequence[str], folder: Location, settings: Settings) -> Outcome:
    spark, given = folder.spark, settings.mcmc.model
    saved = load_model(Location.of(spark, given)) if given else None
    table = read_table(spark, sources[0], settings, list(saved.layout.levels) if saved else (), measurements=True)
    result = frames.mcmc(table, settings, saved)
    with stage("fill", "Filling and writing the rows"):
        write_derived(result.source, result.tables, folder)
    model, n_rows, n_imputations = result.model, result.profile.n_rows, settings.mcmc.imputations
    save_model(model, folder / "model")

    counts = {
        "rows": n_rows,
        "filled": sum(result.filled.values()),
        "filled_by_column": result.filled,
        "imputations": n_imputations,
    }
    metrics = {
        "rhat": round(model.posterior.rhat, 4),
        "effective_draws": round(model.posterior.effective_draws),
        "steps": model.posterior.steps,
        "chains": "per-shard" if model.n_shards else "shared",
        "shards": model.n_shards,
        "rank": model.rank,
        "powers": {field.column: round(scale.power, 3) for field, scale in zip(*model.layout[:2], strict=True)},
        "imputed_once": frames.imputed_earlier(table),
    }
    summary = [*_model_lines(model), filled_line(result.filled, n_rows, f", {n_imputations} time(s) over")]
    notes = list(_unknown_level_notes(result)) if saved else column_notes(result.notes)
    finding = f"MCMC drew {counts['filled']:,} missing numbers, {n_imputations} time(s) over. Its chains converged."
    sections = [
        Section(
            title="What MCMC filled",
            paragraphs=summary[:-1],
            exhibits=[content.counts("Numbers filled", result.filled, 8)],
        ),
        exhibits.number_distributions(model, result.profile.sample, settings.seed),
        exhibits.traces(model),
    ]
    return Outcome(summary, notes, counts, metrics, [finding], sections)


def _model_lines(model: NormalModel) -> Iterator[str]:
    layout, posterior = model.layout, model.posterior
    covariance = f"{model.rank} hidden factor(s)" if model.rank else "a full covariance"
    chains = f"Chains on {model.n_shards:,} shards" if model.n_shards else "Shared chains"
    yield (
        f"{chains} converged in {posterior.steps:,} steps (R-hat {posterior.rhat:.3f}), "
        f"on {len(layout.fields)} numbers a row with {covariance}."
    )
    treated: dict[str, list[str]] = {"Predictors": list(layout.levels)}
    for name, scale in {field.column: scale for field, scale in zip(layout.fields, layout.scales, strict=True)}.items():
        if scale.power != 1:
            power = f"the power {Fraction(scale.power).limit_denominator()}" if scale.power else "logarithms"
            treated.setdefault(f"Modelled as {power}", []).append(name)
        if scale.from_donors:
            treated.setdefault("Filled with values of like rows, because one value is very common", []).append(name)
    yield from column_notes(treated)


def _unknown_level_notes(result: frames.MultipleImputation) -> Iterator[str]:
    for name, values in result.model.layout.levels.items():
        if share := np.mean(places_among(result.profile.sample[name], values) < 0):
            yield f"In {share:.1%} of the rows, {name} has a value that the model lacks. It counts as the commonest."
