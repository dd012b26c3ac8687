import errno

import numpy as np
import pyarrow as pa
import pytest

from krimp_spark.errors import InputError, TooLittleData
from krimp_spark.partitions import shards, spill
from krimp_spark.partitions.spark import Spark
from krimp_spark.partitions.threads import in_memory


def numbers(engine, n_splits=5, size=180):
    """Batches of the numbers from 0, one of them empty."""
    splits = [range(0), *(range(at * size, (at + 1) * size) for at in range(n_splits))]
    return engine.read(splits, lambda own: [pa.record_batch({"id": np.array(own, int)})], list(map(len, splits)))


def test_each_split_is_read_once_in_every_pass(engine):
    with numbers(engine).cached() as kept:
        for blocks in (numbers(engine), kept, kept):
            assert sorted(blocks.flat_map(lambda batch: batch["id"].to_pylist()).collect()) == list(range(900))


def test_several_collections_are_cached_as_one(engine):
    assert numbers(engine, 2).cache(numbers(engine, 3)).map(len).reduce(int.__add__) == 900


def test_nothing_reduces_to_the_value_given_for_it(engine):
    assert engine.read([], iter, []).reduce(max, -1) == -1


def test_rows_reach_their_shard_through_several_rounds(engine, monkeypatch):
    monkeypatch.setattr(shards, "FAN_OUT", 3)
    monkeypatch.setattr(spill, "MEMORY_BYTES", 2000)
    dealt = shards.sharded(numbers(engine), lambda batch: batch["id"].to_numpy().view(np.uint64), 14).collect()
    found = sorted((shard, sorted(rows["id"].to_pylist())) for shard, rows in dealt)
    assert found == [(shard, list(range(shard, 900, 14))) for shard in range(14)]


def test_an_input_error_on_a_worker_keeps_its_type_and_words(engine):
    def refuse(_batch):
        raise TooLittleData("There is too little.")

    with pytest.raises(TooLittleData, match=r"^There is too little\.$"):
        numbers(engine).map(refuse).collect()


def test_many_tasks_are_merged_in_rounds(spark):
    assert numbers(Spark(spark, 10), n_splits=10).map(len).reduce(int.__add__) == 1800


def test_no_task_gets_more_shards_than_another(spark):
    dealt = shards.sharded(numbers(Spark(spark)), lambda batch: batch["id"].to_numpy().view(np.uint64), 8)
    assert dealt.stream(lambda own: [len(list(own))]).collect() == [4, 4]


def test_a_full_temporary_folder_is_named(monkeypatch, tmp_path):
    def no_room(*_arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(spill, "MEMORY_BYTES", 0)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr("os.pwrite", no_room)
    with pytest.raises(InputError, match=f"temporary folder {tmp_path} .*No space left"):
        in_memory([1]).cache()
