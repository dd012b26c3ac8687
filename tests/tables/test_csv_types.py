"""Numbers, dates, units and totals in a CSV: the clean file's table, or a message that names the cell."""

import csv
import re
from datetime import UTC, date, datetime, time

import pyarrow as pa
import pytest

from krimp_spark.errors import InputError
from krimp_spark.partitions.threads import Threads
from krimp_spark.settings.schema import TableSettings
from krimp_spark.tables.reading import read_table
from krimp_spark.tables.text.shapes import shapes_of

AMOUNTS = [1234.5, -20.25, 1000000.0, 0.75, None]
SALES = [["shop", "amount", "units"], *([f"s{at % 3}", f"{at * 7.25:.2f}", str(at % 5)] for at in range(1, 12))]


@pytest.fixture
def table(tmp_path):
    def read(rows, separator=",", **settings):
        with open(tmp_path / "a.csv", "w", newline="", encoding="utf-8") as file:
            csv.writer(file, delimiter=separator).writerows(rows)
        opened = read_table(Threads(), str(tmp_path / "a.csv"), TableSettings(**settings))
        return pa.Table.from_batches(opened.batches(opened.columns).collect()).select(opened.columns).sort_by("row_id")

    return read


@pytest.fixture
def column(table):
    def read(texts, *separator, **settings):
        return table([["kind", "x"], *(["a", text] for text in texts.split("|"))], *separator, **settings)[
            "x"
        ].to_pylist()

    return read


def test_a_shape_keeps_all_but_the_digits():
    texts = ["", "007", "$1,200.05", "é 0.5 0", "10"]
    naive = [re.sub(r"(?<=\d)(\D*)0", r"\g<1>9", re.sub("[1-9]", "9", text)) for text in texts]
    assert shapes_of(pa.array(texts)).to_pylist() == naive


@pytest.mark.parametrize("separator", [",", ";", "\t"])
@pytest.mark.parametrize(
    "texts",
    [
        "1,234.5|-20.25|1,000,000|.75|#DIV/0!",
        "$1,234.50|($20.25)|$10,00,000|0.75|n/a",
        "1.234,5 €|-20,25 €|1.000.000 €|0,75 €|",
        "1\u202f234,5|\u221220,25|1\u00a0000\u00a0000|0,75|NULL",
        "CHF 1'234.5|CHF -20.25|CHF 1'000'000|CHF 0.75|#N/A",
        "1234.5%|20.25-%|1e6%|0.75%|",
        "1234.5 kg|-20.25 kg|1000000kg|\uff10.\uff17\uff15 kg|?",
        "Rs.1,234.50|-Rs.20.25|Rs.1,000,000|Rs.0.75|",
        "1.2345E+03|-2.025e1|1E+06|7.5e-01|NaN",
    ],
)
def test_numbers_are_read_in_every_usual_spelling(column, texts, separator):
    assert column(texts, separator) == AMOUNTS


@pytest.mark.parametrize(
    "texts",
    [
        "2024-05-16|2023-02-03|",
        "2024/5/16|2023/02/03|NA",
        "16/05/2024|3/2/2023|",
        "5/16/24|2/3/23|",
        "16.05.2024|3. 2. 2023|",
        "16-May-24|3 February 2023|",
        "Thursday, May 16th, 2024|Feb. 3, 2023|#VALUE!",
    ],
)
def test_dates_are_read_in_every_usual_spelling(column, texts):
    assert column(texts) == [date(2024, 5, 16), date(2023, 2, 3), None]


def test_times_keep_their_fractions_halves_of_the_day_and_offsets(column):
    assert column("5/16/2024 12:05 AM|5/16/2024 2:30:01.5 pm") == [
        datetime(2024, 5, 16, 0, 5),
        datetime(2024, 5, 16, 14, 30, 1, 500_000),
    ]
    assert (
        column("2024-05-16T14:30:00+05:30|2024-05-16 09:00Z|2024-05-16T04:00-0500")
        == [datetime(2024, 5, 16, 9, tzinfo=UTC)] * 3
    )
    assert column("14:30|9:05 PM|9:05") == [time(14, 30), time(21, 5), time(9, 5)]


@pytest.mark.parametrize(
    "texts",
    [
        "007|12|13",
        "+4712345678|+4787654321",
        "1st|2nd|3rd",
        "3:45|2:10",
        "1234-56-78|2345-67-89",
        "1,3|2,3|" * 5 + "1",
        "1|2|3+|" * 5 + "1",
        "26:00|10:00",
    ],
)
def test_codes_stay_as_typed(column, texts):
    assert column(texts) == texts.split("|")


@pytest.mark.parametrize(
    ("texts", "separator", "cell", "remedy"),
    [
        ("1.5|2.5|about 3|4.5", ",", "row 3 has 'about 3'", "table.missing"),
        ("1.5|-|-|4.5|-", ",", "row 2 has '-'", "table.missing"),
        ("5 kg|7 kg|300 g|2 kg", ",", "row 3 has '300 g'", "unit"),
        ("5%|0.3|7%|8%", ",", "row 2 has '0.3'", "unit"),
        ("1.5|2,5|3.25", ",", "row 2 has '2,5'", "decimal comma"),
        ("950|1.200", ";", "row 2 has '1.200'", "table.decimal_mark"),
        ("950|1,200", "\t", "row 2 has '1,200'", "table.decimal_mark"),
        ("01/01/2024|01/02/2024", ",", "row 2 has '01/02/2024'", "table.date_order"),
        ("2024-02-28|2024-02-30|2024-03-01|2024-03-02", ",", "row 2 has '2024-02-30'", "no such day"),
        ("13/01/2024|01/13/2024|14/01/2024", ",", "row 2 has '01/13/2024'", "no such day"),
        ("2024-02-28|soon|2024-03-01|2024-03-02", ",", "row 2 has 'soon'", "are dates"),
        ("2024-02-28 10:00|2024-02-28 10:00Z|2024-02-28 11:00", ",", "row 2 has '2024-02-28 10:00Z'", "offset"),
    ],
)
def test_an_unclear_cell_is_named(column, texts, separator, cell, remedy):
    with pytest.raises(InputError, match=f"{re.escape(cell)} in column 'x'.*{remedy}"):
        column(texts, separator)


def test_a_setting_or_another_column_settles_what_is_unclear(column, table):
    assert column("950|1.200", ";", decimal_mark=",") == [950, 1200]
    assert column("01/02/2024", date_order="month-first") == [date(2024, 1, 2)]
    with pytest.raises(InputError, match="'01/13/2024'"):
        column("01/02/2024|01/13/2024", date_order="day-first")
    assert table([["answers", "x"], *[["1,3", "1.250"], ["2,3", "2.500"]] * 3])["x"][0].as_py() == 1.25
    assert column("1.5|-|4.5", missing="-") == [1.5, None, 4.5]
    rows = table([["a", "b", "from", "to"], ["1.200", "0,5", "01/02/2024", "13/02/2024"]], ";").to_pylist()
    assert list(rows[0].values()) == [0, 1200, 0.5, date(2024, 2, 1), date(2024, 2, 13)]


@pytest.mark.parametrize(
    "rows",
    [
        [*SALES, ["Total", "478.50", "21"]],
        [*SALES, ["", "", ""], ["GRAND TOTAL:", "$478.5", ""], ["", "", ""]],
        [*SALES, ["", "478.5", "21"]],
        [*SALES, ["All shops", "478.5", "21"]],
        [SALES[0], ["", "$", "-"], *SALES[1:]],
        [SALES[0], ["name", "euros", "pieces"], *SALES[1:], ["Summe", "478.5", "21"]],
    ],
)
def test_rows_of_totals_and_of_units_are_no_data(table, rows):
    assert table(rows) == table(SALES)


def test_a_last_row_that_is_no_total_is_kept_or_named(table):
    assert len(table([*SALES, ["", "900", "99"]])) == 12
    assert len(table([["visits"], *map(list, "1011014")])) == 7
    assert len(table([*SALES, ["Total", "5", "1"], ["s1", "5", "1"], ["Total", "5", "1"]])) == 14
    with pytest.raises(InputError, match=r"'Average, 43\.5, 2', which looks like totals"):
        table([*SALES, ["Average", "43.5", "2"]])


def test_each_file_may_have_its_own_totals(cli, tmp_path):
    (folder := tmp_path / "sales").mkdir()
    for name in "ab":
        (folder / f"{name}.csv").write_text(
            "".join(",".join(row) + "\n" for row in [*SALES, ["s1", "", "0"], ["Total", "478.5", "21"]])
        )
    for command, name in {"impute": "data", "mcmc": "mean"}.items():
        amounts = cli.succeeds(command, folder).column(name, "amount")
        assert len(amounts) == 24
        assert max(amounts) < 200
