"""The Python interface, and through it what `impute` does with real tables."""

import re
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from chispa import assert_df_equality
from examples import pets
from pyspark.ml import Pipeline, PipelineModel

import krimp_spark
from krimp_spark import InputError, KrimpImputer, KrimpImputerModel, McmcImputer
from krimp_spark.demo import site

MANUAL = Path(__file__).parents[2] / "docs/python.md"


def customers(n_rows, seed=0):
    random = np.random.default_rng(seed)
    plan = random.choice(["free", "NA", "None"], n_rows, p=[0.5, 0.3, 0.2])
    spent = np.where(plan == "free", 0, random.lognormal(3 + (plan == "None"), 0.5)).round(2)
    age = random.integers(18, 90, n_rows)
    return pd.DataFrame({"plan": plan, "spent": spent, "age": age, "retired": np.where(age > 66, "yes", "no")})


def holed(table, share=0.15):
    return table.mask(np.random.default_rng(5).random(table.shape) < share)


def test_numbers_and_categories_inform_each_other():
    truth = customers(4000)
    holes = holed(truth)
    filled = KrimpImputer().fit_transform(holes)
    assert not filled.isna().any(axis=None)
    assert (filled[truth.columns] == truth)[holes.notna()].all(axis=None)
    assert (filled.retired == truth.retired)[holes.retired.isna() & holes.age.notna()].mean() > 0.95
    assert ((filled.spent == 0) == (filled.plan == "free")).mean() > 0.995
    assert ((filled.age > 66) == (filled.retired == "yes"))[holes.age.isna()].mean() > 0.95
    assert set(filled.spent) <= set(holes.spent)
    assert filled.spent.describe().tolist() == pytest.approx(truth.spent.describe().tolist(), rel=0.03)


@pytest.mark.parametrize(("relation", "strength"), [(np.positive, 8), (np.negative, -3), (np.tanh, 1.5)])
def test_a_relation_goes_on_where_most_values_are_lost(relation, strength, tmp_path):
    random = np.random.default_rng(0)
    x, group = random.standard_normal(2000), random.choice(["a", "b"], 2000)
    y = relation(x) + 0.5 * (group == "a") + 0.3 * random.standard_normal(2000)
    is_lost = random.random(2000) < 1 / (1 + np.exp(-strength * x))
    given = pd.DataFrame({"x": x, "group": group, "y": np.where(is_lost, np.nan, y)})
    KrimpImputer().fit(given).save(str(tmp_path / "model"))
    filled = KrimpImputerModel.load(str(tmp_path / "model")).transform(given).y[is_lost]
    assert filled.mean() == pytest.approx(y[is_lost].mean(), abs=0.1)
    assert filled.std() == pytest.approx(y[is_lost].std(), rel=0.15)
    assert np.diff(filled.groupby(group[is_lost]).mean()) == pytest.approx(-0.5, abs=0.2)


def test_rows_are_keyed_on_the_index_and_nulls_that_stay_are_reported(caplog):
    given = pd.DataFrame({"kind": [None, "a", "b", "c"] * 75, "user_id": [-9, *range(299)], "imputation": [2, 1] * 150})
    model = KrimpImputer(missing=[-9]).fit(given)
    whole = model.transform(given)
    assert [model.transform(given[row : row + 1]).kind.item() for row in range(0, 40, 4)] == whole.kind[:40:4].tolist()
    assert whole.index.equals(given.index)
    assert (whole.user_id.dtype, whole.user_id.isna().sum()) == ("Int64", 1)
    KrimpImputer(missing=[-9]).fit_transform(given)
    assert "Left null (an id): user_id." in caplog.text


def test_each_choice_is_best_at_its_own_aim():
    truth, holes = (table.to_pandas() for table in pets(4000, missing=0.3))
    errors, right = {}, {}
    for choice in ("balanced", "likeliest", "draw"):
        filled = KrimpImputer(choice=choice).fit_transform(holes)
        counts = (table.groupby(["animal", "home"]).size() for table in (truth, filled))
        errors[choice], right[choice] = (
            pd.Series.sub(*counts, fill_value=0).abs().sum(),
            (filled.home == truth.home).mean(),
        )
    assert errors["balanced"] < errors["likeliest"] / 3
    assert right["likeliest"] > max(right["balanced"], right["draw"]) + 0.01


def test_the_frame_keeps_its_index_and_types_and_what_is_not_modelled():
    given = holed(customers(300)).astype({"plan": "category", "age": "Int16", "spent": "float32", "retired": "string"})
    untouched = {
        "customer_id": pd.array([None, *np.arange(299) % 140], "Int64"),
        "serial": [np.nan, *range(299)],
        "note": [None, *(f"said {row}" for row in range(299))],
        "at": pd.Timestamp("2024-05-01 00:00:00.000000001"),
        "mixed": [1, "a", None] * 100,
        "never": None,
    }
    given = given.assign(price=[Decimal("1.25"), Decimal("7.10"), None] * 100, **untouched).set_axis(
        [7, 7, *range(298)]
    )
    before, filled = given.copy(), KrimpImputer().fit_transform(given)
    pd.testing.assert_frame_equal(given, before)
    pd.testing.assert_frame_equal(filled[list(untouched)], given[list(untouched)])
    assert filled.dtypes[:-1].equals(given.dtypes)
    assert not filled.iloc[:, :5].isna().any(axis=None)
    assert set(filled.price) == {Decimal("1.25"), Decimal("7.10")}


def test_rare_values_are_pooled_kept_and_given_out_at_their_rate():
    random = np.random.default_rng(0)
    town = np.where(random.random(3000) < 0.6, "capital", random.integers(900, size=3000).astype(str))
    given = pd.DataFrame(
        {"town": np.where(np.arange(3000) < 1000, None, town), "size": np.where(town == "capital", "l", "s")}
    )
    filled = KrimpImputer().fit_transform(given)
    assert (filled.town == given.town)[1000:].all()
    assert ((filled.town == "capital") == (town == "capital")).mean() > 0.99
    assert set(filled.town) == set(given.town.dropna())
    assert filled.town[:1000].nunique() > 200


@pytest.mark.parametrize("imputer", [KrimpImputer, McmcImputer])
def test_markers_are_holes_and_what_does_not_apply_stays_null(imputer):
    random = np.random.default_rng(0)
    bought = random.choice(["yes", "no"], 600)
    basket = np.where(bought == "yes", np.where(random.random(600) < 0.2, -1, random.random(600) + 5), np.nan)
    given = pd.DataFrame({"bought": np.where(np.arange(600) < 60, "?", bought), "basket": basket})
    rules = {"missing_in": {"basket": [-1]}, "applies_when": {"basket": {"bought": "yes"}}}
    filled = imputer(missing=["?"], settings={"table": rules}).fit_transform(given)
    expected = (filled.bought == "yes") | (given.basket > 0).reindex(filled.index)
    assert (filled.basket.notna() == expected).all()
    assert filled.basket.min() > 4
    assert "?" not in set(filled.bought)
    assert not filled.imputed[filled.basket.isna()].map(lambda names: "basket" in names).any()


def test_probabilities_say_how_often_a_filled_value_is_right():
    truth, holes = (table.to_pandas() for table in pets(4000))
    filled = KrimpImputer(probabilities=True, choice="draw").fit_transform(holes)
    assert (filled.imputed_probability.map(list) == filled.imputed).all()
    for name in ("home", "mood"):
        lacks = holes[name].isna()
        claimed = np.mean([own[name] for own in filled.imputed_probability[lacks]])
        assert claimed == pytest.approx((filled[name] == truth[name])[lacks].mean(), abs=0.06)


def test_collinear_constant_and_empty_parts_are_filled_or_left():
    x = np.random.default_rng(0).random(2000)
    given = holed(pd.DataFrame({"x": x, "y": 2 * x, "same": 1.5, "pages": [0, 0, 0, 2, 5, 900, 3, 1] * 250}))
    given.loc[0], given["never"] = np.nan, np.nan
    filled = KrimpImputer().fit_transform(given)
    assert (filled.y - 2 * filled.x)[given.x.isna() | given.y.isna()].std() < 0.12
    assert set(filled.same) == {1.5}
    assert set(filled.pages) == {0, 1, 2, 3, 5, 900}
    assert (filled.pages == 0).mean() == pytest.approx(3 / 8, abs=0.02)
    assert filled.never.isna().all()
    with pytest.raises(InputError, match="no rows"):
        KrimpImputer().fit_transform(given[:0])


def test_pages_come_back_on_any_number_of_shards():
    pages = [[page for _, page in visit.views] for visit in site.visits(6000)]
    left = [[page for page in own if row < 4000 or not page.startswith("/shop/")] for row, own in enumerate(pages)]
    given = pd.DataFrame({"pages": left, "pages_unknown": [[]] * 4000 + [["/shop/*"]] * 2000})
    for shard_rows in (6000, 90):
        filled = KrimpImputer(settings={"impute": {"shard_rows": shard_rows}}).fit_transform(given).pages
        for pair in ({"/shop/cart"}, {"/sale", "/shop/tents"}, {"/shop/boots", "/shop/socks"}):
            assert sum(map(pair.issubset, filled[4000:])) == pytest.approx(
                sum(map(pair.issubset, pages[4000:])), rel=0.12
            )


def test_one_long_transaction_and_a_huge_vocabulary_end_in_bounds(spark):
    row = [f"/{page}" for page in range(28)]
    (found,) = krimp_spark.closed_itemsets(spark.createDataFrame([(row + row[:1],)], "pages array<string>")).collect()
    assert found == (sorted(row), 1)
    given = pd.DataFrame({"pages": [[f"/{page}", "/"] for page in range(50_000)]})
    assert KrimpImputer().fit(given).fitted.items.vocabulary.size == 5_000


def test_a_model_saved_without_a_jvm_serves_a_new_process(tmp_path, fresh_environment):
    customers(1500).to_csv(tmp_path / "monday.csv", index=False)
    steps = (
        "k.KrimpImputer().fit(pd.read_csv('monday.csv', keep_default_na=False)).save('model')",
        "rows = pd.DataFrame({'plan': ['free', 'gold'], 'spent': None, 'age': [80, 20], 'retired': None});"
        "filled = k.KrimpImputerModel.load('model').setParams(choice='likeliest').transform(rows);"
        "print(*filled.plan, *filled.retired, filled.spent[0])",
    )
    for step in steps:
        program = [sys.executable, "-c", f"import krimp_spark as k, pandas as pd; {step}"]
        printed = subprocess.check_output(program, cwd=tmp_path, env=fresh_environment | {"JAVA_HOME": "/nowhere"})
    assert printed.split() == [b"free", b"gold", b"yes", b"no", b"0.0"]


@pytest.mark.end_to_end
def test_a_pipeline_saves_loads_and_agrees_with_pandas(spark, tmp_path):
    given = holed(customers(600)).rename_axis("row_id").reset_index()
    frame = spark.createDataFrame(given.astype(object).where(given.notna(), None).to_numpy().tolist(), list(given))
    Pipeline(stages=[KrimpImputer(ignore=["spent"]), McmcImputer(output="median")]).save(str(tmp_path / "unfitted"))
    fitted = Pipeline.load(str(tmp_path / "unfitted")).fit(frame)
    fitted.save(str(tmp_path / "fitted"))
    filled = PipelineModel.load(str(tmp_path / "fitted")).transform(frame).orderBy("row_id")
    assert_df_equality(filled, fitted.transform(frame.repartition(3)).orderBy("row_id"))
    pd.testing.assert_frame_equal(
        filled.toPandas().drop(columns="imputed"), fitted.transform(given).drop(columns="imputed")
    )
    assert fitted.stages[0].transform(frame.drop("row_id")).columns == [*given.columns[1:], "imputed"]
    with pytest.raises(InputError, match="exists"):
        fitted.stages[0].write().overwrite().save(str(tmp_path))


def test_the_command_and_the_estimator_give_the_same_rows_and_share_models(cli, tmp_path):
    given = holed(customers(600)).rename_axis("row_id").reset_index()
    given.to_parquet(tmp_path / "a.parquet")
    finished = cli.succeeds("impute", tmp_path / "a.parquet", "--imputations", 3)
    written = finished.read("data").sort_by("imputation").to_pandas().set_axis([*range(600)] * 3)
    for filled in (
        KrimpImputer(imputations=3).fit_transform(given),
        KrimpImputerModel.load(str(finished.folder)).setParams(imputations=3).transform(given),
    ):
        pd.testing.assert_frame_equal(filled.drop(columns="imputed"), written.drop(columns="imputed"))
    assert finished.manifest["metrics"]["columns"]["Numbers"] == ["spent", "age"]
    assert finished.manifest["counts"]["filled"] == given.isna().sum().sum()
    terms = set(cli.succeeds("pool", finished.folder, output="pooled").column("estimates", "term"))
    assert terms == {"spent", "age", "plan=free", "plan=NA", "plan=None", "retired=yes", "retired=no"}


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"imputations": 5, "choice": "likeliest"}, "must be drawn"),
        ({"method": "km", "imputations": 2}, "need --method"),
    ],
)
def test_an_improper_multiple_imputation_is_refused(parameters, message):
    with pytest.raises(InputError, match=message):
        KrimpImputer(**parameters)


def test_the_manuals_examples_run(spark, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "krimp_spark.api.stages._folder", lambda path, _: krimp_spark.api.stages.Location.of(str(tmp_path / path))
    )
    (tmp_path / "access.log").write_text("".join(site.logged(site.visits(300))))
    names = {"spark": spark, "logs": tmp_path / "access.log"}
    for example in re.findall(r"```python\n(.*?)```", MANUAL.read_text(), re.DOTALL):
        exec(example, names)
    assert not names["filled"].isna().any(axis=None)
    assert names["share"].lower < 0.3 < names["share"].upper
    assert set(names["scores"].method) == {"mode", "tree", "weighted"}
    assert names["itemsets"].count() > 10


def test_many_shards_agree_with_shared_chains(monkeypatch):
    """So many that a few first find the number of steps."""
    monkeypatch.setattr("krimp_spark.mcmc.model._SHARD_ROWS", 500)
    random = np.random.default_rng(0)
    x = random.standard_normal(8000)
    given = pd.DataFrame({"x": x, "y": np.where(random.random(8000) < 0.5, np.nan, x + random.standard_normal(8000))})
    sharded, shared = (McmcImputer(chains=chains, output="mean").fit(given) for chains in ("per-shard", "shared"))
    assert sharded.fitted.n_shards == 16
    assert sharded.transform(given).y.to_numpy() == pytest.approx(shared.transform(given).y.to_numpy(), abs=0.05)


@pytest.mark.parametrize("imputer", [KrimpImputer(), McmcImputer(imputations=1)], ids=["krimp", "mcmc"])
def test_frames_of_one_row_each_get_their_own_draw(imputer):
    random = np.random.default_rng(0)
    model = imputer.fit(pd.DataFrame({"x": random.standard_normal(1000), "noise": random.standard_normal(1000)}))
    frames = [pd.DataFrame({"x": [x], "noise": [np.nan]}) for x in random.standard_normal(100)]
    draws = [model.transform(frame).noise.item() for frame in frames]
    assert np.std(draws) == pytest.approx(1, abs=0.2)
    assert model.transform(frames[0].copy()).noise.item() == draws[0]


def test_one_more_session_in_a_gap_changes_no_other():
    pages = [[page for _, page in visit.views] for visit in site.visits(1500)]
    devices = [visit.device if number % 3 else None for number, visit in enumerate(site.visits(1500))]
    unknown = [[]] * 400 + [["/shop/*"]] * 203 + [["/blog/*"]] + [[]] * 896
    given = pd.DataFrame({"row_id": range(1500), "pages": pages, "pages_unknown": unknown, "device": devices})
    model = KrimpImputer().fit(given[604:])
    without, with_one_more = model.transform(given[:603]), model.transform(given[:604])
    assert without.imputed.map(len).sum() > 200
    pd.testing.assert_frame_equal(without, with_one_more[:603])
