"""Partitions on Spark, through the DataFrame interface alone, so that they also work over Spark Connect.

All steps between two shuffles run in one `mapInArrow` call. Blocks cross the JVM only when they are shuffled, cached
or collected, and then as one pickled cell each.
"""

import math
import pickle
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import groupby
from operator import itemgetter
from typing import Any

import pyarrow as pa
from pyspark.errors import PythonException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from krimp_spark import errors
from krimp_spark.partitions.interface import Engine, Partitions, merged

Batches = Iterable[pa.RecordBatch]
_TASK_BYTES, _GROUPS_PER_TASK = 512 << 20, 16  # of input, or of shuffled groups: either is some seconds of work
_FAN_IN = 8  # about how many results a task, or the driver, is given to merge
_CONNECT_CORES, _CONNECT_PARTITIONS = 8, 64  # Spark Connect tells neither, so it is taken for a modest cluster
_OWN_ERROR = re.compile(rf"^\s*{errors.__name__}\.(\w+): (.*)", re.MULTILINE)


def has_jvm(spark: SparkSession) -> bool:
    """Whether the session is a classic one, and no client of Spark Connect."""
    return ".connect." not in type(spark).__module__


def own_error(error: Exception) -> errors.InputError | None:
    """Rebuild the InputError that a task raised, if it did. Spark passes it on as the text of a traceback."""
    raised = _OWN_ERROR.search(str(error))
    return getattr(errors, raised[1])(raised[2]) if raised else None


@dataclass(frozen=True)
class Spark(Engine):
    spark: SparkSession
    n_partitions: int | None = None  # the setting spark.partitions

    @property
    def n_cores(self) -> int:
        return self.spark.sparkContext.defaultParallelism if has_jvm(self.spark) else _CONNECT_CORES

    def count_tasks(self, least: int) -> int:
        """Round a number of tasks up to a multiple of the cores, and no further: each costs a tenth of a second."""
        return self.n_partitions or self.n_cores * math.ceil(max(least, 1) / self.n_cores)

    def read[Block, Split](
        self, splits: Sequence[Split], read: Callable[[Split], Iterable[Block]], sizes: Sequence[int]
    ) -> SparkPartitions[Block]:
        """Each task gets its number from Spark, and reads its own splits directly."""
        n_tasks = max(1, min(len(splits), self.count_tasks(sum(sizes) // _TASK_BYTES)))
        largest_first = [splits[at] for at in sorted(range(len(splits)), key=lambda at: -sizes[at])]

        def read_own(batches: Batches) -> Iterator[Block]:
            for task in [number for batch in batches for number in batch[0].to_pylist()]:
                for split in largest_first[task::n_tasks]:
                    yield from read(split)

        return SparkPartitions(self, self.spark.range(n_tasks, numPartitions=n_tasks), n_tasks, read_own)

    def count_partitions(self, frame: DataFrame) -> int:
        return frame.rdd.getNumPartitions() if has_jvm(self.spark) else _CONNECT_PARTITIONS

    def batches(self, frame: DataFrame, n_tasks: int) -> SparkPartitions[pa.RecordBatch]:
        """Give a DataFrame of about `n_tasks` partitions as Arrow batches."""
        names = frame.columns  # mapInArrow fails on a name with a dot, so they are put back afterwards
        numbered = frame.toDF(*(f"_{position}" for position in range(len(names))))
        return SparkPartitions(self, numbered, n_tasks, lambda batches: (b.rename_columns(names) for b in batches))


@dataclass(frozen=True)
class SparkPartitions[Block](Partitions[Block]):
    """A DataFrame, and the function of all steps so far, which turns each of its partitions into blocks.

    Spark broadcasts that function, and with it the code table or whatever else it refers to.
    """

    engine: Spark
    source: DataFrame
    n_tasks: int
    read: Callable[[Batches], Iterable[Any]]  # from one partition of the source to its blocks

    @property
    def n_cores(self) -> int:
        return self.engine.n_cores

    def stream[Result](self, function: Callable[[Iterable[Block]], Iterable[Result]]) -> SparkPartitions[Any]:
        read = self.read  # a task's function cannot refer to `self`, which holds the session
        return replace(self, read=lambda batches: function(read(batches)))

    def partial_results(self, merge: Callable[[Block, Block], Block]) -> list[Block]:
        results = self.stream(lambda blocks: merged(blocks, merge))
        if self.n_tasks > _FAN_IN:
            n_tasks = math.ceil(self.n_tasks / _FAN_IN)
            return self._unpickled(results._pickled().repartition(n_tasks), n_tasks).partial_results(merge)
        try:
            return [pickle.loads(row.block) for row in results._pickled().collect()]
        except PythonException as error:
            if own := own_error(error):
                raise own from None
            raise

    def shuffle(self, n_groups: int) -> Partitions[tuple[int, Iterable[Any]]]:
        def groups(batches: Batches) -> Iterator[tuple[int, Iterable[Any]]]:
            return ((key, map(itemgetter(1), own)) for key, own in groupby(_from_rows(batches), itemgetter(0)))

        n_tasks = min(n_groups, self.engine.count_tasks(n_groups // _GROUPS_PER_TASK))
        # Key k goes to task k modulo their number. Hashing a few keys would load the tasks unevenly.
        pieces = self.stream(_as_rows).to_frame(_ROW_SCHEMA).repartitionById(n_tasks, F.col("key"))
        return SparkPartitions(self.engine, pieces.sortWithinPartitions("key"), n_tasks, groups)

    def cache(self, *others: Any) -> Partitions[Block]:
        parts = self, *others
        rows = reduce(lambda one, other: one.union(other), (part._pickled() for part in parts))
        return self._unpickled(rows.persist(), sum(part.n_tasks for part in parts))

    def release(self) -> None:
        self.source.unpersist()

    def to_frame(self, schema: StructType | str) -> DataFrame:
        """Give blocks that are Arrow batches as a lazy DataFrame. Columns are bound by position."""
        read = self.read
        with warnings.catch_warnings():  # PySpark doubts its support for pandas 3, but only Arrow is used here
            warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas")
            return self.source.mapInArrow(lambda batches: iter(read(batches)), schema)

    def _pickled(self) -> DataFrame:
        """The key is unused here. It only lets cached and shuffled blocks share one schema."""
        return self.stream(lambda blocks: _as_rows((0, block) for block in blocks)).to_frame(_ROW_SCHEMA)

    def _unpickled(self, rows: DataFrame, n_tasks: int) -> SparkPartitions[Block]:
        return SparkPartitions(self.engine, rows, n_tasks, lambda batches: map(itemgetter(1), _from_rows(batches)))


_ROW_SCHEMA = "key int, block binary"


def _as_rows(keyed_blocks: Iterable[Any]) -> Batches:
    for key, block in keyed_blocks:
        yield pa.record_batch({"key": pa.array([key], pa.int32()), "block": [pickle.dumps(block, protocol=5)]})


def _from_rows(batches: Batches) -> Iterator[tuple[int, Any]]:
    for batch in batches:
        for key, block in zip(*batch.columns, strict=True):
            yield key.as_py(), pickle.loads(block.as_buffer())
