import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from command_line import CommandLine
from examples import as_pairs, patterned_rows, pets

from krimp_spark.codetable.cover import new_coder
from krimp_spark.codetable.table import CodeTable
from krimp_spark.impute.drift import _column_bits
from krimp_spark.itemsets.sets import Itemsets


def written(folder, table):
    days = pa.array((np.arange(len(table)) // 20 + len(table)).astype(np.int32)).view(
        pa.date32()
    )  # later in a longer table
    pq.write_table(table.append_column("day", days), folder / "pets.parquet")
    return folder / "pets.parquet"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("drift")
    return CommandLine(folder).succeeds("impute", written(folder, pets(2000)[1])).folder


@pytest.mark.parametrize("missing", [0, 0.3])
def test_like_rows_raise_no_alarm_whatever_their_holes_and_dates(cli, model, tmp_path, missing):
    file = written(tmp_path, pets(3000, missing, seed=1)[1])
    finished = cli.succeeds("impute", file, "--model", model, config="[quality]\nmax_drift_percent = 0")
    assert finished.manifest["metrics"]["drift"] == {"percent": 0, "columns": []}


@pytest.mark.parametrize(("then", "now"), [(0.02, 0.4), (0.4, 0.02)])
def test_the_share_of_holes_among_numbers_raises_no_alarm_and_a_shuffled_number_does(cli, tmp_path, then, now):
    random = np.random.default_rng(0)

    def table(missing, is_shuffled=False):
        kinds = random.integers(3, size=4000)
        columns = {name: kinds + random.normal(0, 0.3, 4000) for name in "xyz"} | {"kind": kinds.astype(str)}
        columns["z"] = random.permutation(columns["z"]) if is_shuffled else columns["z"]
        cells = {name: pa.array(own, mask=random.random(4000) < missing) for name, own in columns.items()}
        pq.write_table(pa.table(cells), tmp_path / "a.parquet")
        return tmp_path / "a.parquet"

    model = cli.succeeds("impute", table(then), output="model").folder
    found = (cli.succeeds("impute", table(now, is_shuffled), "--model", model) for is_shuffled in (False, True))
    assert [each.manifest["metrics"]["drift"]["columns"] for each in found] == [[], ["z"]]


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("sound", np.random.default_rng(0).permutation),
        ("home", lambda homes: (homes + 1) % 3),
        ("mood", lambda moods: np.where(moods == "wild", "angry", moods)),
    ],
)
def test_a_changed_column_is_named_and_can_fail_the_job(cli, model, tmp_path, name, change):
    table = pets(3000, seed=1)[0]
    file = written(tmp_path, table.set_column(table.column_names.index(name), name, [change(table[name].to_numpy())]))
    assert f"These columns have changed: {name}." in cli.succeeds("impute", file, "--model", model).printed
    assert name in cli.fails("impute", file, "--model", model, config="[quality]\nmax_drift_percent = 5")


def test_a_columns_cost_is_its_code_length_given_the_rest_of_its_row():
    rows, columns = patterned_rows(0, 60, 12, 3), np.arange(12) % 5
    patterns = Itemsets.of(
        sorted({tuple(row[:size]) for row in rows[:9] for size in (2, 3) if len(row) > 2}, key=len)[::-1]
    )
    table = CodeTable(patterns, np.arange(12))
    bits = table.code_lengths()

    def length(items):
        total = 0
        for place, (pattern, _) in enumerate(as_pairs(patterns)):
            if items >= set(pattern):
                items, total = items - set(pattern), total + bits[12 + place]
        return total + sum(bits[item] for item in items)

    def cost(row, column):
        rest = {item for item in row if columns[item] != column}
        if column == 0 or rest == set(row):
            return length(set(row)) - length(rest)
        return np.log2(
            sum(2 ** (length(set(row)) - length(rest | {item})) for item in np.flatnonzero(columns == column))
        )

    values = Itemsets.of(np.flatnonzero(columns == column) for column in range(5))
    lengths, costs = _column_bits(new_coder(table), Itemsets.of(rows), columns, values, np.arange(5) == 0)
    assert lengths == pytest.approx([length(set(row)) for row in rows], abs=1e-5)
    assert costs == pytest.approx(np.array([[cost(row, column) for column in range(5)] for row in rows]), abs=1e-5)
