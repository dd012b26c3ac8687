"""Backpropagation and filling, which must predict alike, against one slow forward pass."""

import naive
import numpy as np
import pytest
from examples import as_rows

from krimp_spark.impute.network import backpropagation, filling
from krimp_spark.impute.network.backpropagation import TrainingSet, backpropagate
from krimp_spark.impute.network.filling import Chooser
from krimp_spark.impute.network.network import Network
from krimp_spark.itemsets.rows import HoleKinds
from krimp_spark.itemsets.sets import Itemsets

# Two cells, with the values 0 to 2 and 3 to 4, and a set with the members 5 to 7. Kind 3 hides members 6 and 7.
KINDS = HoleKinds(Itemsets.of([[0, 1, 2], [3, 4], [5, 6, 7], [6, 7]]), np.array([True, True, False, False]))
ITEM_COLUMNS, N_ITEMS = np.array([0, 0, 0, 1, 1, 2, 2, 2]), 8


def parameters(seed=0):
    return np.random.default_rng(seed).normal(0, 0.12, Network.size(N_ITEMS, 4)).astype(np.float32)


def network_of(flat):
    return Network.view_of(flat, N_ITEMS, 4)


def probabilities(network, items, holes, values):
    """Of a cell's values, or of one member being present."""
    sums = network.hidden_biases + network.input_weights[[*items, *(N_ITEMS + kind for kind in holes)]].sum(axis=0)
    odds = np.exp(network.output_biases[values] + network.output_weights[values] @ np.maximum(sums, 0))
    return odds / (odds.sum() + (len(values) == 1))


def output(key, number):
    outputs = naive.splitmix64(int(key))
    return [next(outputs) for _ in range(number + 1)][-1]


def naive_loss(network, data, chosen):
    """Run the whole network afresh for each prediction. `data` has one mask."""
    loss, mask, masked_members = 0.0, data.masks.at(0).tolist(), data.masked_members.at(0).tolist()
    for visit, row in enumerate(chosen):
        items, own_holes = data.rows.observed.at(row).tolist(), data.rows.holes.at(row).tolist()
        key, cells = output(output(data.rows.keys[row], 0), visit), {ITEM_COLUMNS[i]: i for i in items if i < 5}
        masked = [kind for kind in cells if kind in mask or output(key, 1 + kind) / 2**64 < backpropagation._DROPOUT]
        shown = {item for item in items if item not in masked_members and ITEM_COLUMNS[item] not in masked}
        gaps = own_holes + [kind for kind in mask if kind > 1]
        if data.rows_vanish and masked_members and max(shown, default=0) < 5:
            continue
        for kind in filter(data.is_target.__getitem__, sorted(cells, key=masked.__contains__)):
            masked, values = [other for other in masked if other != kind], KINDS.options.at(kind)
            shares = probabilities(network, shown - {cells[kind]}, [*gaps, *masked, kind], values)
            loss -= np.log(shares[cells[kind] - values[0]])
            shown.add(cells[kind])
        for member in masked_members:
            if not any(member in KINDS.options.at(kind) for kind in own_holes):
                share = probabilities(network, shown, gaps + masked, [member])[0]
                loss -= np.log(share if member in items else 1 - share)
            shown |= {member} & set(items)
    return loss


def training_set(mask, masked_members, rows_vanish=False, is_target=True):
    observed = [[1, 3, 5, 7], [0, 4, 6, 7], [2, 5, 6], [4], [0, 3, 5, 6]]
    rows, masks = as_rows(observed, [[], [], [1], [0], [3]]), (Itemsets.of([mask]), Itemsets.of([masked_members]))
    return TrainingSet(
        rows, KINDS, ITEM_COLUMNS, np.array([True, is_target, True, True]), *masks, np.zeros(1, int), rows_vanish
    )


@pytest.mark.parametrize(("rows_vanish", "is_target"), [(False, True), (True, True), (False, False)])
@pytest.mark.parametrize(("mask", "masked_members"), [([], []), ([0], []), ([1, 3], [6, 7]), ([0, 1, 2], [5, 6, 7])])
def test_backpropagation_gives_the_loss_and_its_gradient(mask, masked_members, rows_vanish, is_target):
    flat, slopes, chosen = parameters(), np.zeros_like(parameters()), np.arange(40) % 5
    network, gradient = network_of(flat), network_of(slopes)
    data = training_set(mask, masked_members, rows_vanish, is_target)
    assert backpropagate(network, gradient, data, chosen, 0, False) == pytest.approx(
        naive_loss(network, data, chosen), 1e-5
    )

    backpropagate(network, gradient, data, chosen, 0, True)
    for seed in range(1, 4):
        direction = parameters(seed).astype(float) * 1e-7
        ahead, behind = (naive_loss(network_of(flat + sign * direction), data, chosen) for sign in (1, -1))
        assert slopes @ direction == pytest.approx((ahead - behind) / 2, rel=1e-3, abs=1e-12)


def test_rounding_small_errors_keeps_the_gradient_right_on_average():
    network, gradient = network_of(np.zeros_like(parameters())), network_of(np.zeros_like(parameters()))
    network.output_biases[6:] = np.log(0.001 / 0.999), np.log(0.999 / 0.001)
    backpropagate(network, gradient, training_set([3], [6, 7]), np.zeros(8000, int), 0, True)
    assert gradient.output_biases[6:] == pytest.approx([8, -8], rel=0.06)


def test_holes_are_drawn_in_turn_from_their_probabilities():
    network = Network.averaged([network_of(parameters(seed)) for seed in (0, 1)])
    fills = Chooser(network, KINDS, "draw", 0).fills(as_rows([[3]] * 20_000, [[0, 3]] * 20_000)).distinct()
    assert fills.size == 12
    for at in range(fills.size):
        value, *members = fills.at(at).tolist()
        six = probabilities(network, [3, value], [3], [6])[0]
        seven = probabilities(network, [3, value, *members[:1] * (6 in members)], [3], [7])[0]
        expected = probabilities(network, [3], [0, 3], [0, 1, 2])[value] * (six if 6 in members else 1 - six)
        assert fills.counts[at] / 20_000 == pytest.approx(expected * (seven if 7 in members else 1 - seven), abs=0.01)


def test_each_fill_has_its_probability_given_the_fills_before_it():
    network = network_of(parameters())
    fills = Chooser(network, KINDS, "draw", 0).choose(as_rows([[5]] * 30, [[0, 1, 3]] * 30))
    for row, item, probability in zip(*fills[:3], strict=True):
        before = [other for other in fills.items[fills.rows == row] if other < item]
        values = KINDS.options.at(ITEM_COLUMNS[item]).tolist() if item < 5 else [item]
        expected = probabilities(network, [5, *before], [*range(ITEM_COLUMNS[item], 2), 3], values)
        assert probability == pytest.approx(expected[values.index(item)], 1e-5)


def test_revealed_items_join_the_bitsets_that_balancing_reads():
    network = Network.view_of(np.zeros(Network.size(600, 1), np.float32), 600, 1)
    items, rows = np.array([0, 63, 64, 511, 512]), as_rows([[5]] * 5)
    bitsets = filling._bitsets(rows.observed, 600)
    filling._reveal(network, filling._hidden_sums(network, rows), bitsets, np.arange(5), items, 0)
    holds = np.unpackbits(bitsets.astype(">u8").view(np.uint8), axis=1)
    assert [np.flatnonzero(own).tolist() for own in holds] == [[0, 5], [5, 63], [5, 64], [5, 511], [5]]
