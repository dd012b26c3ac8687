"""Listing and Gibbs sampling, against the exact probabilities of all completions."""

import naive
import numpy as np
import pytest
from examples import as_pairs, as_rows

from krimp_spark.codetable.table import CodeTable
from krimp_spark.impute.krimp.completer import Completer
from krimp_spark.impute.krimp.slots import MAX_ENUMERATED
from krimp_spark.itemsets.rows import HoleKinds
from krimp_spark.itemsets.sets import Itemsets

DRAWS = 6000


def new_completer(patterns, item_usage, options, is_cell, choice="draw"):
    table = CodeTable(Itemsets.of(patterns, patterns.values()), np.array(item_usage))
    return Completer(table, np.zeros(table.n_items), HoleKinds(Itemsets.of(options), np.array(is_cell)), choice, 0)


def drawn_and_true(patterns, item_usage, options, is_cell, observed, choice="draw"):
    """The shares of the completions of one row with every kind of hole, and their exact probabilities."""
    completer = new_completer(patterns, item_usage, options, is_cell, choice)
    fills = completer.fills(as_rows([observed] * DRAWS, [range(len(options))] * DRAWS))
    drawn = {filled: count / DRAWS for filled, count in as_pairs(fills.distinct())}
    choices = [items for items, cell in zip(options, is_cell, strict=True) if cell]
    choices += [
        [None, i] for items, cell in zip(options, is_cell, strict=True) if not cell for i in items if i not in observed
    ]
    usage = patterns | {(item,): count for item, count in enumerate(item_usage)}
    return drawn, naive.completion_chances(observed, choices, list(patterns), usage)


def distance(drawn, true):
    return sum(abs(drawn.get(filled, 0) - true.get(filled, 0)) for filled in drawn | true) / 2


FEW = {(0, 1, 3): 30, (2, 4): 50, (0, 2): 10}, [40, 60, 30, 50, 20], [[1, 2], [3, 4]], [True, True], [0]
# Three cells of ten values that go together: no single step leads from one pattern to another.
STICKY = (
    {(0, 1, 11, 21): 100, (2, 12, 22): 600, (3, 13, 23): 250, (4, 14, 24): 50},
    [900] + [3] * 30,
    [range(1, 11), range(11, 21), range(21, 31)],
    [True] * 3,
    [0],
)
MEMBERS = {(0, 2): 30, (1, 3): 20, (2, 3): 5}, [20, 10, 40, 30, 15, 25], [[0, 1, 2, 3], [4, 5]], [False, True], [0]


@pytest.mark.parametrize("case", [FEW, STICKY, MEMBERS], ids=["listed", "sampled cells", "members"])
def test_completions_are_drawn_by_their_code_lengths(case):
    drawn, true = drawn_and_true(*case)
    assert (len(true) > MAX_ENUMERATED) == (case is STICKY)
    assert distance(drawn, true) < 0.035


@pytest.mark.parametrize("case", [FEW, STICKY], ids=["listed", "sampled cells"])
def test_sc_takes_the_shortest_completion(case):
    drawn, true = drawn_and_true(*case, choice="shortest")
    assert drawn[max(true, key=true.get)] > 0.99


def test_sc_breaks_ties_for_the_most_frequent_value():
    completer = new_completer({}, [9, 5, 5, 5], [[1, 2, 3]], [True], "shortest")
    assert set(completer.fills(as_rows([[0]] * 20, [[0]] * 20)).items) == {1}


def test_sc_adds_a_member_only_if_that_shortens_the_row():
    completer = new_completer({(0, 1): 100, (0, 2): 6}, [10, 1, 1], [[1, 2]], [False], "shortest")
    assert as_pairs(completer.fills(as_rows([[0]] * 50, [[0]] * 50)).distinct()) == [((1,), 50)]


def test_the_expected_counts_of_members_are_their_probabilities():
    _, true = drawn_and_true(*MEMBERS)
    expected = new_completer(*MEMBERS[:4]).choose(as_rows([[0]] * DRAWS, [[0, 1]] * DRAWS)).expected
    shares = [sum(share for filled, share in true.items() if member in filled) for member in range(4)]
    assert expected[:4] / DRAWS == pytest.approx(shares, abs=0.01)


def test_a_gap_that_hides_only_what_the_row_shows_fills_nothing():
    completer = new_completer({}, [5] * 40, [[39]], [False])
    assert not len(completer.fills(as_rows([[0], [39]], [[0], [0]])).at(1))


@pytest.mark.parametrize("case", [FEW, STICKY, MEMBERS], ids=["listed", "sampled cells", "members"])
def test_a_row_is_filled_alike_whatever_rows_come_before_it(case):
    random, completer, n_kinds = np.random.default_rng(0), new_completer(*case[:4]), len(case[2])
    holes = [np.flatnonzero(random.random(n_kinds) < 0.8) for _ in range(150)]
    rows = as_rows([[0][: row % 2] for row in range(150)], holes)
    alone = Itemsets.concat([completer.fills(rows.take(np.array([row]))) for row in range(150)])
    assert as_pairs(completer.fills(rows)) == as_pairs(alone)
