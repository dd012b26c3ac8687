"""A fitted model of a table's numbers, and how it is fitted."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from threadpoolctl import threadpool_limits

from krimp_spark.errors import InputError
from krimp_spark.kernels.arrays import Floats
from krimp_spark.kernels.randomness import derive, row_keys
from krimp_spark.mcmc.chains import ChainRunner, Posterior, Probes, converged
from krimp_spark.mcmc.donors import Donors
from krimp_spark.mcmc.layout import Layout
from krimp_spark.mcmc.mixture.fitting import Sample, fit_mixture, is_normal, suits_mixture
from krimp_spark.mcmc.mixture.model import Mixture
from krimp_spark.mcmc.mixture.starts import START_ROWS, completions, first_rows
from krimp_spark.mcmc.normal import Parameters, Patterns, completed
from krimp_spark.mcmc.roles import Roles, assign_roles
from krimp_spark.mcmc.scales import to_model
from krimp_spark.mcmc.statistics import SufficientStatistics
from krimp_spark.partitions.interface import Partitions
from krimp_spark.partitions.progress import stage
from krimp_spark.partitions.shards import sharded
from krimp_spark.partitions.threads import in_memory
from krimp_spark.settings.schema import Settings
from krimp_spark.tables.numbers import read_numbers
from krimp_spark.tables.page_names import PAGE_NAMING
from krimp_spark.tables.profile import Profile
from krimp_spark.tables.relations.relations import Relations

SAMPLE_ROWS = 20_000  # for choosing columns, transforms and donors
LEAST_KEPT_DRAWS = 20  # so that a saved model can give more imputations than were first asked for
SHARED_ROWS, SHARED_CELLS = 100_000, 5_000_000  # the driver's budget, once the rows are condensed
_SHARD_ROWS, _MOST_SHARD_ROWS, _LEAST_SHARDS = 50_000, 200_000, 4
_FACTOR_ROWS, _FACTOR_CELLS = 400_000, 1_000_000
_EVIDENCE_PER_TERM = 25  # in a shard; with less, the average of the shards' posteriors is biased


class NumberModel(NamedTuple):
    """One multivariate normal and, where that does not fit, a mixture that takes over its fields."""

    layout: Layout
    posterior: Posterior
    donors: dict[int, Donors]  # by field
    rank: int  # of the low-rank part; 0 if there is none
    n_shards: int  # 0 for shared chains
    mixture: Mixture | None
    relations: Relations
    page_naming: int = PAGE_NAMING

    @property
    def categorical(self) -> list[str]:
        """The columns that it knows as categories."""
        return [
            *self.layout.levels,
            *(each.column for each in (self.mixture.categories if self.mixture else ()) if not each.part),
        ]

    @property
    def columns(self) -> list[str]:
        """All columns that it reads."""
        keys = [each.key for each in self.relations.lookups]
        return list(dict.fromkeys([*self.layout.columns, *(self.mixture.columns if self.mixture else ()), *keys]))


@threadpool_limits.wrap(limits=1)  # the matrices are small, and threads would only wait for each other
def fit(batches: Partitions[pa.RecordBatch], profile: Profile, settings: Settings) -> tuple[NumberModel, Roles]:
    with stage("transform", "Choosing columns and transforms"):
        roles = assign_roles(profile, settings)
        layout, n_kept = roles.layout, max(settings.mcmc.imputations, LEAST_KEPT_DRAWS)
        relations = Relations.of(profile.sample, {each.column for each in layout.fields}, settings.mcmc.bounds)
        relations = relations.with_all_keys(profile, lambda _: batches)
        sample = _mixture_sample(profile, roles, settings)
    if sample and sample.fields == layout.fields:  # the normal then only gives the mixture its starts
        rows = profile.sample.filter(
            kept := first_rows(~np.isnan(read_numbers(profile.sample, layout.fields)), START_ROWS)
        )
        profile = profile._replace(n_rows=len(rows), sample=rows, keys=profile.keys[kept])
    posterior, n_shards = _posterior(batches, profile, roles, n_kept, settings)
    donors, mixture = _donors(layout, posterior.mean, profile.sample, settings.seed), None
    if sample:
        with stage("mixture", "Fitting a mixture, since one normal does not fit"):
            start = _starts(sample, layout, posterior.draws, settings.seed)
            mixture = fit_mixture(sample, start, n_kept, settings.mcmc.components, settings.seed)
    return NumberModel(layout, posterior, donors, roles.structure.rank, n_shards, mixture, relations), roles


def _mixture_sample(profile: Profile, roles: Roles, settings: Settings) -> Sample | None:
    """Return the rows and fields to fit a mixture on, or None if one normal will do. Sparse maps get no mixture."""
    fields, scales, _ = roles.layout
    suitable = {
        field: scale
        for place, (field, scale) in enumerate(zip(fields, scales, strict=True))
        if (field.key is None or place < roles.structure.n_full)
        and suits_mixture(read_numbers(profile.sample, [field]), scale)
    }
    if settings.mcmc.components == 1 or not 0 < len(suitable) <= len(profile.keys) // 4:
        return None
    sample = Sample.of(profile.sample, suitable, roles.categorical)
    return (
        None if is_normal(sample._replace(scales=list(suitable.values())), profile.is_whole, settings.seed) else sample
    )


def _starts(sample: Sample, layout: Layout, draws: list[Parameters], seed: int) -> Callable[[int], Floats]:
    """Each of the mixture's chains starts from its own draw of the normal, whose chains are known to have converged."""
    completion, places = completions(*layout.encode(sample.rows), draws, seed), map(layout.fields.index, sample.fields)
    columns = [(place, layout.scales[place]) for place in places]

    def start(number: int) -> Floats:
        scores = completion(number)
        drawn = np.column_stack([scale.to_data(scores[:, place]) for place, scale in columns])
        return to_model(sample.scales, np.where(np.isnan(sample.numbers), drawn, sample.numbers))

    return start


def _posterior(
    batches: Partitions[pa.RecordBatch], profile: Profile, roles: Roles, n_kept: int, settings: Settings
) -> tuple[Posterior, int]:
    """Run the chains of the one normal. Also return the number of shards that they ran on, which is 0 if shared."""
    layout, seed = roles.layout, settings.seed
    runner = ChainRunner(Probes.of(*layout.encode(profile.sample)), layout, roles.structure, n_kept, seed)
    until_converged = partial(converged, fields=layout.fields, n_kept=n_kept, max_steps=settings.mcmc.max_steps)

    source = in_memory([profile.sample]) if profile.is_whole else batches
    row_length = np.count_nonzero(~np.isnan(read_numbers(profile.sample, layout.fields))) / len(profile.keys)
    if roles.structure.rank and profile.n_rows > (n_rows := int(min(_FACTOR_ROWS, _FACTOR_CELLS / row_length))):
        source, profile = _thinned(source, profile, n_rows, seed)
    with stage("condense", "Condensing the rows"):
        data = None if settings.mcmc.chains == "per-shard" else _statistics(source, runner, profile)
    if data is None and settings.mcmc.chains == "shared":
        raise InputError("The rows have too many patterns of holes for shared chains. Use --chains per-shard.")
    with stage("chains", "Running the chains"):
        if data:
            return until_converged(runner.shared(data)), 0
        n_shards = _count_shards(profile, roles)
        with sharded(source, partial(row_keys, seed=seed), n_shards).cached() as shards:
            # Shards mix alike, so a few can show how long all must run.
            is_many = n_shards > 3 * _LEAST_SHARDS
            steps = until_converged(runner.per_shard(shards, n_shards, _LEAST_SHARDS)).steps if is_many else 0
            return until_converged(runner.per_shard(shards, n_shards, n_shards), least_steps=steps), n_shards


def predictions(parameters: Parameters, design: Floats, values: Floats, columns: list[int]) -> Floats:
    """[row, i]: the mean of `columns[i]` given all other cells of a completed row."""
    precision = parameters.precision
    errors = values - design @ parameters.coefficients
    return values[:, columns] - errors @ precision[:, columns] / precision.diagonal()[columns]


def _statistics(
    batches: Partitions[pa.RecordBatch], runner: ChainRunner, profile: Profile
) -> SufficientStatistics | None:
    """None if they overrun the budget."""
    layout = runner.layout
    budget = max(SAMPLE_ROWS, min(SHARED_ROWS, SHARED_CELLS // (layout.n_predictors + len(layout.fields))))
    if runner.structure.rank:
        return runner.statistics_of(pa.concat_batches(batches.collect())) if profile.n_rows <= budget else None

    def within_budget(data: SufficientStatistics) -> SufficientStatistics | None:
        return data if data.size <= budget else None

    def merge(one: SufficientStatistics | None, other: SufficientStatistics | None) -> SufficientStatistics | None:
        return one and other and within_budget(one.merge(other))

    parts = batches.map(lambda batch: within_budget(SufficientStatistics.of(np.hstack(layout.encode(batch)))))
    return parts.reduce(merge)


def _thinned(
    batches: Partitions[pa.RecordBatch], profile: Profile, n_rows: int, seed: int
) -> tuple[Partitions[pa.RecordBatch], Profile]:
    """Factors cost time for every cell in every step. A posterior from fewer rows is wider, so pooling stays valid."""
    limit = n_rows / profile.n_rows * 2.0**64
    fewer = batches.map(lambda batch: batch.filter(derive(row_keys(batch, seed), 0) < limit))
    return fewer, profile._replace(n_rows=n_rows)


def _count_shards(profile: Profile, roles: Roles) -> int:
    """The count follows from the data alone, so that the cluster's size does not change the result."""
    affordable = int(roles.structure.evidence * profile.n_rows / (len(profile.keys) * _EVIDENCE_PER_TERM))
    return max(
        1, profile.n_rows // _MOST_SHARD_ROWS, min(affordable, max(_LEAST_SHARDS, profile.n_rows // _SHARD_ROWS))
    )


def _donors(layout: Layout, parameters: Parameters, sample: pa.RecordBatch, seed: int) -> dict[int, Donors]:
    columns = [column for column, scale in enumerate(layout.scales) if scale.from_donors]
    if not columns:
        return {}
    (design, values), numbers = layout.encode(sample), read_numbers(sample, layout.fields)
    noise = np.random.default_rng(seed).standard_normal(values.shape)
    predicted = predictions(
        parameters, design, completed(parameters, Patterns.of(values), design, values, noise), columns
    )
    spreads, donors = parameters.precision.diagonal() ** -0.5, {}
    for column, prediction in zip(columns, predicted.T, strict=True):
        observed = ~np.isnan(numbers[:, column])
        donors[column] = Donors.of(prediction[observed], numbers[observed, column], spreads[column])
    return donors
