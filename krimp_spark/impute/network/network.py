"""The parameters of a neural network that predicts the values of a row's holes from the rest of the row."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from krimp_spark.codetable.table import CodeTable

Singles = NDArray[np.float32]

HIDDEN_UNITS = 128
_NOISE, _PATTERN_INPUT, _PATTERN_OUTPUT = 0.3, 1.0, 0.3  # the sizes of the initial weights


class Network(NamedTuple):
    """A network with one hidden layer of rectified linear units.

    There is an input for each item, and after those one for each kind of hole, because what is unknown differs from
    what is absent. An input is 1 if the row has it, and otherwise 0.

    The activations are `max(0, hidden_biases + inputs @ input_weights)`, and the items' logits are `output_biases +
    output_weights @ activations`. A cell's probabilities are the softmax of its values' logits. A set member's
    probability is the logistic function of its logit.
    """

    input_weights: Singles  # [input, unit]
    hidden_biases: Singles  # [unit]
    output_weights: Singles  # [item, unit]
    output_biases: Singles  # [item]

    @classmethod
    def view_of(cls, parameters: Singles, n_items: int, n_kinds: int) -> Network:
        """Return a network whose arrays share the memory of the flat array that the optimiser updates."""
        ends = np.cumsum([n_items + n_kinds, 1, n_items]) * HIDDEN_UNITS
        inputs, hidden_biases, outputs, output_biases = np.split(parameters, ends)
        return cls(inputs.reshape(-1, HIDDEN_UNITS), hidden_biases, outputs.reshape(-1, HIDDEN_UNITS), output_biases)

    @staticmethod
    def size(n_items: int, n_kinds: int) -> int:
        """Return the number of parameters."""
        return (2 * n_items + n_kinds + 1) * HIDDEN_UNITS + n_items

    @classmethod
    def averaged(cls, networks: Sequence[Network]) -> Network:
        """Return one wider network whose logits are the mean of these networks' logits."""
        inputs, hidden_biases, outputs, biases = zip(*networks, strict=True)
        share = np.float32(1 / len(networks))
        return cls(np.hstack(inputs), np.hstack(hidden_biases), share * np.hstack(outputs), np.mean(biases, axis=0))

    def for_kinds(self, n_kinds: int) -> Network:
        """Return a copy with inputs for exactly `n_kinds` kinds of hole. Added inputs have zero weights."""
        n_inputs = len(self.output_biases) + n_kinds
        kept = self.input_weights[:n_inputs]
        return self._replace(input_weights=np.pad(kept, [(0, n_inputs - len(kept)), (0, 0)]))

    def initialise(self, table: CodeTable, row_length: float, random: np.random.Generator) -> None:
        """Set the initial weights in place: noise, plus a pattern of the code table in up to half of the units.

        The patterns that cover the most items are used. Such a unit is active once more than half of its pattern is
        in the row, and then favours the pattern's items. `row_length` is the mean number of items in a row.
        """
        self.input_weights[:] = random.normal(0, _NOISE / np.sqrt(max(row_length, 1)), self.input_weights.shape)
        self.output_weights[:] = random.normal(0, _NOISE / np.sqrt(HIDDEN_UNITS), self.output_weights.shape)
        patterns = table.patterns
        by_coverage = np.argsort(-patterns.counts * patterns.lengths, kind="stable")
        for unit, pattern in enumerate(by_coverage[: HIDDEN_UNITS // 2]):
            items = patterns.at(pattern)
            self.input_weights[items, unit] += _PATTERN_INPUT / np.sqrt(len(items))
            self.hidden_biases[unit] = -_PATTERN_INPUT * np.sqrt(len(items)) / 2
            self.output_weights[items, unit] += _PATTERN_OUTPUT
