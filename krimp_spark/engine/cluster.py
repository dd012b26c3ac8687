"""What can be known of where Spark runs. Spark Connect tells little, so there it is taken for a modest cluster."""

import re
from typing import Any

import pyspark
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

_UNKNOWN_CORES, _UNKNOWN_PARTITIONS = 8, 64


def has_jvm(spark: Any) -> bool:
    return spark is not None and ".connect." not in type(spark).__module__


def is_local_mode(spark: SparkSession) -> bool:
    return has_jvm(spark) and bool(re.fullmatch(r"local(\[.*\])?", str(spark.sparkContext.master)))


def n_cores(spark: SparkSession) -> int:
    return spark.sparkContext.defaultParallelism if has_jvm(spark) else _UNKNOWN_CORES


def n_partitions(frame: DataFrame) -> int:
    return frame.rdd.getNumPartitions() if has_jvm(frame.sparkSession) else _UNKNOWN_PARTITIONS


def dealt_in_turn(frame: DataFrame, count: int, number: str) -> DataFrame:
    """Into partitions by a column that counts from 0. Before 4.1 Spark can only hash it, which leaves some idle."""
    versions = frame.sparkSession.version, pyspark.__version__
    if all(tuple(map(int, version.split(".")[:2])) >= (4, 1) for version in versions):
        return frame.repartitionById(count, F.col(number).cast("int"))
    return frame.repartition(count, number)
