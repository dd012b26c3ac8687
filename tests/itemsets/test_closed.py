from collections import Counter
from itertools import islice

import naive
import numpy as np
import pytest
from examples import as_pairs, as_rows, partitioned, patterned_rows
from pyspark.ml.fpm import FPGrowth

from krimp_spark.errors import InputError
from krimp_spark.itemsets.candidates import Candidates, mine_on_driver, mine_partitions
from krimp_spark.itemsets.closed import closed_sets, closed_sets_within
from krimp_spark.itemsets.rows import RowSummary, Sample
from krimp_spark.itemsets.sets import Itemsets
from krimp_spark.kernels.randomness import derive
from krimp_spark.settings.schema import KrimpSettings

SHAPES = [(60, 12, 4), (80, 40, 6), (30, 200, 70)]  # the last needs masks of several words


def test_streams_are_splitmix64():
    expected = list(islice(naive.splitmix64(1234567), 5))
    assert [int(derive(np.array([1234567], np.uint64), counter)[0]) for counter in range(5)] == expected


@pytest.mark.parametrize("seed", range(5))
def test_set_operations_match_python_sets(seed):
    one, other = patterned_rows(seed, 50, 6, 2), patterned_rows(seed + 100, 50, 9, 3)
    sets = Itemsets.of(one)
    assert as_pairs(sets.distinct()) == sorted(Counter(map(tuple, one)).items())
    assert as_pairs(sets.union(Itemsets.of(other))) == [
        (tuple(sorted({*a, *b})), 1) for a, b in zip(one, other, strict=True)
    ]
    assert as_pairs(sets.take(np.array([7, 7, 2]))) == [(tuple(one[index]), 1) for index in (7, 7, 2)]
    assert sets.holders(6).at(3).tolist() == [index for index, row in enumerate(one) if 3 in row]


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("support", [1, 4])
def test_closed_sets_match_brute_force(seed, shape, support):
    rows = patterned_rows(seed, *shape)
    found = closed_sets(Itemsets.of(rows).distinct(), support, limit=10**6)
    assert sorted(as_pairs(found)) == sorted(naive.closed_sets(rows, support).items())


def test_closed_sets_match_mllib(spark):
    rows = patterned_rows(0, 300, 14, 4)
    model = FPGrowth(minSupport=9.5 / len(rows)).fit(
        spark.createDataFrame([(row,) for row in rows], "items array<int>")
    )
    frequent = {frozenset(items): freq for items, freq in model.freqItemsets.collect()}
    closed = {
        tuple(sorted(items)): freq
        for items, freq in frequent.items()
        if all(frequent.get(items | {item}) != freq for item in set(range(14)) - items)
    }
    assert len(closed) < len(frequent)
    assert dict(as_pairs(closed_sets(Itemsets.of(rows), 10, limit=10**6))) == closed


def test_one_long_transaction_is_one_closed_set():
    assert as_pairs(closed_sets(Itemsets.of([range(28)]), 1, limit=10)) == [(tuple(range(28)), 1)]


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("budget", [1, 10, 60, 10_000])
def test_the_budget_gives_the_lowest_support_that_fits(seed, budget):
    rows = patterned_rows(seed, 80, 15, 5)
    found, support = closed_sets_within(Itemsets.of(rows), budget)
    assert dict(as_pairs(found)) == naive.closed_sets(rows, support)
    assert found.size <= budget
    assert support == 1 or len(naive.closed_sets(rows, support - 1)) > budget


def test_the_budget_holds_when_one_suffix_has_all_the_sets():
    rows = [[*(item for item in range(30) if item != left_out), 30] for left_out in range(30)]  # 2^30 closed sets
    found, support = closed_sets_within(Itemsets.of(rows), 1000)
    assert (found.size, support) == (1 + 30 + 435, 28)


def test_heavy_suffixes_are_split_alike_on_any_number_of_threads(monkeypatch):
    monkeypatch.setattr("krimp_spark.itemsets.closed.HEAVY_SUFFIX", 3)
    rows = patterned_rows(1, 80, 40, 6)
    one, many = (as_pairs(closed_sets(Itemsets.of(rows), 1, 10**6, threads=threads)) for threads in (1, 4))
    assert one == many
    assert sorted(one) == sorted(naive.closed_sets(rows, 1).items())


@pytest.mark.parametrize("groups", [1, 3, 64])
def test_mining_by_groups_matches_brute_force(groups):
    rows = patterned_rows(1, 80, 40, 6)
    sample = Itemsets.of(rows[:30])
    sampled = Candidates(sample, closed_sets(sample, 1, 10**6), 2)
    mined = mine_partitions(partitioned(as_rows(rows), 5), 40, sampled, KrimpSettings(), groups)
    assert sorted(as_pairs(Itemsets.concat(mined.collect()))) == sorted(naive.closed_sets(rows, 2).items())


def test_an_exploding_support_names_one_that_would_do():
    rows = patterned_rows(2, 80, 15, 5)
    digest = RowSummary.gather(partitioned(as_rows(rows), 2), 1000, 1000)
    would_do = next(support for support in range(1, 80) if len(naive.closed_sets(rows, support)) <= 20)
    with pytest.raises(InputError, match=f"--min-support {would_do} would do"):
        mine_on_driver(digest, KrimpSettings(min_support="1", candidate_limit=20))


@pytest.mark.parametrize("width", [3, 150])
def test_merged_samples_equal_the_sample_of_the_whole(width):
    rows = as_rows(patterned_rows(3, 400, 300, width))
    whole = Sample.of(rows, 40)
    merged = partitioned(rows, 7).map(lambda part: Sample.of(part, 40)).reduce(Sample.merge)
    assert (merged.population, merged.rows.keys.tolist()) == (400, whole.rows.keys.tolist())
    assert (whole.rows.size == 40) == (width == 3)  # wide rows use up the budget of items first


def test_a_digest_is_exact_just_while_the_distinct_rows_fit():
    blocks = partitioned(as_rows([[item % 10] for item in range(500)]), 4)
    assert as_pairs(RowSummary.gather(blocks, 10, 5).transactions()) == [((item,), 50) for item in range(10)]
    assert RowSummary.gather(blocks, 9, 5).transactions().counts.sum() == 5
