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


def by_id(result):
    return result.read("data").orderBy("row_id")


@pytest.mark.parametrize("config", ["", "[krimp]\ndriver_rows = 10"], ids=["fits the driver", "does not"])
def test_mine_finds_exactly_the_closed_sets(cli, baskets, config):
    file, rows = baskets
    result = cli.succeeds("mine", file, "--min-support", "3%", config=config)
    expected = naive.closed_sets(rows, 3)
    assert sorted((tuple(items), freq) for items, freq in result.read("itemsets").collect()) == sorted(expected.items())
    assert result.manifest["counts"] == {"itemsets": len(expected)}


@pytest.mark.end_to_end
def test_compress_reports_the_size_of_the_table_that_it_saves(cli, baskets):
    file, rows = baskets
    result = cli.succeeds("compress", file)
    patterns = [tuple(row["items"]) for row in result.read("model").collect() if len(row["items"]) > 1]
    metrics = result.manifest["metrics"]
    assert metrics["patterns"] == len(patterns) > 0
    assert metrics["total_bits"] == pytest.approx(naive.total_bits(rows, patterns), abs=0.01)
    assert metrics["standard_bits"] == pytest.approx(naive.total_bits(rows, []), abs=0.01)
    assert {"mine", "select", "total"} <= set(result.manifest["seconds"])


@pytest.mark.parametrize("method", ["weighted", "km"])
def test_the_same_seed_gives_the_same_rows_on_any_partitions(cli, holes, method):
    sampled = f"[impute]\nmethod = '{method}'\nmax_iterations = 2\nsample_rows = 900\nshard_rows = 400\n"
    sampled += "[krimp]\nsample_rows = 10\n[spark]\npartitions = "
    one, *others = (cli.succeeds("impute", holes, output=f"on {n}", config=f"{sampled}{n}") for n in (1, 3, 16))
    for other in others:
        assert_df_equality(by_id(one), by_id(other))
    assert by_id(one).exceptAll(by_id(cli.succeeds("impute", holes, "--seed", 1, config=f"{sampled}1"))).count() > 0


@pytest.mark.end_to_end
def test_every_row_column_and_type_survives(cli, spark, tmp_path):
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
    result = cli.succeeds("impute", tmp_path / "wide.parquet", "--id-column", "the.id", "--method", "kc")

    data, given = result.read("data"), spark.read.parquet(str(tmp_path / "wide.parquet"))
    assert data.dtypes == [*given.dtypes, ("imputed", "array<string>")]
    assert_df_equality(*(each.orderBy("`the.id`").select("`the.id`", *others) for each in (data, given)))
    filled = pq.read_table(result.folder / "data").sort_by("the.id").to_pylist()
    for before, after in zip(table.select(range(6)).to_pylist(), filled, strict=True):
        assert after["imputed"] == [name for name in before if before[name] is None]
        assert all(after[name] is not None and value in (None, after[name]) for name, value in before.items())
    assert result.manifest["counts"]["filled"] == sum(len(row["imputed"]) for row in filled)
    assert "Not modelled (numeric): price, big, weight" in result.printed
    assert "Not modelled (mostly distinct values): name" in result.printed
    assert "no observed value to learn from: never" in result.printed


@pytest.mark.parametrize(("name", "separator"), [("a.csv", ","), ("a.csv", ";"), ("a.tsv", "\t")])
def test_delimited_text_keeps_its_values_and_gains_ids_in_file_order(cli, spark, tmp_path, name, separator):
    rows = [
        ["zip", "size", "note"],
        *([f"00{row % 2}", str(row % 2), '"NA, ""or""\nnot"'] for row in range(40)),
        ["001", "", "None"],
    ]
    (tmp_path / name).write_text("\ufeff" + "".join(separator.join(row) + "\r\n" for row in rows), newline="")
    data = by_id(cli.succeeds("impute", tmp_path / name, "--method", "sc"))
    expected = [(row, f"00{row % 2}", row % 2, 'NA, "or"\nnot', []) for row in range(40)]
    assert_df_equality(data.limit(40), spark.createDataFrame(expected, data.schema))
    assert data.dtypes[:3] == [("row_id", "bigint"), ("zip", "string"), ("size", "bigint")]
    assert (data.tail(1)[0].note, data.tail(1)[0].imputed) == ("None", ["size"])


@pytest.mark.parametrize(
    ("text", "ids"),
    [("a, b\nx, y\n,\nx , \r\n  \n,\n,\n", [0, 1, 2]), ("row_id,a,b\n5,x,y\n,,\n7,,y\n,,\n", [5, 7])],
    ids=["without ids", "with ids"],
)
def test_padding_in_delimited_text_is_neither_a_value_nor_a_row(cli, tmp_path, text, ids):
    (tmp_path / "a.csv").write_text(text, newline="")
    data = by_id(cli.succeeds("impute", tmp_path / "a.csv"))
    assert data.select("row_id", "a", "b").collect() == [(row, "x", "y") for row in ids]


@pytest.mark.parametrize(
    "text",
    [
        "Sales by town, May\n\nthe town,a.b,n\n{}",
        "Sales,,\nMade:,,\n,,\nthe town,a.b,n\n{}",
        "sep=,\nthe town,a.b,n\n{}",
        "the town,a.b,n,\nNA,007,1.5,\nNone,007,2.5,\n",
        "Sales\nthe town;a.b;n\nNA;007;1,5\nNone;007;2,5\n",
    ],
    ids=["title", "padded titles", "sep line", "trailing separator", "decimal commas"],
)
def test_a_csv_as_people_save_it_gives_the_clean_files_rows(cli, tmp_path, text):
    (tmp_path / "a.csv").write_text(text.format("NA,007,1.5\nNone,007,2.5\n"), newline="")
    data = by_id(cli.succeeds("impute", tmp_path / "a.csv")).drop("imputed")
    assert data.columns == ["row_id", "the town", "a.b", "n"]
    assert data.collect() == [(0, "NA", "007", 1.5), (1, "None", "007", 2.5)]


@pytest.mark.parametrize(
    ("text", "first"),
    [
        ("k,tags\nx,a|b|c\ny,a|c|d\n", ("x", "a|b|c")),
        ("k\tnote\nx\tred, green, blue\ny\tup, down, out\n", ("x", "red, green, blue")),
        ("price, net;n\n1,5;1.200\n2,25;950\n", (1.5, "1.200")),
    ],
)
def test_a_separator_within_cells_is_not_taken_for_the_files(cli, tmp_path, text, first):
    (tmp_path / "a.csv").write_text(text)
    assert by_id(cli.succeeds("impute", tmp_path / "a.csv")).first()[1:-1] == first


def test_many_numbers_in_a_csv_are_numbers_whatever_marks_their_holes(cli, tmp_path):
    lines = ["price,stars", *(f"{row}.{'50' if row % 2 else '5'},{row % 2}" for row in range(60)), "NA,-", "-,1"]
    (tmp_path / "a.csv").write_text("\n".join(lines))
    data = by_id(cli.succeeds("impute", tmp_path / "a.csv", config='[table]\nmissing = ["-"]'))
    assert data.dtypes[1:3] == [("price", "double"), ("stars", "bigint")]
    assert [row.imputed for row in data.tail(3)] == [[], ["price", "stars"], ["price"]]


def test_a_support_above_every_count_gives_no_itemsets(cli, baskets):
    result = cli.succeeds("mine", baskets[0], "--min-support", 1000)
    assert (result.manifest["counts"], result.read("itemsets").count()) == ({"itemsets": 0}, 0)


def test_only_text_that_survives_as_a_number_becomes_one(cli, tmp_path):
    text = "kind,version,code,fine,price,size\nx,3.10,12E3,0.12345678901234567890123,1.50,1e-05\nx,3.1,4,0.5,2.25,2\n"
    (tmp_path / "a.csv").write_text(text)
    first = by_id(cli.succeeds("impute", tmp_path / "a.csv")).first()
    assert first[2:-1] == ("3.10", "12E3", "0.12345678901234567890123", 1.5, 0.00001)


@pytest.mark.parametrize("source", ["days", "days/day=*"])
def test_columns_in_folder_names_or_only_in_later_files_are_kept(cli, tmp_path, source):
    for day, columns in enumerate([{"a": ["x"]}, {"a": ["x"], "device": ["mobile"]}]):
        (folder := tmp_path / f"days/day={day}").mkdir(parents=True)
        pq.write_table(pa.table(columns), folder / "rows.parquet")
    data = by_id(cli.succeeds("impute", tmp_path / source))
    assert data.select("row_id", "day", "device").collect() == [(0, 0, "mobile"), (1, 1, "mobile")]


def test_a_model_of_text_codes_suits_a_csv_with_only_numeric_ones(cli, tmp_path):
    (tmp_path / "monday.csv").write_text("kind,code\n" + "a,1\nb,X\n" * 30)
    (tmp_path / "tuesday.csv").write_text("kind,code\na,1\nb,\n")
    model = cli.succeeds("compress", tmp_path / "monday.csv", output="monday").folder
    data = by_id(cli.succeeds("impute", tmp_path / "tuesday.csv", "--model", model, "--method", "sc"))
    assert [row.code for row in data.collect()] == ["1", "X"]


def test_a_wide_csv_is_completed(cli, tmp_path):
    lines = [["row_id", *(f"c{at}" for at in range(80))], ["0", *"x" * 80], ["1", "", *"x" * 79]]
    (tmp_path / "a.csv").write_text("".join(",".join(line) + "\n" for line in lines))
    assert by_id(cli.succeeds("impute", tmp_path / "a.csv")).select("c0").collect() == [("x",), ("x",)]


def test_a_catalog_table_is_read_by_name(cli, spark):
    spark.createDataFrame([("a", "x")] * 3 + [("b", "y")], "one string, two string").write.saveAsTable("letters")
    found = cli.succeeds("mine", "default.letters").read("itemsets").orderBy("freq").collect()
    assert found == [(["one=b", "two=y"], 1), (["one=a", "two=x"], 3)]


def test_a_saved_model_fills_new_rows_and_keeps_unseen_values(cli, tmp_path):
    pq.write_table(pets(1500)[0], tmp_path / "monday.parquet")
    monday = cli.succeeds("impute", tmp_path / "monday.parquet", output="monday")
    text = "animal,sound,home,is_big,mood\ncow,,2,true,calm\nowl,hoot,3,false,\n"
    (tmp_path / "tuesday.csv").write_text(text)
    tuesday = cli.succeeds("impute", tmp_path / "tuesday.csv", "--model", monday.folder)
    assert by_id(tuesday).select("animal", "sound", "imputed").collect() == [
        ("cow", "moo", ["sound"]),
        ("owl", "hoot", ["mood"]),
    ]
    assert "50.0% of the values of animal are new" in tuesday.printed
    assert_df_equality(monday.read("model"), tuesday.read("model"))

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
        (b"", [], "is empty"),
        (b"a,b\n", [], "has no rows"),
        (b"row_id,a\n1,x\n1,y\n", [], "duplicate id"),
        (b"row_id,a\n1,x\n,y\n", [], "'row_id' is empty in 1 row"),
        (b"a,b\nx,y\n", ["--id-column", "id"], "no column 'id'"),
        (b"a,b\nx,y\nx,y,z\n", [], "more or fewer cells"),
        (b'a,b\nx,"p\ny,q\nx,p\n', [], "stray double quote"),
        (b'a,b\nx,"5 inch\ny,q\nx,"Big" one"\n', [], "stray double quote"),
        (b"name\nSmith, John\nDoe, Jane\n", [], "more or fewer cells"),
        (b"a,,c\nx,y,z\n", [], "Column 2 of"),
        (b"Report\na,b,c\nx,y,z\nx,y\n", [], ".csv has a row with more or fewer cells"),
        (b"a,A\nx,y\n", [], "2 columns 'a'"),
        (b"a,b\ncaf\xe9,y\n", [], "not UTF-8"),
        (b"a,b\n0.5,1.5\n", ["--method", "km"], "no categorical or set column"),
        (b"a,imputed\nx,y\n", [], "already has a column 'imputed'"),
        (b"a,b\nx,y\nx,\n", ["--method", "sc"], "this table has 1. Use --method km"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(cli, tmp_path, content, options, cause):
    (tmp_path / "a.csv").write_bytes(content)
    assert cause in cli.fails("impute", tmp_path / "a.csv", *options)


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


@pytest.mark.parametrize("driver_values", [1, 1_000_000])
def test_a_table_beyond_the_drivers_memory_gives_the_same_rows(cli, holes, monkeypatch, driver_values):
    expected = cli.succeeds("impute", holes, output="in-memory")
    monkeypatch.setattr("krimp_spark.engine.local_parquet._MEMORY_BYTES", 0)
    monkeypatch.setattr("krimp_spark.engine.local_parquet.BATCH_ROWS", 100)
    monkeypatch.setattr("krimp_spark.frames.profiles._DRIVER_VALUES", driver_values)
    spilled = cli.succeeds("impute", holes)
    assert_df_equality(*(each.read("data").orderBy("row_id") for each in (spilled, expected)))
