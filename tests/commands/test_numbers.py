"""`mcmc`, `pool` and `evaluate` from the command line."""

from datetime import UTC, date, datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import statsmodels.api as sm
from click.testing import CliRunner
from command_line import CommandLine
from examples import pets

import krimp_spark
from krimp_spark.commands.cli import main
from krimp_spark.errors import InputError


def shop(n_rows, seed=0):
    random = np.random.default_rng(seed)
    kind = random.choice(["new", "old"], n_rows)
    age = np.round(random.normal(35, 8, n_rows) + 15 * (kind == "old"))
    spent = np.exp(age / 25 + 0.3 * random.standard_normal(n_rows))
    table = pd.DataFrame({"kind": kind, "age": age, "spent.eur": spent, "visits": random.poisson(2, n_rows)})
    holes = random.random(table.shape) < [0, 0.2, 0.3, 0]
    return table.mask(holes).astype({"age": "Int64"})


@pytest.fixture(scope="module")
def imputed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("imputed")
    shop(900).to_csv(folder / "shop.csv", index=False)
    return CommandLine(folder).succeeds("mcmc", folder / "shop.csv", "--imputations", 3)


def test_mcmc_fills_the_holes_and_nothing_else(imputed):
    given, manifest = shop(900), imputed.manifest
    assert [(field.name, field.type) for field in imputed.read("data").schema] == [
        *[("row_id", "int64"), ("kind", "string"), ("age", "int64"), ("spent.eur", "double"), ("visits", "int64")],
        *[("imputed", pa.list_(pa.string())), ("imputation", "int32")],
    ]
    assert imputed.read("mean")["age"].type == "double"
    data = imputed.read("data").to_pandas()
    versions = [rows for _, rows in data.groupby("imputation")] + [
        imputed.read(n).to_pandas() for n in ("mean", "median")
    ]
    for version in (version.set_index("row_id").sort_index() for version in versions):
        assert not version.isna().any(axis=None)
        assert (version[given.columns] == given).fillna(True).mask(given.isna(), True).all(axis=None)
        assert [list(names) for names in version.imputed] == [list(given.columns[row]) for row in given.isna().values]
    assert sorted(data.imputation.unique()) == [1, 2, 3]
    assert data.groupby("row_id")["spent.eur"].nunique().tolist() == (1 + 2 * given["spent.eur"].isna()).tolist()
    assert (manifest["counts"]["rows"], manifest["counts"]["filled"]) == (900, given.isna().sum().sum())
    assert manifest["metrics"]["rhat"] <= 1.05


@pytest.mark.parametrize("chains", ["shared", "per-shard"])
def test_threads_and_spark_agree_beyond_the_sample(cli, spark_cli, tmp_path, monkeypatch, chains):
    monkeypatch.setattr("krimp_spark.mcmc.pipeline.SAMPLE_ROWS", 600)
    table = pa.Table.from_pandas(shop(1500).astype({"kind": "category"}))
    others = {
        "at": datetime(2024, 5, 1, tzinfo=UTC),
        "local": datetime(2024, 5, 1),
        "day": date(1500, 1, 1),
        "tags": [1],
    }
    for name, value in others.items():
        table = table.append_column(name, pa.array([value] * 1500))
    (folder := tmp_path / "shop").mkdir()
    pq.write_table(table[:700], folder / "a.parquet", row_group_size=300)
    pq.write_table(table[700:], folder / "b.parquet")
    threads = cli.succeeds("mcmc", folder, "--chains", chains)
    on_spark = spark_cli.succeeds("mcmc", folder, "--chains", chains, output="spark")
    for name in ("data", "mean", "median"):
        pd.testing.assert_frame_equal(threads.read(name).to_pandas(), on_spark.read(name).to_pandas())
    assert threads.rows("mean", *others) == [tuple(others.values())] * 1500


def test_a_saved_model_fills_new_rows_alike(cli, imputed, tmp_path):
    again = cli.succeeds("mcmc", imputed.folder.parent / "shop.csv", "--model", imputed.folder, "--imputations", 3)
    assert again.rows("data") == imputed.rows("data")

    (new := tmp_path / "new.csv").write_text("kind,age,spent.eur,visits\nold,70,,\nodd,20,,3\n")
    finished = cli.succeeds("mcmc", new, "--model", imputed.folder)
    old, young = finished.read("median").to_pylist()
    assert (old["spent.eur"], young["spent.eur"]) == pytest.approx(np.exp([70 / 25, 20 / 25]), rel=0.2)
    assert old["visits"] in range(8)
    assert "In 50.0% of the rows, kind has a value that the model lacks" in finished.printed
    assert "holds 20 draws" in cli.fails("mcmc", new, "--model", imputed.folder, "--imputations", 21)
    (finished.folder / "model/_parameters.parquet").write_bytes(b"PAR1")
    assert "is damaged" in cli.fails("mcmc", new, "--model", finished.folder, output="other")


def test_numbers_in_a_csv_are_read_as_people_write_them(cli, tmp_path):
    rows = ["1.50,007", "2.5,008", "NA,007", ".75,008", "1e1,007", "3.,008", "NaN,007"]
    (file := tmp_path / "a.csv").write_text("\n".join(["x,zip", *rows]))
    filled = cli.succeeds("mcmc", file).rows("mean", "x", "zip", "imputed")
    assert [x for x, _, names in filled if not names] == [1.5, 2.5, 0.75, 10, 3]
    assert [code for _, code, names in filled if names == ["x"]] == ["007", "007"]
    file.write_text("\n".join(["x,zip", *rows, "-inf,1"]))
    assert "'x' holds -inf" in cli.fails("mcmc", file)


def test_mcmc_refuses_bad_ids_and_names(cli, imputed, tmp_path):
    pq.write_table(pa.table({"row_id": [1, 2, 2], "x": [1.0, None, 2]}), file := tmp_path / "a.parquet")
    assert "duplicate id 2" in cli.fails("mcmc", file)
    assert "Did you mean 'age'" in cli.fails("mcmc", imputed.folder.parent / "shop.csv", "--columns", "kind,aeg")
    assert "already has a column 'imputed'" in cli.fails("impute", imputed.folder / "mean")


@pytest.mark.end_to_end
def test_pool_equals_rubins_rules_over_each_imputation(each_cli, imputed):
    asked = ["--mean", "spent.eur", "--proportion", "age>=50", "--support", "age<40,visits=2", "--by", "kind"]
    result = each_cli.succeeds("pool", imputed.folder, *asked, "--regression", "spent.eur ~ age + visits>1")
    found = {row[2]: row for row in result.rows("estimates") if row[0] == "old"}
    data = imputed.read("data").to_pandas().query("kind == 'old'")

    def expected(cells, design):
        fits = [sm.OLS(cells(rows).astype(float), design(rows)).fit() for _, rows in data.groupby("imputation")]
        values, variances = np.array([(fit.params, fit.bse**2) for fit in fits]).transpose(1, 2, 0)
        return [krimp_spark.rubins_rules(*each, fits[0].df_resid) for each in zip(values, variances, strict=True)]

    def ones(rows):
        return np.ones(len(rows))

    wanted = [
        *expected(lambda rows: rows["spent.eur"], ones),
        *expected(lambda rows: rows.age >= 50, ones),
        *expected(lambda rows: (rows.age < 40) & (rows.visits == 2), ones),
        *expected(lambda rows: rows["spent.eur"], lambda rows: np.c_[ones(rows), rows.age, rows.visits > 1]),
    ]
    terms = ["spent.eur", "age>=50", "age<40,visits=2", "intercept", "age", "visits>1"]
    assert [found[term][4:] for term in terms] == [pytest.approx(pooled) for pooled in wanted]


def test_pool_prints_the_filled_columns_means_by_default(imputed):
    printed = CliRunner().invoke(main, ["pool", str(imputed.folder)]).stdout.splitlines()
    pooled = krimp_spark.pool(
        imputed.read("data").to_pandas(), lambda rows: (rows.age.mean(), rows.age.var() / 900), 899
    )
    assert [line.split()[1] for line in printed[1:]] == ["age", "spent.eur"]
    assert f"{pooled.lower:.6g} to {pooled.upper:.6g}" in printed[1]
    with pytest.raises(InputError, match="needs a multiple imputation"):
        krimp_spark.pool(imputed.read("mean").to_pandas(), lambda rows: (0, 0))


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        (["--mean", "kind"], "'kind' is string, not a number"),
        (["--mean", "age); drop table x"], "no column"),
        (["--proportion", "age>old"], "compares numbers with text"),
        (["--proportion", "spent.eur"], "must have 1 to 50 values"),
        (["--proportion", "kind=ols"], "No row has 'kind=ols'"),
        (["--support", "age,kind=old"], "must be a condition"),
        (["--regression", "age ~ visits + visits"], "collinear"),
    ],
)
def test_pool_names_what_it_cannot_estimate(cli, imputed, asked, message):
    assert message in cli.fails("pool", imputed.folder, *asked)


def test_pool_compares_numbers_in_their_own_type(cli, tmp_path):
    rates, codes = pa.array([0.1, 0.2, 0.3] * 10, pa.float32()), [2**60 + 1, 2**60 + 2] * 15
    pq.write_table(pa.table({"rate": rates, "code": codes, "x": [None, *range(29)]}), tmp_path / "a.parquet")
    filled = cli.succeeds("mcmc", tmp_path / "a.parquet", output="filled").folder
    found = cli.succeeds("pool", filled, "--proportion", "rate", "--proportion", "code", "--proportion", "rate>0.2")
    assert found.column("estimates", "estimate") == pytest.approx([1 / 3] * 3 + [0.5, 0.5, 1 / 3])


def test_pool_refuses_what_was_filled_once(cli, imputed, tmp_path):
    table = shop(300).assign(mood=["calm", None, "wild"] * 100).drop(columns="age")
    table.to_parquet(file := tmp_path / "a.parquet")
    once = cli.succeeds("impute", file, "--method", "kc", output="once")
    assert "a single imputation" in cli.fails("pool", once.folder)
    assert "is no multiple imputation" in cli.fails("pool", imputed.folder / "mean")
    assert "a single imputation" in cli.fails(
        "pool", cli.succeeds("mcmc", file, "--imputations", 1, output="one").folder
    )
    both = cli.succeeds("mcmc", once.folder, output="both")
    assert ["mood", "spent.eur"] in both.column("data", "imputed")
    assert "'mood' was filled once" in cli.fails("pool", both.folder, "--proportion", "mood")


def test_evaluate_scores_a_sample_and_recommends(each_cli, imputed):
    config = "[evaluate]\nrows = 500\nrepeats = 2"
    finished = each_cli.succeeds("evaluate", imputed.folder.parent / "shop.csv", "--mechanism", "mar", config=config)
    scores = finished.read("scores").to_pandas().set_index(["method", "repeat"])
    assert len(scores) == 12
    assert scores.loc["mean"].accuracy.isna().all()
    assert (scores.loc["mcmc"].mse < scores.loc["distribution"].mse).all()
    assert "on a sample of 500 of the 900 rows" in finished.printed
    assert "For numbers, use `mcmc`" in finished.printed
    assert "has been imputed" in each_cli.fails("evaluate", imputed.folder / "mean")


def test_evaluate_scores_a_given_completion(cli, tmp_path):
    truth, holes = pets(400)
    completed = holes.set_column(5, "mood", [holes["mood"].fill_null("calm")])
    completed = completed.set_column(3, "home", [pa.concat_tables([holes[:200], truth[200:]])["home"]])
    files = {
        "truth": truth,
        "holes": holes,
        "completed": completed,
    }
    for name, table in (files | {"short": truth[1:]}).items():
        pq.write_table(table.take(np.random.default_rng(len(name)).permutation(len(table))), tmp_path / name)
    words = ["evaluate", tmp_path / "truth", "--holes", tmp_path / "holes", "--completed"]
    n_wrong = sum(truth["mood"].filter(holes["mood"].is_null()).to_numpy() != "calm")
    n_holes = holes["mood"].null_count + holes["home"].null_count
    n_wrong += holes["home"][:200].null_count
    assert cli.succeeds(*words, tmp_path / "completed").column("scores", "accuracy") == pytest.approx(
        [100 - 100 * n_wrong / n_holes]
    )
    assert "leaves all holes unfilled" in cli.fails(*words, tmp_path / "holes")
    assert "does not have the rows of the truth" in cli.fails(*words, tmp_path / "short")
