"""Fitting and filling numbers, without a JVM."""

from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from krimp_spark import rubins_rules
from krimp_spark.errors import InputError
from krimp_spark.mcmc import model as fitting
from krimp_spark.mcmc.pipeline import filling_of
from krimp_spark.partitions.threads import in_memory
from krimp_spark.settings.schema import Settings
from krimp_spark.tables.numbers import Field, hole_names, read_numbers, with_numbers
from krimp_spark.tables.profile import Profile


def fitted(columns, /, order=None, partitions=1, seed=0, **mcmc):
    """A filling of all rows, and the notes."""
    columns = {name: pa.array(cells, from_pandas=True) for name, cells in columns.items()}
    n_rows = len(next(iter(columns.values())))
    batch, settings = pa.record_batch(columns | {"id": np.arange(n_rows)}), Settings(seed=seed, mcmc=mcmc)
    parts = np.array_split(np.arange(n_rows) if order is None else order, partitions)
    batches = in_memory([batch.take(part) for part in parts])
    model, roles = fitting.fit(batches, Profile.gather(batches, seed, fitting.SAMPLE_ROWS), settings)
    return filling_of(model, batch, settings)[1], roles.remarks


def holed(values, random, share=0.3):
    return np.where(random.random(len(values)) < share, np.nan, values)


def under_mar(random, n_rows):
    """y has mean 1 and slope 0.8 on x, and is mostly lost where x is high."""
    x = random.standard_normal(n_rows)
    y = 1 + 0.8 * x + 0.6 * random.standard_normal(n_rows)
    return x, np.where(random.random(n_rows) < 1 / (1 + np.exp(1 - 2 * x)), np.nan, y)


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.mark.parametrize("options", [{}, {"chains": "per-shard"}, {"covariance": "low-rank"}])
def test_imputations_undo_mar_and_vary_as_much_as_the_posterior(random, options):
    x, y = under_mar(random, 1500)
    filling, _ = fitted({"x": x, "y": y}, imputations=200, **options)
    completions = [np.where(np.isnan(y), filling.draw(number)[:, 1], y) for number in range(200)]
    pooled = rubins_rules([each.mean() for each in completions], [each.var() / 1500 for each in completions])

    seen = ~np.isnan(y)
    line, errors = np.polyfit(x[seen], y[seen], 1, cov=True)
    at_mean = np.array([x.mean(), 1])
    assert np.nanmean(y) < 0.75
    assert pooled.estimate == pytest.approx(line @ at_mean, abs=0.012)
    assert pooled.std_error**2 == pytest.approx(at_mean @ errors @ at_mean + line[0] ** 2 * x.var() / 1500, rel=0.12)
    assert filling.model.n_shards == (4 if "chains" in options else 0)


@pytest.mark.parametrize("options", [{}, {"chains": "per-shard"}, {"covariance": "low-rank"}])
def test_sorted_and_shuffled_rows_give_the_same_draws(random, monkeypatch, options):
    monkeypatch.setattr(fitting, "SAMPLE_ROWS", 500)
    x, y = under_mar(random, 1200)
    columns = {"x": x, "y": y, "z": holed(np.round(np.exp(x)), random), "kind": np.where(x > 1, "high", "low")}
    by_x, shuffled = (
        fitted(columns, np.argsort(x), 5, **options),
        fitted(columns, random.permutation(1200), 2, **options),
    )
    assert by_x[0].draw(3) == pytest.approx(shuffled[0].draw(3), abs=1e-7)
    assert by_x[0].draw(3) != pytest.approx(fitted(columns, seed=1, **options)[0].draw(3), abs=1e-2)


def test_too_many_patterns_go_to_shards(random, monkeypatch):
    monkeypatch.setattr(fitting, "SAMPLE_ROWS", 300)
    monkeypatch.setattr(fitting, "SHARED_ROWS", 300)
    columns = {f"c{at}": holed(random.standard_normal(1500), random, 0.15) for at in range(8)}
    assert fitted(columns)[0].model.n_shards > 1
    with pytest.raises(InputError, match="too many patterns"):
        fitted(columns, chains="shared")


def test_slow_chains_run_longer_or_name_their_column(random):
    x = random.standard_normal(3000)
    columns = {"x": holed(x, random, 0.6), "y": holed(0.99 * x + 0.14 * random.standard_normal(3000), random, 0.6)}
    posterior = fitted(columns)[0].model.posterior
    assert posterior.steps > 100
    assert posterior.rhat <= 1.05
    assert posterior.effective_draws >= 100
    with pytest.raises(InputError, match=r"did not converge on column '[xy]'"):
        fitted(columns | {"z": x + random.standard_normal(3000)}, max_steps=100)


def test_categories_inform_numbers(random):
    kind = random.choice(["a", "b", "c"], 600)
    truth = np.select([kind == "a", kind == "b"], [10, 20], 30) + random.standard_normal(600)
    filling, _ = fitted({"size": holed(truth, random), "kind": kind, "same": np.char.upper(kind)})
    assert np.std((filling.mean()[:, 0] - truth)[filling.holes[:, 0]]) < 1.2
    is_known = random.random(600) < 0.8
    filling, _ = fitted({"size": holed(truth, random), "kind": np.where(is_known, kind, None)})
    assert np.std((filling.mean()[:, 0] - truth)[filling.holes[:, 0] & is_known]) < 1.2


def test_a_skewed_column_gets_the_power_that_makes_it_linear(random):
    length = random.normal(10, 2, 3000)
    weight = (length + 0.3 * random.standard_normal(3000)) ** 3
    price = np.exp(length / 2 + 0.5 * random.standard_normal(3000))
    columns = {"length": length, "weight": holed(weight, random), "price": holed(price, random)}
    filling, _ = fitted(columns)
    holes = filling.holes[:, 2]
    assert [scale.power for scale in filling.model.layout.scales] == [1, 1 / 3, 0]
    assert np.mean(price[holes] / filling.mean()[holes, 2]) == pytest.approx(1, abs=0.05)
    for level in (0.025, 0.5, 0.975):
        assert np.mean(price[holes] < filling.quantile(level)[holes, 2]) == pytest.approx(level, abs=0.04)
    untransformed, _ = fitted(columns, transform="none")
    assert [scale.power for scale in untransformed.model.layout.scales] == [1, 1, 1]
    assert untransformed.draw(0)[holes, 2].min() > 0


def test_exact_relations_and_constants_are_kept(random):
    a, b = random.lognormal(size=(2, 400))
    truth = np.column_stack([a, 2 * a, b, a + b, np.full(400, 2.5)])
    holes = random.integers(5, size=400)[:, None] == np.arange(5)
    filling, _ = fitted(dict(zip("adbsk", np.where(holes, np.nan, truth).T, strict=True)))
    for numbers in (filling.draw(0), filling.mean(), filling.quantile(0.5)):
        assert numbers[holes] == pytest.approx(truth[holes], abs=0.01)


def test_bounds_whole_numbers_and_spikes_are_respected(random):
    x = random.standard_normal(4000)
    truth = {
        "spent": np.where(x + random.standard_normal(4000) > 0.5, random.lognormal(3, 1, 4000), 0),
        "count": random.poisson(60 * np.exp(x / 3)).astype(float),
        "percent": 100 / (1 + np.exp(-2 * x - random.standard_normal(4000))),
        "age": np.clip(40 + 10 * x + 3 * random.standard_normal(4000), 18.5, None),
    }
    filling, _ = fitted(
        {name: holed(cells, random) for name, cells in truth.items()} | {"x": x}, bounds={"age": (18, 99)}
    )
    spent, count, percent, age = (filling.draw(0)[filling.holes[:, at], at] for at in range(4))
    lost = filling.holes[:, 0]
    for rows in (x > 0, x <= 0):
        assert np.mean(spent[rows[lost]] == 0) == pytest.approx(np.mean(truth["spent"][rows] == 0), abs=0.06)
    assert filling.mean()[lost, 0].mean() == pytest.approx(truth["spent"].mean(), rel=0.15)
    assert not filling.quantile(0.5)[lost & (x < -0.5), 0].any()
    assert spent.min() == 0
    assert (count == np.round(count)).all()
    assert 0 < percent.min() < percent.max() <= 100
    assert age.min() == 18


def test_a_handful_of_rows_keeps_its_zeros():
    filling, _ = fitted({"dwell": [0, 0, 0, 2, 5, 900, None]}, imputations=40)
    assert {filling.draw(number)[6, 0] for number in range(40)} == {0, 2, 5, 900}


def test_more_columns_than_rows_get_a_low_rank(random):
    truth = random.standard_normal((15, 1)) + 0.3 * random.standard_normal((15, 25))
    columns = {f"c{at}": holed(cells, random, 0.1) for at, cells in enumerate(truth.T)}
    filling, _ = fitted(columns)
    assert np.std((filling.mean() - truth)[filling.holes]) < 0.5
    assert filling.model.rank == 1


def test_sparse_columns_cost_the_others_nothing(random):
    x, u, noise = random.standard_normal((3, 3000))
    is_paid, rows = random.random(3000) < 0.5, np.arange(3000)
    truth = {"x": x, "y": 2 * x + 5 * is_paid + 0.3 * noise, "u": u, "v": u - 0.3 * noise}
    sparse = {
        "fee": np.where(is_paid, x, np.nan),
        "trial": np.where(is_paid, np.nan, u),
        "rare": np.where(rows < 8, x, np.nan),
    }
    dwell = pa.array(
        [[(f"/{row % 40}", own + random.normal(0, 0.3))] for row, own in enumerate(u)],
        pa.map_(pa.string(), pa.float64()),
    )
    columns = {name: np.where(rows % 7 == at, np.nan, cells) for at, (name, cells) in enumerate(truth.items())}
    filling, _ = fitted(
        {"dwell": dwell, **columns, **sparse, "plan": np.where(is_paid, "paid", "free")}, fill_absent_keys=True
    )
    drawn = filling.draw(0)
    assert (drawn[:, :4] - np.column_stack(list(truth.values())))[filling.holes[:, :4]].std() < 0.3
    lacking = filling.holes[:, -1]
    assert np.polyfit(u[lacking], filling.mean()[lacking, -1], 1)[0] == pytest.approx(1, abs=0.1)


def test_a_term_that_is_constant_where_a_column_is_seen_gives_no_wild_values(random):
    is_paid, x = random.integers(2, size=2000), random.standard_normal(2000)
    filling, _ = fitted(
        {"is_paid": is_paid, "x": x, "fee": np.where(is_paid, x + random.standard_normal(2000), np.nan)}
    )
    assert max(np.abs(filling.draw(number)[:, 2]).max() for number in range(5)) < 15


def test_a_long_tail_is_not_drawn_longer_without_limit(random):
    x = random.standard_normal(2000)
    y = np.exp(np.minimum(2 * x, 3) + 0.3 * random.standard_normal(2000))
    x[0], y[0] = 30, np.nan
    assert fitted({"x": x, "y": y})[0].draw(0)[0, 1] <= 2 * np.nanmax(y)


def test_columns_that_cannot_be_used_are_named(random):
    x = random.standard_normal(100)
    columns = {
        "x": x,
        "empty": x * np.nan,
        "lone": [1.0] + [None] * 99,
        "kind": ["a", None] * 50,
        "long": [2**60] * 100,
    }
    _, notes = fitted(columns)
    assert sorted(name for names in notes.values() for name in names) == ["empty", "kind", "lone", "long"]


@pytest.mark.parametrize(
    ("cells", "options", "message"),
    [
        ([1, 2, np.inf, 4], {}, "'y' holds inf"),
        (["1.5", "2", "broken", "4"], {}, "'y' should hold numbers, but holds text such as 'broken'"),
        (["1,5", "2,25", "3", None], {}, "such as '(1,5|2,25)'"),
        (["a", "b", "a", "b"], {"columns": "y"}, "such as '[ab]'"),
        ([1, 2, 3, 40], {"bounds": {"y": (0, 10)}}, "'y' runs from 1 to 40"),
    ],
)
def test_what_is_no_number_is_refused_by_name(cells, options, message):
    with pytest.raises(InputError, match=message):
        fitted({"x": [1.0, 3, 2, None], "y": cells}, **options)


def test_a_null_map_stays_null_unless_it_is_filled():
    batch = pa.record_batch({"dwell": pa.nulls(2, pa.map_(pa.string(), pa.float64()))})
    filled = with_numbers(batch, [Field("dwell", "a")], np.ones((2, 1)), np.array([[True], [False]]))
    assert filled["dwell"].to_pylist() == [[("a", 1)], None]


def test_numbers_go_back_in_their_own_types():
    batch = pa.record_batch(
        {
            "tiny": pa.array([None, 7], pa.int8()),
            "money": pa.array([Decimal("1.10"), None], pa.decimal128(4, 2)),
            "ratio": pa.array([np.nan, 0.1], pa.float32()),
            "dwell": pa.array([None, [("z", None), ("a", None), ("b", 3)]], pa.map_(pa.string(), pa.int64())),
        }
    )
    fields = [Field("tiny"), Field("money"), Field("ratio"), Field("dwell", "a"), Field("dwell", "b")]
    holes = np.isnan(read_numbers(batch, fields))
    filled = with_numbers(batch, fields, np.array([[900, 0, 0.5, 1.4, 2], [0, 1e9, 0, 4.6, 0]]), holes)
    assert filled.schema == batch.schema
    assert filled.to_pydict() == {
        "tiny": [127, 7],
        "money": [Decimal("1.10"), Decimal("99.99")],
        "ratio": [0.5, np.float32(0.1)],
        "dwell": [[("a", 1), ("b", 2)], [("z", None), ("b", 3), ("a", 5)]],
    }
    assert hole_names(fields, holes, pa.array([None, ["kind"]])).to_pylist() == [
        ["tiny", "ratio", "dwell", "dwell[a]", "dwell[b]"],
        ["kind", "money", "dwell", "dwell[a]"],
    ]
