"""The numbers of the method `weighted`.

The network sees a number only as a bin, which blurs its relations. So once the network has filled a row's
categories, a mixture of normals fills its numbers again, given those.
"""

from collections.abc import Callable, Mapping
from itertools import islice

import numpy as np
import pyarrow as pa

from krimp_spark.impute.halving import balanced_candidates
from krimp_spark.kernels.arrays import Flags, Floats, Words
from krimp_spark.kernels.randomness import uniforms
from krimp_spark.mcmc.mixture.fitting import MOST_FIELDS, Sample, averaged_draws, fit_mixture, suits_mixture
from krimp_spark.mcmc.mixture.model import Mixture, MixtureFilling
from krimp_spark.mcmc.mixture.starts import completions, quick_normal
from krimp_spark.mcmc.scales import Scale
from krimp_spark.settings.schema import Settings
from krimp_spark.tables.bins import Bins
from krimp_spark.tables.encoding import Encoding
from krimp_spark.tables.numbers import Field, as_floats, is_number, read_numbers, with_numbers
from krimp_spark.tables.profile import LARGEST, Profile

_DRAWS = 8  # of the parameters, for a single imputation of a small table
_SPACING = 10  # steps of the normal's chain between two starts
_MOST_VALUES_OF_A_FLAG = 3
_CANDIDATES = 16  # completions of a row, among which `balanced` chooses; a power of 2
_CHOICE_STREAM = 1 << 24


def fit_numbers(
    profile: Profile, encoding: Encoding, completed: Callable[[], pa.RecordBatch], settings: Settings
) -> Mixture | None:
    """Return None if there is no binned column with enough values, or if there are too many.

    `completed` gives the profile's sample as the network completes it.
    """
    scales, categorical = {}, []
    for _, (name, _) in encoding.table_columns:
        cells, extent = profile.sample[name], profile.extents[name]
        if name in encoding.recoding.bins or (name not in settings.table.categorical and _is_count(cells)):
            values = as_floats(cells)[~np.isnan(as_floats(cells))]
            scale = Scale.of(values, cells.type, extent, None, True) if len(values) and extent.size < LARGEST else None
            if scale and suits_mixture(values, scale):
                scales[Field(name)] = scale.tamed(extent)
        else:
            categorical.append(name)
    binned = [field for field in scales if field.column in encoding.recoding.bins]
    if not binned or len(scales) > min(MOST_FIELDS, len(profile.keys) // 4):
        return None

    holes = np.isnan(read_numbers(profile.sample, binned))
    sample = Sample.of(with_numbers(completed(), binned, np.full(holes.shape, np.nan), holes), scales, categorical)
    n_imputations, seed = settings.impute.imputations, settings.seed
    n_draws = n_imputations if n_imputations > 1 else min(_DRAWS, averaged_draws(len(profile.keys)))
    design, normal = quick_normal(sample.values, sample.levels)
    draws = list(islice(normal.chain(np.random.default_rng(seed)), _SPACING - 1, _SPACING * n_draws, _SPACING))
    return fit_mixture(sample, completions(design, sample.values, draws, seed), n_draws, settings.mcmc.components, seed)


def _is_count(cells: pa.Array) -> bool:
    """The network fills whole numbers with few values. They inform the others as numbers, unless they are flags."""
    return is_number(cells.type) and len(cells.drop_null().unique()) > _MOST_VALUES_OF_A_FLAG


class NumberFilling:
    """Fills a batch's binned numbers again. `was_filled` flags, by column, the cells that the network filled."""

    def __init__(
        self,
        mixture: Mixture,
        bins: Mapping[str, Bins],
        batch: pa.RecordBatch,
        was_filled: Mapping[str, Flags],
        keys: Words,
    ) -> None:
        fields = mixture.fields
        self.mixture, self.bins, self.keys = mixture, bins, keys
        self.wanted = np.column_stack([was_filled[name] & (name in bins) for name, _ in fields])
        binned = [name in bins for name, _ in fields]
        blanks = np.full(self.wanted.shape, np.nan)[:, binned]
        self.batch = with_numbers(
            batch, [each for each in fields if each.column in bins], blanks, self.wanted[:, binned]
        )
        self.filling = MixtureFilling(mixture, self.batch, keys)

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
            candidates = self.filling.samples(draws, -(-_CANDIDATES // len(draws)), 0)[:, :_CANDIDATES]
            chosen = balanced_candidates(read_numbers(self.batch, self.mixture.fields), candidates, self.keys)
        numbers[holes] = candidates[np.arange(len(candidates)), np.repeat(chosen, lengths)]
        return numbers
