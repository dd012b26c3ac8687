"""Choosing between threads and Spark. With no master, no JVM starts unless an input or a setting needs one."""

import os
import shutil
from collections.abc import Sequence

from krimp_spark.partitions.interface import Engine
from krimp_spark.partitions.threads import Threads
from krimp_spark.settings.schema import Settings
from krimp_spark.storage.catalog import may_name_a_table
from krimp_spark.storage.filesystems import needs_hadoop
lazy from krimp_spark.commands.session import start_spark
lazy from krimp_spark.partitions.spark import Spark


def start_engine(name: str, inputs: Sequence[str], output: str | None, settings: Settings) -> Engine:
    wanted, registers = settings.spark, bool(settings.table_prefix) and name != "status"
    is_asked_for = is_submitted() or wanted.master or wanted.partitions or "spark.master" in wanted.conf or registers
    is_needed = any(map(needs_hadoop, [*inputs, output or ""])) or (has_java() and any(map(may_name_a_table, inputs)))
    if not is_asked_for and not is_needed:
        return Threads()
    return Spark(start_spark(name, wanted, keeps_tables=registers), wanted.partitions)


def is_submitted() -> bool:
    """Whether spark-submit has started this process, and with it a JVM."""
    return "PYSPARK_GATEWAY_PORT" in os.environ


def has_java() -> bool:
    return bool(shutil.which("java", path=os.path.join(home, "bin") if (home := os.getenv("JAVA_HOME")) else None))
