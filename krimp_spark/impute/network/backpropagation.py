"""The loss of a network on masked rows, and its gradient.

A mask is a set of holes. It is applied to a known row, and the network predicts what it hides in the order in which
`Chooser` fills holes. The loss is the negative log-likelihood of the true values.

One row gives many predictions, and each differs from the last in an input or two. So the hidden units' sums are
updated as inputs are turned on and off, and the gradient with respect to those sums is kept as a running total. An
input's gradient is that total when it is turned off, minus the total when it was turned on. Predicting each cell from
all the others thus takes time linear in the row's length, not quadratic.
"""

from typing import NamedTuple

import numpy as np

from krimp_spark.impute.network.network import HIDDEN_UNITS, Network, Singles
from krimp_spark.itemsets.rows import HoleKinds, Rows
from krimp_spark.itemsets.sets import Itemsets
from krimp_spark.kernels.arrays import Flags, Ints
from krimp_spark.kernels.decorators import vector_kernel, vector_step
from krimp_spark.kernels.randomness import mix, uniform

_NO_VALUE = -1
_DROPOUT = 0.05  # the probability that a cell is masked although the mask leaves it
_SMALL_ERROR = 0.004


class TrainingSet(NamedTuple):
    """The known rows to train on, and the masks to apply to them."""

    rows: Rows
    kinds: HoleKinds
    item_columns: Ints  # [item]: its column, which is also the kind of a null in that column
    is_target: Flags  # [kind]: whether it is predicted; a cell that is not is only an input, and stays masked if it is
    masks: Itemsets  # [mask]: its kinds of hole
    masked_members: Itemsets  # [mask]: the set members that it hides
    mask_choices: Ints  # masks to draw from, each repeated in proportion to its probability
    rows_vanish: bool  # whether a row ceases to exist when a gap takes all its members


class _Workspace(NamedTuple):
    """The network, and the scratch arrays that are reused from row to row."""

    network: Network
    gradient: Network
    sums: Singles  # [unit]: its bias plus the weights of the inputs that are on
    sum_gradients: Singles  # [unit]: the gradient with respect to `sums`, added up over this row's predictions
    activations: Singles  # [unit]
    activation_gradients: Singles  # [unit]: added up since the activations were last computed
    logits: Singles  # [item]: a cell's logits, and then their exponentials
    values: Ints  # [kind]: the row's value in each cell
    is_masked: Flags  # [kind]
    marks: Ints  # [3, item]: the last visit in which a member was present, unknown, and masked; never cleared
    is_training: bool


_PRESENT, _UNKNOWN, _MASKED = range(3)


@vector_kernel
def backpropagate(
    network: Network, gradient: Network, data: TrainingSet, chosen: Ints, stream: int, is_training: bool
) -> float:
    """Visit the `chosen` rows, each under a random mask, and add up the gradient or the loss.

    If `is_training`, the gradient is added to `gradient` and 0 is returned. Otherwise the loss is returned, in nats.
    The masks depend only on `stream`, the rows' keys and their places in `chosen`.
    """
    n_items, n_kinds = len(network.output_biases), len(data.kinds.is_cell)
    vectors = np.zeros((4, HIDDEN_UNITS), np.float32)
    work = _Workspace(
        network,
        gradient,
        vectors[0],
        vectors[1],
        vectors[2],
        vectors[3],
        np.empty(n_items, np.float32),
        np.full(n_kinds, _NO_VALUE),
        np.zeros(n_kinds, np.bool_),
        np.full((3, n_items), -1),
        is_training,
    )
    loss = 0.0
    for visit, row in enumerate(chosen):
        key = mix(mix(data.rows.keys[row], stream), visit)
        mask = data.mask_choices[int(uniform(key, 0) * len(data.mask_choices))]
        if _mark_members(work, data, row, mask, visit):
            loss += _backpropagate_row(work, data, row, mask, visit, key)
    return loss


@vector_step
def _mark_members(work: _Workspace, data: TrainingSet, row: int, mask: int, visit: int) -> bool:
    """Mark the members that are present in the row, unknown in it, and hidden by the mask.

    Returns False if the row is to be skipped, because rows vanish and the mask leaves it no member.
    """
    observed, holes, options = data.rows.observed, data.rows.holes, data.kinds.options
    for kind in holes.items[holes.starts[row] : holes.starts[row + 1]]:
        if not data.kinds.is_cell[kind]:
            for item in options.items[options.starts[kind] : options.starts[kind + 1]]:
                work.marks[_UNKNOWN, item] = visit
    masked = data.masked_members.items[data.masked_members.starts[mask] : data.masked_members.starts[mask + 1]]
    for item in masked:
        work.marks[_MASKED, item] = visit
    shows_member = False
    for item in observed.items[observed.starts[row] : observed.starts[row + 1]]:
        if not data.kinds.is_cell[data.item_columns[item]]:
            work.marks[_PRESENT, item] = visit
            shows_member |= work.marks[_MASKED, item] != visit
    return shows_member or not data.rows_vanish or len(masked) == 0


@vector_step
def _backpropagate_row(work: _Workspace, data: TrainingSet, row: int, mask: int, visit: int, key: np.uint64) -> float:
    """Make all predictions for one masked row, and return their loss unless training.

    First each unmasked cell is predicted from the rest of the masked row. Then the masked cells, and after them the
    masked members, are predicted one at a time, and each is revealed before the next. At the end all inputs are
    turned off, which completes their gradients.
    """
    observed, holes, is_cell = data.rows.observed, data.rows.holes, data.kinds.is_cell
    items = observed.items[observed.starts[row] : observed.starts[row + 1]]
    own_holes = holes.items[holes.starts[row] : holes.starts[row + 1]]
    mask_holes = data.masks.items[data.masks.starts[mask] : data.masks.starts[mask + 1]]
    first_kind, loss = len(work.logits), 0.0
    for unit in range(HIDDEN_UNITS):
        work.sums[unit], work.sum_gradients[unit] = work.network.hidden_biases[unit], 0

    for kind in own_holes:
        _add_input(work, first_kind + kind, 1)
    for kind in mask_holes:
        work.is_masked[kind] = True
        if not is_cell[kind]:
            _add_input(work, first_kind + kind, 1)
    n_columns = 0
    for item in items:
        kind = data.item_columns[item]
        if is_cell[kind]:
            work.values[kind], n_columns = item, max(n_columns, kind + 1)
            work.is_masked[kind] |= uniform(key, 1 + kind) < _DROPOUT
            _add_input(work, first_kind + kind if work.is_masked[kind] else item, 1)
        elif work.marks[_MASKED, item] != visit:
            _add_input(work, item, 1)

    for were_masked in range(2):
        for kind in range(n_columns):
            if data.is_target[kind] and work.values[kind] != _NO_VALUE and work.is_masked[kind] == were_masked:
                if not were_masked:
                    _replace_input(work, work.values[kind], first_kind + kind)
                loss += _predict_cell(work, data.kinds.options, kind, key)
                _replace_input(work, first_kind + kind, work.values[kind])
    loss += _predict_members(work, data, mask, visit, key)

    for item in items:
        kind = data.item_columns[item]
        _add_input(work, first_kind + kind if work.is_masked[kind] and not data.is_target[kind] else item, -1)
        work.values[kind], work.is_masked[kind] = _NO_VALUE, False
    for kind in own_holes:
        _add_input(work, first_kind + kind, -1)
    for kind in mask_holes:
        work.is_masked[kind] = False
        if not is_cell[kind]:
            _add_input(work, first_kind + kind, -1)
    for unit in range(HIDDEN_UNITS):
        work.gradient.hidden_biases[unit] += work.sum_gradients[unit]
    return loss


@vector_step
def _predict_cell(work: _Workspace, options: Itemsets, kind: int, key: np.uint64) -> float:
    """Predict one cell by a softmax over its values. Backpropagate if training, or else return the loss."""
    values, truth = options.items[options.starts[kind] : options.starts[kind + 1]], work.values[kind]
    _activate(work)
    highest, total = np.float32(-1e30), np.float32(0)
    for item in values:
        work.logits[item] = _logit(work, item)
        highest = max(highest, work.logits[item])
    shortfall = highest - work.logits[truth]
    for item in values:
        work.logits[item] = np.exp(max(work.logits[item] - highest, np.float32(-30)))
        total += work.logits[item]
    if not work.is_training:
        return float(shortfall + np.log(total))
    for item in values:
        _backpropagate_output(work, item, work.logits[item] / total - (item == truth), key)
    _backpropagate_hidden(work)
    return 0.0


@vector_step
def _predict_members(work: _Workspace, data: TrainingSet, mask: int, visit: int, key: np.uint64) -> float:
    """Predict the presence of each masked member in turn. Backpropagate if training, or else return the loss.

    Only a present member changes the inputs, so a run of absent ones shares one pass through the hidden layer. A
    member that a gap of the row's own makes unknown is not a target.
    """
    members, loss = data.masked_members, 0.0
    _activate(work)
    for item in members.items[members.starts[mask] : members.starts[mask + 1]]:
        is_present = work.marks[_PRESENT, item] == visit
        if work.marks[_UNKNOWN, item] != visit:
            logit = min(max(_logit(work, item), np.float32(-30)), np.float32(30))
            if work.is_training:
                _backpropagate_output(work, item, 1 / (1 + np.exp(-logit)) - is_present, key)
            else:
                loss += np.log1p(np.exp(-logit if is_present else logit))
        if is_present:
            _backpropagate_hidden(work)
            _add_input(work, item, 1)
            _activate(work)
    _backpropagate_hidden(work)
    return loss


@vector_step
def _add_input(work: _Workspace, source: int, sign: int) -> None:
    """Turn an input on (`sign` 1) or off (-1). The two calls together add its gradient, as the module explains."""
    for unit in range(HIDDEN_UNITS):
        work.sums[unit] += np.float32(sign) * work.network.input_weights[source, unit]
        work.gradient.input_weights[source, unit] -= np.float32(sign) * work.sum_gradients[unit]


@vector_step
def _replace_input(work: _Workspace, going: int, coming: int) -> None:
    _add_input(work, going, -1)
    _add_input(work, coming, 1)


@vector_step
def _activate(work: _Workspace) -> None:
    """Compute the activations from the sums, and reset their gradients."""
    for unit in range(HIDDEN_UNITS):
        work.activations[unit], work.activation_gradients[unit] = max(work.sums[unit], np.float32(0)), 0


@vector_step
def _logit(work: _Workspace, item: int) -> np.float32:
    total = work.network.output_biases[item]
    for unit in range(HIDDEN_UNITS):
        total += work.network.output_weights[item, unit] * work.activations[unit]
    return total


@vector_step
def _backpropagate_output(work: _Workspace, item: int, error: float, key: np.uint64) -> None:
    """Backpropagate one output's `error`, its probability minus its target, to its weights and the activations.

    Most errors are tiny. One below `_SMALL_ERROR` is randomly rounded to 0 or to that size, which skips most of the
    work and leaves the expected gradient as it is.
    """
    if abs(error) < _SMALL_ERROR:
        if uniform(~key, item) * _SMALL_ERROR >= abs(error):
            return
        error = np.copysign(_SMALL_ERROR, error)
    work.gradient.output_biases[item] += error
    for unit in range(HIDDEN_UNITS):
        work.activation_gradients[unit] += np.float32(error) * work.network.output_weights[item, unit]
        work.gradient.output_weights[item, unit] += np.float32(error) * work.activations[unit]


@vector_step
def _backpropagate_hidden(work: _Workspace) -> None:
    """Add the gradients of the active units to the running total for their sums."""
    for unit in range(HIDDEN_UNITS):
        work.sum_gradients[unit] += work.activation_gradients[unit] * np.float32(work.activations[unit] > 0)
