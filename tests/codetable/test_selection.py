import naive
import numba
import numpy as np
import pytest
from examples import as_pairs, as_rows, partitioned, patterned_rows

from krimp_spark.codetable.adjustment import effects_on
from krimp_spark.codetable.cover import usage_on
from krimp_spark.codetable.pipeline import compress
from krimp_spark.codetable.refinement import MOST_ACCEPTED, _gain, refined
from krimp_spark.codetable.selection import select
from krimp_spark.codetable.table import CodeTable
from krimp_spark.codetable.usages import new_usage_counts
from krimp_spark.itemsets.closed import closed_sets_within
from krimp_spark.itemsets.sets import Itemsets
from krimp_spark.settings.schema import KrimpSettings


def selected(rows, candidates, n_items, threads=3):
    return select(Itemsets.of(rows).distinct(), Itemsets.of(candidates, candidates.values()), n_items, threads).table


def patterns_of(table):
    return [pattern for pattern, _ in as_pairs(table.patterns)]


def naive_usage(rows, table, patterns):
    usage = naive.usages(rows, patterns)
    return np.array([usage[item,] for item in range(table.n_items)] + [usage[p] for p in patterns_of(table)])


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(
    ("shape", "support"),
    [((70, 10, 4), 1), ((120, 25, 6), 3), ((30, 160, 60), 3), ((600, 900, 3), 2)],
    ids=["dense", "patterned", "rows over 64 items", "items without bitsets"],
)
def test_selection_matches_the_naive_krimp(seed, shape, support):
    rows = patterned_rows(seed, *shape)
    candidates = dict(sorted(naive.closed_sets(rows, support).items(), key=lambda entry: -entry[1])[:250])
    table = selected(rows, candidates, shape[1])
    assert as_pairs(table.patterns) == naive.krimp(rows, candidates)
    assert table.total_bits() == pytest.approx(naive.total_bits(rows, patterns_of(table)))
    assert table.standard_bits() == pytest.approx(naive.total_bits(rows, []))
    assert table.total_bits() < table.standard_bits()


def test_usages_stay_exact_when_rows_outgrow_their_room():
    rows = [np.flatnonzero(row).tolist() for row in np.random.default_rng(0).random((400, 40)) < 0.8]
    pairs = [(first, first + 1) for first in range(39)]
    table = selected(rows * 50, dict.fromkeys(pairs, 1), 40)
    assert table.patterns.size > 15
    assert table.usage.tolist() == (50 * naive_usage(rows, table, patterns_of(table))).tolist()


@pytest.mark.parametrize("seed", range(4))
def test_covering_other_rows_matches_the_naive_cover(seed):
    rows = patterned_rows(seed, 300, 20, 5)
    table = selected(rows[:100], naive.closed_sets(rows[:100], 2), 20)
    assert usage_on(Itemsets.of(rows), table).tolist() == naive_usage(rows, table, patterns_of(table)).tolist()


@pytest.mark.parametrize("seed", range(4))
def test_the_effect_of_each_move_matches_covering_again(seed):
    rows = patterned_rows(seed, 120, 16, 5)
    candidates = naive.closed_sets(rows, 3)
    held = patterns_of(selected(rows, candidates, 16))
    proposed = [candidate for candidate in sorted(candidates) if len(candidate) > 1 and candidate not in held][:30]
    moves = CodeTable(Itemsets.of(held + proposed), np.zeros(16, np.int64))
    halves = (effects_on(Itemsets.of(half), moves, len(held)) for half in (rows[:50], rows[50:]))
    effects = next(halves).merge(next(halves))

    changes = np.zeros((moves.patterns.size, len(moves.usage)), int)
    changes.flat[effects.cells] = effects.changes
    for pattern, change in zip(held + proposed, changes, strict=True):
        after = (
            [p for p in held if p != pattern] if pattern in held else sorted([*held, pattern], key=len, reverse=True)
        )
        assert change.tolist() == (naive_usage(rows, moves, after) - naive_usage(rows, moves, held)).tolist()


def test_beyond_the_budget_the_size_is_exact_and_adjusting_helps():
    rows = patterned_rows(0, 4000, 30, 6)
    blocks, small = partitioned(as_rows(rows), 3), KrimpSettings(driver_rows=150)
    recounted, adjusted = (compress(blocks, 30, small, quickly) for quickly in (True, False))
    exact = compress(blocks, 30, KrimpSettings())
    assert (exact.exact, adjusted.exact) == (True, False)
    for table in (recounted.table, adjusted.table):
        assert table.total_bits() == pytest.approx(naive.total_bits(rows, patterns_of(table)))
    assert adjusted.table.total_bits() < min(recounted.table.total_bits(), 1.1 * exact.table.total_bits())
    assert as_pairs(compress(partitioned(as_rows(rows), 8), 30, small).table.patterns) == as_pairs(
        adjusted.table.patterns
    )


def test_any_number_of_threads_selects_and_refines_alike():
    rows = Itemsets.of(np.random.default_rng(0).binomial(3, 0.3, (3000, 9)) + 4 * np.arange(9)).distinct()
    closed, tables = closed_sets_within(rows, 60_000)[0], []
    for threads in (1, 2, 5):
        selection = select(rows, closed, 36, threads, MOST_ACCEPTED)
        tables.append((as_pairs(selection.table.patterns), as_pairs(refined(selection, threads).table.patterns)))
    assert tables == tables[:1] * 3
    assert len(tables[0][0]) > 30


@pytest.mark.parametrize("shape", [(300, 40, 6), (60, 160, 60)])
def test_refining_finds_patterns_below_the_support_and_counts_them_rightly(shape):
    rows = patterned_rows(0, *shape)
    distinct = Itemsets.of(rows).distinct()
    closed, support = closed_sets_within(distinct, 5)
    selection = select(distinct, closed, shape[1], spare=MOST_ACCEPTED)
    before, table = selection.table.total_bits(), refined(selection).table
    assert table.total_bits() == pytest.approx(naive.total_bits(rows, patterns_of(table)))
    assert table.total_bits() < 0.95 * before
    assert min(sum(set(pattern) <= set(row) for row in rows) for pattern in patterns_of(table)) < support


@pytest.mark.parametrize("count", [3, 20, 30])
def test_a_unions_estimated_gain_is_the_change_in_the_total_size(count):
    """With standard codes of no length, nothing is left that the estimate only guesses."""

    def total_bits(usages):
        return sum((usage + 1) * np.log2(sum(usages) / usage) for usage in usages if usage)

    usages = new_usage_counts(CodeTable(Itemsets.of([]), np.array([30, 45, 70])), 4)
    usages.standard_length[:] = 0
    gain = numba.njit(lambda usages, count: _gain(usages, 0, 1, count))(usages, count)
    assert gain == pytest.approx(total_bits([30, 45, 70]) - total_bits([30 - count, 45 - count, 70, count]))
