"""Finding relations, and the kernel that imposes them."""

from itertools import product

import numpy as np
import pyarrow as pa
import pytest

from krimp_spark.partitions.threads import Threads
from krimp_spark.tables.relations.lookups import Lookup
from krimp_spark.tables.relations.relations import Relations
from krimp_spark.tables.relations.solving import System, solve
from krimp_spark.tables.relations.unsampled import with_unsampled_keys


def found(share=0.25, **columns):
    random, n_rows = np.random.default_rng(1), len(next(iter(columns.values())))
    cells = {name: pa.array(own, mask=random.random(n_rows) < share) for name, own in columns.items()}
    relations = Relations.of(pa.record_batch(cells | {"id": np.arange(n_rows)}), list(columns), {})
    assert Relations.from_json(relations.as_json()) == relations
    return relations


@pytest.fixture
def random():
    return np.random.default_rng(0)


def test_sums_are_found_where_no_row_is_complete(random):
    parts = {name: random.integers(-500, 500, 3000) for name in "abcd"}
    noise = {f"noise{at}": random.normal(size=3000) + parts["a"] / 200 for at in range(40)}
    relations = found(**noise, **parts, total=sum(parts.values()), fahrenheit=1.8 * parts["a"] + 32)
    assert all(each.is_exact for each in relations.equations)
    assert relations.in_words() == ["fahrenheit = 1.8 a + 32", "total = a + b + c + d"]


def test_an_exact_sum_is_preferred_to_a_rounded_share(random):
    net = random.uniform(5, 900, 500).round(2)
    tax = (net * 0.19).round(2)
    exact, rounded = found(net=net, tax=tax, total=(net + tax).round(2)).equations
    assert (exact.factors, exact.is_exact, rounded.is_exact) == ({"total": -1, "net": 1, "tax": 1}, True, False)


def test_what_is_nearly_so_or_so_by_chance_is_no_relation(random):
    a, b = random.integers(1000, size=(2, 800))
    total, rare = a + b, np.arange(800) < 3
    total[::100] += 1 + np.arange(8)
    columns = {"a": a - 500, "b": b - 500, "total": total - 1000, "large": b * 7 + random.integers(5000, 9000, 800)}
    assert found(**columns, rare=rare * 1, same=rare * 1, kind=random.choice(list("abcdef"), 800)).in_words() == []


def test_orderings_and_lookups_are_named_once(random):
    low, town = random.integers(10_000, size=900), random.integers(30, size=900)
    middle = low + random.geometric(0.001, 900) - 1
    middle[:200] = low[:200]
    columns = {"low": low, "middle": middle, "high": middle + random.geometric(0.001, 900)}
    relations = found(**columns, town=[f"t{each}" for each in town], land=np.where(town < 9, "x", "y"))
    assert relations.in_words() == ["low <= middle", "middle < high", "town determines land"]


@pytest.mark.parametrize("batch_rows", [2, 9])
def test_a_lookup_gains_each_unsampled_key_with_its_commonest_value(batch_rows):
    sampled = Lookup("code", ["N1", "N2"], [5, 1], {"town": ["Malmö", None]})
    codes = ["N1", "n2", "N3", "N3", "N3", "N4", "N5", None, "N3"]
    towns = ["Lund", "Lund", "Ystad", "Yztad", "Ystad", "MALMO", None, "Lund", None]
    parts = pa.table({"code": codes, "town": towns}).to_batches(batch_rows)
    batches = Threads().read(parts, lambda part: [part], [1] * len(parts))
    (lookup,) = with_unsampled_keys([sampled], batches)
    assert (lookup.values[:2], lookup.counts) == (sampled.values, sampled.counts)
    towns_by_code = dict(zip(lookup.values, lookup.determined["town"], strict=True))
    assert towns_by_code == {"N1": "Malmö", "N2": "Lund", "N3": "Ystad", "N4": "Malmö"}


def test_any_holes_in_a_row_that_could_obey_are_made_to(random):
    """The columns are a + b, a - b, a, b and c, with b <= c <= a and none negative."""
    matrix = [[-1, 0, 1, 1, 0, 0], [0, -1, 1, -1, 0, 0], [0, 0, 0, -1, 1, 0], [0, 0, 1, 0, -1, 0], [0, 0, 1, -1, 0, 0]]
    system = System(np.vstack([matrix, np.eye(5, 6)]), 2, np.zeros(5), np.full(5, np.inf), np.zeros(5))
    is_hole = np.repeat(list(product([False, True], repeat=5)), 30, axis=0)
    b, c, a = np.sort(random.uniform(0, 10, (len(is_hole), 3))).T
    truth = np.column_stack([a + b, a - b, a, b, c])
    values, unchanged = np.where(is_hole, random.uniform(-2, 12, truth.shape), truth), truth.copy()
    solve(system, values, is_hole)
    solve(system, unchanged, is_hole)
    results = np.c_[values, np.ones(len(values))] @ system.matrix.T
    assert np.abs(results[:, :2]).max() < 1e-9
    assert results[:, 2:].min() > -1e-9
    assert values[~is_hole].tolist() == truth[~is_hole].tolist()
    assert unchanged == pytest.approx(truth)
