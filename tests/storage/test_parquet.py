from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from examples import pets

from krimp_spark.partitions.threads import Threads, in_memory
from krimp_spark.storage import writing
from krimp_spark.storage.locations import Location
from krimp_spark.storage.parquet import open_parquet
from krimp_spark.storage.sources import BATCH_BYTES, ROW_NUMBER


def opened(engine, folder):
    root = Location.of(str(folder))
    return open_parquet(engine, [file.location for file in root.files()], root)


def test_rows_are_numbered_in_the_order_of_the_files(engine, tmp_path):
    for name, numbers in {"b": range(700, 1000), "a": range(700)}.items():
        pq.write_table(pa.table({"n": numbers}), tmp_path / f"{name}.parquet", row_group_size=130)
    rows = pa.Table.from_batches(opened(engine, tmp_path).read([ROW_NUMBER, "n"]).collect())
    assert rows[ROW_NUMBER] == rows["n"]
    assert len(rows) == 1000


@pytest.mark.parametrize("store_schema", [True, False])
def test_batches_of_dictionary_encoded_text_are_bounded_once_decoded(tmp_path, store_schema):
    texts = pa.DictionaryArray.from_arrays(np.arange(60_000) % 10, [str(digit) * 1500 for digit in range(10)])
    pq.write_table(pa.table({"text": texts}), tmp_path / "a.parquet", store_schema=store_schema)
    sizes = opened(Threads(), tmp_path).read(["text"]).map(lambda batch: batch.nbytes).collect()
    assert sum(sizes) > 90_000_000
    assert max(sizes) < 1.2 * BATCH_BYTES


def test_nanoseconds_are_written_back_unchanged(each_cli, tmp_path):
    times = pd.Timestamp("2024-05-01 00:00:00.000000001") + pd.to_timedelta(np.arange(200), "ns")
    given = pets(200)[1].to_pandas().assign(local=times, zoned=times.tz_localize("Europe/Oslo"), wait=times - times[0])
    given.to_parquet(tmp_path / "a.parquet")
    written = each_cli.succeeds("impute", tmp_path / "a.parquet", "--method", "kc").read("data").to_pandas()
    pd.testing.assert_frame_equal(*(each[["local", "zoned", "wait"]] for each in (written, given)))


@pytest.mark.parametrize(
    ("texts", "values"),
    [
        (["007", "12"], ["007", "12"]),
        (["7", "__HIVE_DEFAULT_PARTITION__"], [7, None]),
        (["3.1", "3.10"], ["3.1", "3.10"]),
        (["2024-05-01", "2024-05-02"], [date(2024, 5, 1), date(2024, 5, 2)]),
        (["2024-05-01", "2024-13-01"], ["2024-05-01", "2024-13-01"]),
        (["a%2Fb", "c"], ["a/b", "c"]),
    ],
)
def test_a_folders_value_gets_a_type_only_if_it_loses_nothing(tmp_path, texts, values):
    for text in texts:
        (tmp_path / f"zip={text}").mkdir()
        pq.write_table(pa.table({"a": [1]}), tmp_path / f"zip={text}/a.parquet")
    rows = pa.Table.from_batches(opened(Threads(), tmp_path).read([ROW_NUMBER, "zip"]).collect())
    assert rows.sort_by(ROW_NUMBER)["zip"].to_pylist() == values


def test_a_long_share_of_a_table_goes_to_several_files(tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "FILE_BATCHES", 3)
    one_by_one = writing.Output(pa.schema({"n": pa.int64()}), lambda rows: (rows[n : n + 1] for n in range(7)))
    blocks = in_memory([pa.record_batch({"n": range(7)})])
    written = writing.write_tables(Threads(), blocks, {"rows": one_by_one}, Location.of(str(tmp_path)))
    assert (written.n_rows["rows"], len(list(tmp_path.glob("rows/*.parquet")))) == (7, 3)
    assert sorted(pq.read_table(tmp_path / "rows")["n"].to_pylist()) == list(range(7))


def test_files_of_a_task_that_did_not_report_are_not_committed(tmp_path):
    def rows(batch):
        (tmp_path / "_temporary/part-of-a-lost-task.parquet").write_bytes(b"PAR1")
        return [batch]

    output = writing.Output(pa.schema({"n": pa.int64()}), rows)
    writing.write_tables(
        Threads(), in_memory([pa.record_batch({"n": [1]})]), {"rows": output}, Location.of(str(tmp_path))
    )
    assert [len(pq.read_table(file)) for file in tmp_path.rglob("*.parquet")] == [1]
