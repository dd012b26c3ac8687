"""Dealing rows to shards, the driver's own readers beside Spark's, and writing."""

import gzip
import random

import numpy as np
import pyarrow as pa
import pytest
from pyspark.sql.types import StructType

from krimp_spark.engine import writing
from krimp_spark.engine.files import Location
from krimp_spark.engine.pandas_tables import in_memory
from krimp_spark.engine.reading import read_table
from krimp_spark.engine.spark_partitions import SparkPartitions
from krimp_spark.engine.thread_partitions import ThreadPartitions, no_spark
from krimp_spark.partitions import shards
from krimp_spark.partitions.interface import LocalPartitions
from krimp_spark.settings.schema import Settings


@pytest.mark.parametrize("engine", ["list", "threads", "spark"])
def test_rows_reach_their_shard_through_several_rounds(spark, monkeypatch, engine):
    monkeypatch.setattr(shards, "FAN_OUT", 3)
    parts = [pa.record_batch({"id": ids}) for ids in np.split(np.arange(900), [0, 100, 500])]
    batches = {
        "list": LocalPartitions(parts),
        "threads": ThreadPartitions(lambda: iter(parts), no_spark, 2, fits_memory=False),
        "spark": SparkPartitions.of(spark.range(900, numPartitions=3)),
    }[engine]
    dealt = shards.sharded(batches, lambda batch: batch["id"].to_numpy().view(np.uint64), 14).collect()
    found = sorted((shard, sorted(rows["id"].to_pylist())) for shard, rows in dealt)
    assert found == [(shard, list(range(shard, 900, 14))) for shard in range(14)]


def test_no_task_gets_more_shards_than_another(spark):
    batches = SparkPartitions.of(spark.range(80, numPartitions=2))
    dealt = shards.sharded(batches, lambda batch: batch["id"].to_numpy().view(np.uint64), 8)
    assert set(dealt.stream(lambda own: [len(list(own))]).collect()) == {1}


def both_ways(spark, source):
    """Whether the driver read it itself, after checking that Spark reads the same."""
    here, on_spark = (read_table(spark, str(source), Settings(spark=own)) for own in ({}, {"partitions": 1}))
    rows = [pa.Table.from_batches(table.batches(table.columns).collect()) for table in (here, on_spark)]
    assert here.schema.simpleString() == on_spark.schema.simpleString()
    assert rows[0].sort_by("row_id").to_pylist() == rows[1].sort_by("row_id").to_pylist()
    return bool(here.scan)


@pytest.mark.parametrize(("separator", "ending"), [(",", "\n"), (";", "\r\n"), ("\t", "\r"), ("|", "\r\n")])
def test_the_driver_reads_a_regular_csv_as_spark_does(spark, tmp_path, separator, ending):
    texts = ["", " ", '""', " a  b ", "é\u00a0", "#x", "\\", "NA", '"a,;| b"', '"5"" disk"', '""""', "'q'"]
    columns = {"text": texts, '"a note"': texts, "n": ["1", "-20", "", '"3"'], "x": ["0.5", "1e-05", " 2 "]}
    choose = random.Random(0).choice
    for name in ("b.csv.gz", "a.csv.gz"):
        lines = [separator.join(map(choose, columns.values())) + ending * choose([1, 1, 2]) for _ in range(150)]
        (tmp_path / name).write_bytes(
            gzip.compress(f"\ufeff{separator.join(columns)}{ending}{''.join(lines)}".encode())
        )
    assert both_ways(spark, tmp_path)


@pytest.mark.parametrize("rows", ['" x ",1\n', '"x\ny",1\n', 'x, "1"\n', "x,1\n,\n", "x\t,1\n"])
def test_an_irregular_csv_is_left_to_spark(spark, tmp_path, rows):
    (tmp_path / "a.csv").write_text(f"a,b\n{rows}", newline="")
    assert not both_ways(spark, tmp_path / "a.csv")


def test_lines_may_end_in_several_ways(spark, tmp_path):
    (tmp_path / "a.csv").write_text("a,b\r\nu,v\r\nw,x\ny,z\r", newline="")
    (batch,) = read_table(spark, str(tmp_path / "a.csv"), Settings()).batches(["a", "b"]).collect()
    assert (batch["a"].to_pylist(), batch["b"].to_pylist()) == (["u", "w", "y"], ["v", "x", "z"])


def test_the_driver_reads_transactions_as_spark_does(spark, tmp_path):
    (tmp_path / "a.dat").write_text("\ufeff1 2\r\n\n \t3  é\u00a0x\t\n\n", newline="")
    (tmp_path / "b.dat").write_text("4\r5 5\n \n\n", newline="")
    assert both_ways(spark, tmp_path)


def test_numbers_are_read_however_they_are_written(spark, tmp_path):
    texts = ["+1.5", "2.", ".25", "-1E+3", "+inf", "-Infinity", "NA", "7"]
    (tmp_path / "a.csv").write_text("k,x\n" + "".join(f"k,{text}\n" for text in texts))
    (batch,) = read_table(spark, str(tmp_path / "a.csv"), Settings(), measurements=True).batches(["x"]).collect()
    assert batch["x"].to_pylist() == [1.5, 2, 0.25, -1000, np.inf, -np.inf, None, 7]


def test_a_long_share_of_a_table_goes_to_several_files(spark, tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "_FILE_BATCHES", 3)
    one_by_one = writing.Derived(
        StructType().add("n", "long"), lambda rows: (rows.select([0])[n : n + 1] for n in range(7))
    )
    source = in_memory(pa.table({"n": range(7)}), "n").batches(["n"])
    assert writing.write_derived(source, {"rows": one_by_one}, Location.of(spark, str(tmp_path))) == 7
    assert len(list(tmp_path.glob("rows/*.parquet"))) == 3
    assert sorted(row.n for row in spark.read.parquet(str(tmp_path / "rows")).collect()) == list(range(7))
