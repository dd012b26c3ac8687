"""What can be known of where Spark runs. Spark Connect tells little, so there it is taken for a modest cluster."""

import re
from typing import Any

from pyspark.sql import DataFrame, SparkSession

_UNKNOWN_CORES, _UNKNOWN_PARTITIONS = 8, 64


def has_jvm(spark: Any) -> bool:
    return spark is not None and ".connect." not in type(spark).__module__


def is_local_mode(spark: SparkSession) -> bool:
    return has_jvm(spark) and bool(re.fullmatch(r"local(\[.*\])?", str(spark.sparkContext.master)))


def n_cores(spark: SparkSession) -> int:
    return spark.sparkContext.defaultParallelism if has_jvm(spark) else _UNKNOWN_CORES


def n_partitions(frame: DataFrame) -> int:
    return frame.rdd.getNumPartitions() if has_jvm(frame.sparkSession) else _UNKNOWN_PARTITIONS
