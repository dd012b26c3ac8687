"""What a method of imputation is given, and what it returns.

A method is a function `(blocks, problem, settings) -> Fit`, listed by name in `model.METHODS`.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from krimp_spark.codetable.pipeline import Compression
from krimp_spark.impute.calibration import CalibrationSet
from krimp_spark.impute.groups import Filler
from krimp_spark.impute.holes import HoleProfile
from krimp_spark.impute.network.network import Network
from krimp_spark.itemsets.rows import HoleKinds
from krimp_spark.itemsets.vocabulary import Vocabulary

FINAL_STREAM = 1 << 20  # the random stream of the first imputation, far from those of KM's iterations


class Problem(NamedTuple):
    """What is known of a table's holes before a model is fitted."""

    vocabulary: Vocabulary
    all_kinds: HoleKinds
    kinds: HoleKinds  # the same kinds, without the options that are not to be filled
    profile: HoleProfile
    calibration: CalibrationSet
    inputs_only: Sequence[int] = ()  # the positions of the columns that inform the network, but that it does not fill

    @property
    def network_kinds(self) -> HoleKinds:
        return self.kinds.without(list(self.inputs_only), np.zeros(self.vocabulary.size, bool))


class Fit(NamedTuple):
    """What a method has learned."""

    completers: list[Filler]  # one for each imputation of the rows that were fitted on
    compression: Compression  # to be stored
    networks: list[Network]  # to be stored
    sizes: list[float]  # KM's total size in each iteration, in bits
