"""Fitting a mixture to a sample of a table's rows."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from krimp_spark.kernels.arrays import Floats, Ints
from krimp_spark.mcmc.mixture.categories import (
    Category,
    calendar_categories,
    choose_categories,
    level_starts,
    levels_of,
)
from krimp_spark.mcmc.mixture.chain import WIDE, TrainingRows, completed_rows, run_chain
from krimp_spark.mcmc.mixture.completion import complete
from krimp_spark.mcmc.mixture.matching import Matching, is_discrete
from krimp_spark.mcmc.mixture.model import Mixture
from krimp_spark.mcmc.mixture.parameters import Draw
from krimp_spark.mcmc.mixture.selection import Completed, Structure, choose_structure, fits_one_normal
from krimp_spark.mcmc.mixture.starts import first_rows, quick_completions
from krimp_spark.mcmc.scales import Scale, to_model
from krimp_spark.partitions.threads import N_THREADS
from krimp_spark.tables.numbers import Field, read_numbers
from krimp_spark.tables.times import DAY, WEEK, YEAR, is_moment, is_time

LEAST_OBSERVED = 30
_MATCHING_PASSES = 12
_MOST_CELLS = 600_000  # that are fitted on; a wide table's regressions have no more predictors than a narrow one's
_AVERAGED_ROWS, _LEAST_AVERAGED, _MOST_AVERAGED = 60_000, 4, 20  # rows times draws; and draws
_PERIODS = np.array([DAY / 2, DAY, WEEK / 3, WEEK / 2, WEEK, YEAR / 2, YEAR])  # three waves give any weekly pattern


class Sample(NamedTuple):
    """The rows that a mixture is fitted on, with the fields in their given order."""

    fields: list[Field]
    scales: list[Scale]
    categories: list[Category]
    numbers: Floats  # [row, field], as the table has them
    levels: Ints
    frequencies: dict[int, Floats]  # of the calendar's cycles in each date's field, on the model's scale
    is_time: list[bool]
    rows: pa.RecordBatch

    @classmethod
    def of(cls, rows: pa.RecordBatch, scales: dict[Field, Scale], categorical: Iterable[str]) -> Sample:
        """Take enough of these random rows. A column with both signs loses its power, which only bends it at zero."""
        fields = list(scales)
        rows = rows.filter(first_rows(~np.isnan(read_numbers(rows, fields)), _MOST_CELLS // len(fields)))
        numbers, kinds = read_numbers(rows, fields), [rows[field.column].type for field in fields]
        own, frequencies, calendar = list(scales.values()), {}, list[Category]()
        for place, observed in enumerate(values[~np.isnan(values)] for values in numbers.T):
            if observed.min() < 0:
                own[place] = own[place].with_power(1, observed)
            if is_moment(kinds[place]):
                is_seen = (2 * own[place].step < _PERIODS) & (np.ptp(observed) > _PERIODS)
                frequencies[place] = 2 * np.pi * own[place].spread / _PERIODS[is_seen]
                calendar += calendar_categories(fields[place].column, rows[fields[place].column])
        categories = choose_categories(rows, categorical, to_model(own, numbers)) + calendar
        return cls(
            fields, own, categories, numbers, levels_of(rows, categories), frequencies, list(map(is_time, kinds)), rows
        )

    @property
    def values(self) -> Floats:
        """The numbers on the model's scale."""
        return to_model(self.scales, self.numbers)

    def with_fills(self, completion: Floats) -> Completed:
        return Completed(completion, self.levels, self.frequencies)

    def observed(self, place: int) -> Floats:
        return self.numbers[~np.isnan(self.numbers[:, place]), place]


def suits_mixture(numbers: Floats, scale: Scale) -> bool:
    """Whether a column has enough values, and varies."""
    return int(np.sum(~np.isnan(numbers))) >= LEAST_OBSERVED and scale.spread < np.inf


def is_normal(sample: Sample, is_whole_table: bool, seed: int) -> bool:
    """A small table gets a mixture at the slightest sign, because there it costs little time.

    The one normal knows no weekdays or hours. So they are left out here, and any effect of theirs shows as a wave.
    """
    sample = sample._replace(
        levels=np.ascontiguousarray(sample.levels[:, [not each.part for each in sample.categories]])
    )
    completion = quick_completions(sample.values, sample.levels, 1, seed)(0)
    return fits_one_normal(sample.with_fills(completion), 0.05 if is_whole_table else 1e-4)


def averaged_draws(n_rows: int) -> int:
    return int(np.clip(_AVERAGED_ROWS // n_rows, _LEAST_AVERAGED, _MOST_AVERAGED))


def fit_mixture(
    sample: Sample, start: Callable[[int], Floats], n_draws: int, most_components: int, seed: int
) -> Mixture:
    """`start` gives, for a draw's number, the sample's values as one normal completes them.

    That completion flattens curves. So a pilot chain completes the rows again, and the structure is chosen from those.
    """
    n_rows, width = sample.numbers.shape
    n_components = min(most_components, 4 * (width + 1), max(n_rows // 12, 2), max(400 // width, 4))
    pilot, *streams = np.random.default_rng([seed, n_components]).spawn(1 + n_draws)
    discrete = [place for place in range(width) if is_discrete(sample.observed(place), sample.scales[place])]
    data = TrainingRows(sample.values, sample.levels, level_starts(sample.categories), _gaps(sample, discrete))

    def chain(structure: Structure, number: int, random: np.random.Generator) -> Draw:
        first = start(number)[:, structure.order]
        return run_chain(data.in_order(structure.order), first, structure, n_components, random)

    structure = choose_structure(sample.with_fills(start(0)), data.gaps, with_terms=most_components > 1)
    if most_components > 1 and width <= 2 * WIDE:
        rows, _ = completed_rows(
            chain(structure, 0, pilot), structure.terms, data.in_order(structure.order), n_rows, pilot
        )
        rows = np.where(np.isnan(data.values), rows[:, np.argsort(structure.order)], data.values)
        structure = choose_structure(sample.with_fills(rows), data.gaps, with_terms=True)
    with ThreadPoolExecutor(N_THREADS) as pool:
        draws = list(pool.map(chain, [structure] * n_draws, range(n_draws), streams))

    order = structure.order.tolist()
    fields, scales = [sample.fields[at] for at in order], [sample.scales[at] for at in order]
    mixture = Mixture(
        fields, scales, sample.categories, structure.terms, draws, min(n_draws, averaged_draws(n_rows)), {}
    )
    for first in range(min(len(discrete), _MATCHING_PASSES)):
        places = [order.index(at) for at in discrete[first::_MATCHING_PASSES]]
        for place, drawn in _draws_for_observed(mixture, data.in_order(structure.order), places, pilot).items():
            mixture.matchings[place] = Matching.of(drawn, sample.observed(order[place]))
    return mixture


def _gaps(sample: Sample, discrete: list[int]) -> Floats:
    """Return the usual distance between a discrete column's values. Times get none: it would blur their cycles."""
    gaps = np.zeros(len(sample.fields))
    for place in (place for place in discrete if not sample.is_time[place]):
        gaps[place] = np.median(np.diff(sample.scales[place].to_model(np.unique(sample.observed(place)))))
    return gaps


def _draws_for_observed(
    mixture: Mixture, data: TrainingRows, places: list[int], random: np.random.Generator
) -> dict[int, Floats]:
    """Hide some columns, and draw again the cells that they had. The draws of the parameters take the rows in turn."""
    values, fills = data.values.copy(), []
    values[:, places] = np.nan
    for draw, own in zip(mixture.draws, np.array_split(np.arange(len(values)), len(mixture.draws)), strict=True):
        keys = random.integers(2**64, size=len(own), dtype=np.uint64)
        fills.append(complete(draw, mixture.terms, values[own], data.levels[own], keys, 8)[0])
    drawn, (rows, columns) = np.concatenate(fills), np.nonzero(np.isnan(values))
    return {place: drawn[(columns == place) & ~np.isnan(data.values[rows, place])] for place in places}
