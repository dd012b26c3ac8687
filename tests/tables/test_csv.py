"""CSV files and files of transactions, as people save them."""

import csv
import gzip
import io
import random

import numpy as np
import pyarrow as pa
import pytest

from krimp_spark.errors import InputError
from krimp_spark.partitions.threads import Threads
from krimp_spark.settings.schema import TableSettings
from krimp_spark.tables.reading import read_table


def table_at(path, engine=None, **settings):
    table = read_table(engine or Threads(), str(path), TableSettings(**settings))
    rows = pa.Table.from_batches(table.batches(table.columns).collect()).select(table.columns)
    assert len(rows) == table.n_rows
    return rows.sort_by("row_id")


@pytest.fixture
def read(tmp_path):
    def rows(text, **options):
        (tmp_path / "a.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return [tuple(row.values()) for row in table_at(tmp_path / "a.csv", **options).to_pylist()]

    return rows


@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz"])
@pytest.mark.parametrize(("separator", "ending"), [(",", "\n"), (";", "\r\n"), ("\t", "\r"), ("|", "\r\n")])
@pytest.mark.parametrize("odd_texts", [[], ["two\nlines", "x,1\ny,2\n"]], ids=["flat", "line breaks"])
def test_what_pythons_writer_wrote_is_read_back(tmp_path, small_splits, name, separator, ending, odd_texts):
    texts = [None, "a  b", "é\u00a0x", "#x", "\\", "NA", "a,;| b", '5" disk', '"', "'q'", *odd_texts]
    choose, content = random.Random(0).choice, io.StringIO()
    rows = [(choose(texts), choose(texts), choose([1, -20]), choose([0.5, 1e-05, None])) for _ in range(1500)]
    quoting = csv.QUOTE_NONNUMERIC if odd_texts else csv.QUOTE_MINIMAL
    writer = csv.writer(content, delimiter=separator, lineterminator=ending, quoting=quoting)
    writer.writerows([("text", "a note", "n", "x"), *rows])
    (tmp_path / name).write_bytes((gzip.compress if ".gz" in name else bytes)(content.getvalue().encode("utf-8-sig")))
    found = [tuple(row.values()) for row in table_at(tmp_path / name).to_pylist()]
    assert found == [(number, *row) for number, row in enumerate(rows)]


def test_rows_of_several_files_and_splits_are_numbered_in_order(engine, tmp_path, small_splits):
    for name, numbers in {"b.csv": range(4000, 5000), "a.csv": range(4000)}.items():
        (tmp_path / name).write_text("n,text\n" + "".join(f"{n},some text\n" for n in numbers) + ",\n")
    rows = table_at(tmp_path, engine)
    assert rows["row_id"].to_pylist() == rows["n"].to_pylist() == list(range(5000))


def test_spaces_are_dropped_around_a_cell_but_kept_within_quotes(read):
    assert read('a,b\n x , " y "\r\nu,v\r') == [(0, "x", " y "), (1, "u", "v")]


def test_transactions_are_split_at_any_ascii_space(engine, tmp_path):
    (tmp_path / "a.dat").write_text("\ufeff1 2\r\n\n \t3  é\u00a0x\t\n\n", newline="", encoding="utf-8")
    (tmp_path / "b.dat").write_text("4\r5 5\n \n\n", newline="")
    assert table_at(tmp_path, engine)["items"].to_pylist() == [["1", "2"], [], ["3", "é\u00a0x"], ["4"], ["5", "5"]]


@pytest.mark.parametrize(
    ("text", "column"),
    [("1 2 3\n4 2\n", "items"), ("milk tea\ntea\nmilk jam egg\n", "items"), ("town\nOslo\nNew York\n", "town")],
)
def test_a_txt_file_without_a_header_holds_transactions(tmp_path, text, column):
    (tmp_path / "a.txt").write_text(text)
    assert table_at(tmp_path / "a.txt").column_names == ["row_id", column]


def test_numbers_are_read_however_they_are_written(read):
    texts = ["+1.5", "2.", ".25", "-1E+3", "+inf", "-Infinity", "NA", "7"]
    rows = read("k,x\n" + "".join(f"k,{text}\n" for text in texts))
    assert [x for *_, x in rows] == [1.5, 2, 0.25, -1000, np.inf, -np.inf, None, 7]


def test_versions_and_codes_stay_text_beside_numbers(read):
    text = "kind,version,code,fine,price,size\nx,3.10,12E3,0.12345678901234567890123,1.50,1e-05\nx,3.1,4,0.5,2.25,2\n"
    assert read(text)[0][2:] == ("3.10", "12E3", 0.12345678901234568, 1.5, 0.00001)


def test_many_numbers_are_numbers_whatever_marks_their_holes(read):
    lines = ["price,stars", *(f"{row}.{'50' if row % 2 else '5'},{row % 2}" for row in range(60)), "NA,-", "-,1"]
    assert read("\n".join(lines), missing=["-"])[-3:] == [(59, 59.5, 1), (60, None, None), (61, None, 1)]


def test_padding_is_neither_a_value_nor_a_row(read):
    assert read("a, b\nx, y\n,\nx , \r\n  \n,\n,\n") == [(0, "x", "y"), (1, None, None), (2, "x", None)]
    assert read("row_id,a,b\n5,x,y\n,,\n7,,y\n,,\n") == [(5, "x", "y"), (7, None, "y")]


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
def test_a_file_as_people_save_it_gives_the_clean_files_rows(read, tmp_path, text):
    assert read(text.format("NA,007,1.5\nNone,007,2.5\n")) == [(0, "NA", "007", 1.5), (1, "None", "007", 2.5)]
    assert table_at(tmp_path / "a.csv").column_names == ["row_id", "the town", "a.b", "n"]


@pytest.mark.parametrize(
    ("text", "first"),
    [
        ("k,tags\nx,a|b|c\ny,a|c|d\n", ("x", "a|b|c")),
        ("k\tnote\nx\tred, green, blue\ny\tup, down, out\n", ("x", "red, green, blue")),
        ("price, net;n\n1,5;1.200\n2,25;950\n", (1.5, 1200)),
    ],
)
def test_a_separator_within_cells_is_not_taken_for_the_files(read, text, first):
    assert read(text)[0][1:] == first


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"a,b\n", "has no rows"),
        (b"row_id,a\n1,x\n1,y\n", "duplicate id"),
        (b"row_id,a\n1,x\n,y\n", "'row_id' is empty in 1 row"),
        (b"a,b\nx,y\nx,y,z\n", r"more or fewer cells than its header \(row 3 "),
        (b'a,b\nx,"p\ny,q\nx,p\n', "Row 2 .* stray double quote"),
        (b'a,b\nx,"5 inch\ny,q\nx,"Big" one"\n', "stray double quote"),
        (b"name\nSmith, John\nDoe, Jane\n", "more or fewer cells"),
        (b"a,,c\nx,y,z\n", "Column 2 of"),
        (b"Report\na,b,c\nx,y,z\nx,y\n", ".csv has a row with more or fewer cells"),
        (b"a,A\nx,y\n", "2 columns 'a'"),
        (b"a,b\ncaf\xe9,y\n", "not UTF-8"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(read, content, cause):
    with pytest.raises(InputError, match=cause):
        read(content)


def test_files_with_other_headers_are_refused(tmp_path):
    (tmp_path / "a.csv").write_text("a,b\nx,y\n")
    (tmp_path / "b.csv").write_text("b,a\ny,x\n")
    with pytest.raises(InputError, match=r"b\.csv has other columns"):
        table_at(tmp_path)
