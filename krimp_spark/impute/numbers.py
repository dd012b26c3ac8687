"""The numbers of the method `weighted`.

The network sees a number only as a bin, which would blur its relations. So the network fills a row's categories, and
then a mixture of normals fills its numbers, given those.
"""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from krimp_spark.impute.halving import balanced_candidates
from krimp_spark.kernels.arrays import Flags, Floats, Words
from krimp_spark.kernels.randomness import uniforms
from krimp_spark.mcmc.mixture.fitting import Sample, averaged_draws, fit_mixture, suits_mixture
from krimp_spark.mcmc.mixture.model import Mixture, MixtureFilling
from krimp_spark.mcmc.mixture.starts import quick_completions
from krimp_spark.mcmc.roles import MAX_FIELDS
from krimp_spark.mcmc.scales import Scale
from krimp_spark.settings.schema import Settings
from krimp_spark.tables.bins import Bins
from krimp_spark.tables.encoding import Encoding
from krimp_spark.tables.numbers import Field, as_floats, is_number, read_numbers, with_numbers
from krimp_spark.tables.profile import LARGEST, Profile

_DRAWS = 8  # of the parameters, for a single imputation of a small table
_MOST_VALUES_OF_A_FLAG = 3
_CANDIDATES = 16  # completions of a row, among which `balanced` chooses; a power of 2
_NARROW = 16  # columns; each doubling of them halves the candidates, down to 2
_CHOICE_STREAM = 1 << 24


def mixture_scales(profile: Profile, encoding: Encoding, settings: Settings) -> dict[Field, Scale]:
    """Return the mixture's fields with their scales. There are none unless some binned column has enough values."""
    scales = {}
    for _, (name, _) in encoding.table_columns:
        cells, extent = profile.sample[name], profile.extents[name]
        if name in encoding.recoding.bins or (name not in settings.table.categorical and _is_count(cells)):
            values = as_floats(cells)[~np.isnan(as_floats(cells))]
            scale = Scale.of(values, cells.type, extent, None, True) if len(values) and extent.size < LARGEST else None
            if scale and suits_mixture(values, scale):
                scales[Field(name)] = scale.tamed(extent)
    is_needed = any(name in encoding.recoding.bins for name, _ in scales)
    return scales if is_needed and len(scales) <= min(MAX_FIELDS, len(profile.keys) // 4) else {}


def fit_numbers(rows: pa.RecordBatch, scales: dict[Field, Scale], encoding: Encoding, settings: Settings) -> Mixture:
    """Fit the mixture to sampled rows whose categories the network has filled."""
    sample = Sample.of(
        rows,
        scales,
        [
            name
            for _, (name, _) in encoding.table_columns
            if Field(name) not in scales and name not in encoding.recoding.bins
        ],
    )
    n_imputations, seed = settings.impute.imputations, settings.seed
    n_draws = n_imputations if n_imputations > 1 else min(_DRAWS, averaged_draws(len(rows)))
    starts = quick_completions(sample.values, sample.levels, n_draws, seed)
    return fit_mixture(sample, starts, n_draws, settings.mcmc.components, seed)


def _is_count(cells: pa.Array) -> bool:
    """The network fills whole numbers with few values. They inform the others as numbers, unless they are flags."""
    return is_number(cells.type) and len(cells.drop_null().unique()) > _MOST_VALUES_OF_A_FLAG


class NumberFilling:
    """Fills a batch's binned numbers. `wanted` flags, for each of those columns, the rows to fill."""

    def __init__(
        self,
        mixture: Mixture,
        bins: Mapping[str, Bins],
        batch: pa.RecordBatch,
        wanted: Mapping[str, Flags],
        keys: Words,
    ) -> None:
        self.mixture, self.bins, self.batch, self.keys = mixture, bins, batch, keys
        self.wanted = np.column_stack([wanted.get(name, np.zeros(len(batch), bool)) for name, _ in mixture.fields])
        self.filling = MixtureFilling(mixture, batch, keys)

    def filled(self, choice: str, imputation: int | None) -> pa.RecordBatch:
        """`imputation` numbers one of several from 0. A single one is None, and draws on all parameter draws."""
        if choice == "likeliest":
            numbers = self.filling.quantile(0.5)
        else:
            numbers = self._chosen(choice) if imputation is None else self.filling.draw(imputation)
        return with_numbers(self.batch, self.mixture.fields, numbers, self.wanted)

    def probabilities(self, filled: pa.RecordBatch) -> dict[str, Floats]:
        """Return, by column and row, the probability of the bin in which a filled number lies."""
        holes, fields = self.filling.holes, self.mixture.fields
        edges = np.zeros((2, *holes.shape))
        for place, (name, _) in enumerate(fields):
            if name in self.bins:
                tops = np.array([-np.inf, *self.bins[name].tops[:-1], np.inf])
                places = self.bins[name].places(as_floats(filled[name]))
                edges[..., place] = tops[places], tops[places + 1]
        lows, highs = edges[:, holes, None]

        def share(samples: Floats, own: slice) -> Floats:
            return (1 + np.sum((lows[own] < samples) & (samples <= highs[own]), axis=1)) / (1 + samples.shape[1])

        (shares,) = self.filling.summaries([share])
        return {name: own for (name, _), own in zip(fields, shares.T, strict=True) if name in self.bins}

    def _chosen(self, choice: str) -> Floats:
        holes, draws = self.filling.holes, range(min(self.mixture.n_averaged, _DRAWS))
        lengths, numbers = holes.sum(axis=1), np.zeros(holes.shape)
        if choice == "draw":
            candidates = self.filling.samples(draws, 1, 0)
            chosen = (uniforms(self.keys, _CHOICE_STREAM) * len(draws)).astype(int)
        else:
            count = max(_CANDIDATES >> ((holes.shape[1] - 1) // _NARROW).bit_length(), 2)
            candidates = self.filling.samples(draws[:count], -(-count // len(draws)), 0)[:, :count]
            chosen = balanced_candidates(read_numbers(self.batch, self.mixture.fields), candidates, self.keys)
        numbers[holes] = candidates[np.arange(len(candidates)), np.repeat(chosen, lengths)]
        return numbers
