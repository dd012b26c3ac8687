import errno
import gzip
import json
from datetime import date
from decimal import Decimal

import naive
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from chispa import assert_df_equality
from examples import patterned_rows, pets

from krimp_spark.demo import site
from krimp_spark.tables.table import Table


@pytest.fixture
def holes(tmp_path):
    pq.write_table(pets(1500)[1], tmp_path / "pets.parquet")
    return tmp_path / "pets.parquet"


@pytest.fixture
def baskets(tmp_path):
    rows = [[str(item) for item in row] for row in patterned_rows(0, 90, 14, 4)]
    text = "".join(" ".join(row + row[:1]) + " \r\n" for row in rows)  # an item twice counts once
    (tmp_path / "baskets.dat.gz").write_bytes(gzip.compress(text.encode()))
    return tmp_path / "baskets.dat.gz", rows


@pytest.mark.parametrize("config", ["", "[krimp]\ndriver_rows = 10"], ids=["fits the driver", "does not"])
def test_mine_finds_exactly_the_closed_sets(each_cli, baskets, config):
    file, rows = baskets
    result = each_cli.succeeds("mine", file, "--min-support", "3%", config=config)
    expected = naive.closed_sets(rows, 3)
    assert sorted((tuple(items), freq) for items, freq in result.rows("itemsets")) == sorted(expected.items())
    assert result.manifest["counts"] == {"itemsets": len(expected)}


@pytest.mark.end_to_end
def test_compress_reports_the_size_of_the_table_that_it_saves(each_cli, baskets):
    file, rows = baskets
    result = each_cli.succeeds("compress", file)
    patterns = [tuple(items) for items in result.column("model", "items") if len(items) > 1]
    metrics = result.manifest["metrics"]
    assert metrics["patterns"] == len(patterns) > 0
    assert metrics["total_bits"] == pytest.approx(naive.total_bits(rows, patterns), abs=0.01)
    assert metrics["standard_bits"] == pytest.approx(naive.total_bits(rows, []), abs=0.01)
    assert {"mine", "select", "total"} <= set(result.manifest["seconds"])


@pytest.mark.parametrize("method", ["weighted", "km"])
def test_the_same_seed_gives_the_same_rows_on_any_partitions(cli, spark, tmp_path, method):
    pq.write_table(pets(1500)[1], holes := tmp_path / "pets.parquet", row_group_size=100)
    sampled = f"[impute]\nmethod = '{method}'\nmax_iterations = 2\nsample_rows = 900\nshard_rows = 400\n"
    sampled += "[krimp]\nsample_rows = 10\n"
    on_threads = cli.succeeds("impute", holes, config=sampled).rows("data")
    for n in (1, 9):
        assert cli.succeeds("impute", holes, config=f"{sampled}[spark]\npartitions = {n}").rows("data") == on_threads
    assert cli.succeeds("impute", holes, "--seed", 1, config=sampled).rows("data") != on_threads


@pytest.mark.end_to_end
def test_every_row_column_and_type_survives(each_cli, spark, tmp_path):
    table = pets(400)[1].rename_columns(["the.id", "an animal", "so`und", "home", "is_big", "mood"])
    others = {
        "big": pa.array([2**62 + row if row % 7 else None for row in range(400)]),
        "weight": pa.array([row / 3 if row % 5 else None for row in range(400)]),
        "price": pa.array([Decimal("1.10")] * 400),
        "born": pa.array([date(1500, 1, 1), None] * 200),
        "name": pa.array([f"pet {row}" if row % 9 else None for row in range(400)]),
        "nested": pa.array([{"at": [1.5]}, None] * 200),
        "never": pa.nulls(400, pa.string()),
    }
    for name, cells in others.items():
        table = table.append_column(name, cells)
    pq.write_table(table, tmp_path / "wide.parquet")
    result = each_cli.succeeds("impute", tmp_path / "wide.parquet", "--id-column", "the.id", "--method", "kc")

    data, given = (spark.read.parquet(str(path)) for path in (result.folder / "data", tmp_path / "wide.parquet"))
    assert data.dtypes == [*given.dtypes, ("imputed", "array<string>")]
    assert_df_equality(*(each.orderBy("`the.id`").select("`the.id`", *others) for each in (data, given)))
    filled = pq.read_table(result.folder / "data").sort_by("the.id").to_pylist()
    for before, after in zip(table.select(range(6)).to_pylist(), filled, strict=True):
        assert after["imputed"] == [name for name in before if before[name] is None]
        assert all(after[name] is not None and value in (None, after[name]) for name, value in before.items())
    assert result.manifest["counts"]["filled"] == sum(len(row["imputed"]) for row in filled)
    assert "Not modelled (numeric): price, born, big, weight." in result.manifest["notes"]
    assert "Left null (numeric): big, weight, born" in result.printed
    assert "Left null (mostly distinct values): name" in result.printed
    assert "no observed value to learn from: never" in result.printed


@pytest.mark.parametrize(("name", "separator"), [("a.csv", ","), ("a.csv", ";"), ("a.tsv", "\t")])
def test_delimited_text_keeps_its_values_and_gains_ids_in_file_order(cli, tmp_path, name, separator):
    rows = [
        ["zip", "size", "note"],
        *([f"00{row % 2}", str(row % 2), '"NA, ""or""\nnot"'] for row in range(40)),
        ["001", "", "None"],
    ]
    (tmp_path / name).write_text("\ufeff" + "".join(separator.join(row) + "\r\n" for row in rows), newline="")
    *first, last = cli.succeeds("impute", tmp_path / name, "--method", "sc").rows("data")
    assert first == [(row, f"00{row % 2}", row % 2, 'NA, "or"\nnot', []) for row in range(40)]
    assert last[3:] == ("None", ["size"])


def test_a_support_above_every_count_gives_no_itemsets(cli, baskets):
    result = cli.succeeds("mine", baskets[0], "--min-support", 1000)
    assert (result.manifest["counts"], len(result.read("itemsets"))) == ({"itemsets": 0}, 0)


@pytest.mark.parametrize("source", ["days", "days/day=*"])
def test_columns_in_folder_names_or_only_in_later_files_are_kept(cli, tmp_path, source):
    for day, columns in enumerate([{"a": ["x"]}, {"a": ["x"], "device": ["mobile"]}]):
        (folder := tmp_path / f"days/day={day}").mkdir(parents=True)
        pq.write_table(pa.table(columns), folder / "rows.parquet")
    assert cli.succeeds("impute", tmp_path / source).rows("data", "row_id", "day", "device") == [
        (0, 0, "mobile"),
        (1, 1, "mobile"),
    ]


def test_a_model_of_text_codes_suits_a_csv_with_only_numeric_ones(cli, tmp_path):
    (tmp_path / "monday.csv").write_text("kind,code\n" + "a,1\nb,X\n" * 30)
    (tmp_path / "tuesday.csv").write_text("kind,code\na,1\nb,\n")
    model = cli.succeeds("compress", tmp_path / "monday.csv", output="monday").folder
    result = cli.succeeds("impute", tmp_path / "tuesday.csv", "--model", model, "--method", "sc")
    assert result.column("data", "code") == ["1", "X"]


def test_a_wide_csv_is_completed(cli, tmp_path):
    lines = [["row_id", *(f"c{at}" for at in range(80))], ["0", *"x" * 80], ["1", "", *"x" * 79]]
    (tmp_path / "a.csv").write_text("".join(",".join(line) + "\n" for line in lines))
    assert cli.succeeds("impute", tmp_path / "a.csv").column("data", "c0") == ["x", "x"]


def test_a_catalog_table_is_read_by_name(cli, spark):
    spark.createDataFrame([("a", "x")] * 3 + [("b", "y")], "one string, two string").write.saveAsTable("letters")
    found = cli.succeeds("mine", "default.letters").rows("itemsets")
    assert sorted(found) == [(["one=a", "two=x"], 3), (["one=b", "two=y"], 1)]
    filled = cli.succeeds("impute", "letters").rows("data", "row_id", "one")
    assert filled == list(enumerate("aaab"))


def test_a_saved_model_fills_new_rows_and_keeps_unseen_values(cli, tmp_path):
    pq.write_table(pets(1500)[0], tmp_path / "monday.parquet")
    monday = cli.succeeds("impute", tmp_path / "monday.parquet", output="monday")
    text = "animal,sound,home,is_big,mood\ncow,,2,true,calm\nowl,hoot,3,false,\n"
    (tmp_path / "tuesday.csv").write_text(text)
    tuesday = cli.succeeds("impute", tmp_path / "tuesday.csv", "--model", monday.folder)
    assert tuesday.rows("data", "animal", "sound", "imputed") == [
        ("cow", "moo", ["sound"]),
        ("owl", "hoot", ["mood"]),
    ]
    assert "50.0% of the values of animal are new" in tuesday.printed
    assert monday.read("model") == tuesday.read("model")

    (tmp_path / "other.csv").write_text(text.replace("sound", "sounds"))
    assert "no column 'sound'" in cli.fails("impute", tmp_path / "other.csv", "--model", monday.folder)
    assert "There is no model" in cli.fails("impute", tmp_path / "tuesday.csv", "--model", tmp_path / "other.csv")
    about = monday.folder / "model/_model.json"
    about.write_text(json.dumps(json.loads(about.read_text()) | {"format_version": 99}))
    assert "format version 99" in cli.fails("impute", tmp_path / "tuesday.csv", "--model", monday.folder / "model")
    (tuesday.folder / "model/_items.parquet").write_bytes(b"PAR1")
    assert "is damaged" in cli.fails("impute", tmp_path / "tuesday.csv", "--model", tuesday.folder, output="wednesday")


def test_a_model_fitted_without_a_gap_fills_a_day_that_lies_wholly_in_one(cli, tmp_path):
    pages = [[page for _, page in visit.views] for visit in site.visits(6000)]
    left = [[page for page in visited if not page.startswith("/shop/")] for visited in pages[3000:]]
    pq.write_table(pa.table({"pages": pages[:3000]}), tmp_path / "monday.parquet")
    pq.write_table(pa.table({"pages": left, "pages_unknown": [["/shop/*"]] * 3000}), tmp_path / "tuesday.parquet")
    model = cli.succeeds("compress", tmp_path / "monday.parquet", output="monday").folder
    filled = cli.succeeds("impute", tmp_path / "tuesday.parquet", "--model", model).manifest["counts"]["filled"]
    assert filled == pytest.approx(sum(map(len, pages[3000:])) - sum(map(len, left)), rel=0.08)


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        (b"a,b\nx,y\n", ["--id-column", "id"], "no column 'id'"),
        (b"a,b\nx,y\nx,y,z\n", [], "more or fewer cells"),
        (b"row_id,a\n1,x\n1,y\n", [], "duplicate id"),
        (b"a,b\n0.5,1.5\n", ["--method", "km"], "no categorical or set column"),
        (b"a,imputed\nx,y\n", [], "already has a column 'imputed'"),
        (b"a,b\nx,y\nx,\n", ["--method", "sc"], "this table has 1. Use --method km"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(each_cli, tmp_path, content, options, cause):
    (tmp_path / "a.csv").write_bytes(content)
    assert cause in each_cli.fails("impute", tmp_path / "a.csv", *options)


def test_an_exploding_support_is_refused(cli, baskets):
    assert "would do" in cli.fails("mine", baskets[0], "--min-support", 1, config="[krimp]\ncandidate_limit = 30")


def test_a_support_below_the_values_left_out_is_refused(cli, baskets):
    assert "raise the setting krimp.max_values" in cli.fails(
        "mine", baskets[0], "--min-support", 1, config="[krimp]\nmax_values = 5"
    )


def test_only_a_finished_run_replaces_a_result_and_only_our_own(cli, baskets, holes, tmp_path):
    result = cli.succeeds("mine", baskets[0])
    assert "would do" in cli.fails("compress", baskets[0], "--min-support", 1, config="[krimp]\ncandidate_limit = 30")
    cli.succeeds("impute", holes, "--method", "kc")
    assert sorted(path.name for path in result.folder.iterdir()) == ["data", "manifest.json", "model", "report.html"]

    (tmp_path / "link").symlink_to(result.folder)
    for source in (result.folder, result.folder / "data", tmp_path / "link", tmp_path):
        assert "overlaps the input" in cli.fails("mine", source)
    for name in ("data/deep.txt", "notes.txt"):
        (result.folder / name).write_text("mine")
        assert f"holds '{name.removeprefix('data/')}'" in cli.fails("mine", baskets[0])


@pytest.mark.parametrize("driver_bytes", [1, 1_000_000])
def test_a_table_beyond_the_drivers_memory_gives_the_same_rows(cli, holes, monkeypatch, driver_bytes):
    expected = cli.succeeds("impute", holes, output="in-memory")
    pq.write_table(pq.read_table(holes), holes, row_group_size=100)
    monkeypatch.setattr("krimp_spark.partitions.spill.MEMORY_BYTES", 0)
    monkeypatch.setattr("krimp_spark.tables.value_counts.DRIVER_BYTES", driver_bytes)
    assert cli.succeeds("impute", holes).rows("data") == expected.rows("data")


@pytest.mark.parametrize("command", ["mine", "compress", "impute", "mcmc"])
def test_a_table_that_changes_while_it_is_read_fails_the_job(cli, holes, monkeypatch, command):
    monkeypatch.setattr("krimp_spark.tables.reading.count_ids", lambda *_: 1501)
    assert "1,500 rows were read, where 1,501 were expected" in cli.fails(command, holes)


@pytest.mark.parametrize("command", ["impute", "mcmc"])
def test_rows_that_go_missing_on_the_way_out_fail_the_job(cli, holes, monkeypatch, command):
    batches = Table.batches_to_fill
    monkeypatch.setattr(Table, "batches_to_fill", lambda table: batches(table).map(lambda batch: batch[1:]))
    assert "rows were written" in cli.fails(command, holes)


def test_a_full_output_disk_is_named(cli, holes, monkeypatch):
    def no_room(*_arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(pq.ParquetWriter, "write_batch", no_room)
    assert f"output folder {cli.folder}/out is full" in cli.fails("impute", holes)
