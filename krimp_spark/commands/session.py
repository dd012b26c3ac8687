"""The Spark session: embedded and quiet, unless --master or spark-submit says otherwise."""

import logging
import os
import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from pyspark import SparkConf, SparkContext
from pyspark.sql import SparkSession

from krimp_spark.commands.engines import has_java, is_submitted
from krimp_spark.errors import InputError
from krimp_spark.settings.schema import SparkSettings

_DEFAULTS = {
    "spark.ui.showConsoleProgress": "false",
    "spark.sql.execution.arrow.maxRecordsPerBatch": "50000",
    "spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS",
    "spark.sql.session.timeZone": "UTC",
}
_LOCAL_DEFAULTS = {
    "spark.driver.memory": "4g",
    "spark.driver.defaultJavaOptions": "-XX:+UseParallelGC",  # a batch job cares for throughput, not for pauses
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.ui.enabled": "false",
    "spark.sql.shuffle.partitions": str(4 * (os.cpu_count() or 1)),
}


def start_spark(name: str, settings: SparkSettings, keeps_tables: bool = False) -> SparkSession:
    """Start a session, or join the one that is running. Spark's default catalog forgets its tables when it ends."""
    if running := SparkSession.getActiveSession():
        return running
    if is_submitted():  # its options stand
        SparkContext._ensure_initialized()
        conf = SparkConf()
    else:
        if not has_java():
            raise InputError("Spark needs Java 17 or 21, and none was found. Install it, or set JAVA_HOME.")
        conf = SparkConf(loadDefaults=False).setMaster("local[*]")
    if settings.master:
        conf.setMaster(settings.master)
    is_local = conf.get("spark.master", "").startswith("local")
    if is_local:  # workers would otherwise start the python3 on PATH
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    for key, value in (_DEFAULTS | _LOCAL_DEFAULTS if is_local else _DEFAULTS).items():
        conf.setIfMissing(key, value)
    if keeps_tables:
        conf.setIfMissing("spark.sql.catalogImplementation", "hive")
    if not settings.verbose:
        conf.setIfMissing("spark.log.level", "OFF")
        for context in ("SQLQueryContextLogger", "DataFrameQueryContextLogger"):
            logging.getLogger(context).disabled = True
    for key, setting in settings.conf.items():
        conf.set(key, setting)

    with nullcontext() if settings.verbose else _stderr_set_aside():
        return SparkSession.builder.appName(f"krimp-spark {name}").config(conf=conf).getOrCreate()


@contextmanager
def _stderr_set_aside() -> Iterator[None]:
    """Keep the JVM quiet. It inherits our stderr, and writes to it before any logging can be configured."""
    ours = os.dup(2)
    with tempfile.TemporaryFile() as aside:
        os.dup2(aside.fileno(), 2)
        try:
            yield
        except Exception as error:
            aside.seek(0)
            said = aside.read().decode(errors="replace") + str(error)
            causes = re.findall(r"[\w.]+(?:Exception|Error): .*|^.*No such file.*", said, re.MULTILINE)
            cause = causes[0] if causes else said.strip().splitlines()[-1]
            raise InputError(f"Spark did not start: {cause}\nCheck --master and Java; --verbose shows more.") from None
        finally:
            os.dup2(ours, 2)
            os.close(ours)
