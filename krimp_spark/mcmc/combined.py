"""Filling a batch from a whole model: the mixture fills its own fields, and the one normal any others."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import pyarrow as pa

from krimp_spark.kernels.arrays import Flags, Floats
from krimp_spark.kernels.randomness import row_keys
from krimp_spark.mcmc.filling import Filling
from krimp_spark.mcmc.mixture.model import Mixture, MixtureFilling
from krimp_spark.mcmc.model import NumberModel
from krimp_spark.mcmc.present_keys import PresentKeysFilling
from krimp_spark.settings.schema import Settings
from krimp_spark.tables.numbers import with_numbers


class CombinedFilling:
    """It has the methods of `Filling`. The other fields are drawn given the mixture's draws."""

    def __init__(
        self, model: NumberModel, mixture: Mixture, batch: pa.RecordBatch, holes: Flags, settings: Settings
    ) -> None:
        self.model, self.batch, self.holes, self.settings = model, batch, holes, settings
        self._own = MixtureFilling(mixture, batch, row_keys(batch, settings.seed))
        self._places = [model.layout.fields.index(field) for field in mixture.fields]
        self._has_others = np.delete(holes, self._places, axis=1).any()

    def draw(self, imputation: int) -> Floats:
        own = self._own.draw(imputation)

        def others() -> Floats:
            drawn, is_drawn = np.zeros(self.holes.shape), np.zeros_like(self.holes)
            drawn[:, self._places], is_drawn[:, self._places] = own, self.holes[:, self._places]
            batch = with_numbers(self.batch, self.model.layout.fields, drawn, is_drawn)
            return normal_filling(self.model, batch, self.holes & ~is_drawn, self.settings).draw(imputation)

        return self._joined(own, others)

    def mean(self) -> Floats:
        return self._joined(self._own.mean(), lambda: self._normal.mean())

    def quantile(self, level: float) -> Floats:
        return self._joined(self._own.quantile(level), lambda: self._normal.quantile(level))

    @cached_property
    def _normal(self) -> Filling:
        return normal_filling(self.model, self.batch, self.holes, self.settings)

    def _joined(self, own: Floats, others: Callable[[], Floats]) -> Floats:
        numbers = others() if self._has_others else np.zeros(self.holes.shape, order="F")
        numbers[:, self._places] = own
        return numbers


def normal_filling(model: NumberModel, batch: pa.RecordBatch, holes: Flags, settings: Settings) -> Filling:
    """Unless absent keys are filled too, a row with a map costs only what its own keys do."""
    if settings.mcmc.fill_absent_keys or all(field.key is None for field in model.layout.fields):
        return Filling(model, batch, settings.seed)
    return PresentKeysFilling(model, batch, settings.seed, holes)
