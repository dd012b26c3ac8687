"""Telling the name of a table in Spark's catalog from a path."""

import re
from typing import Any

from krimp_spark.partitions.interface import Engine
from krimp_spark.storage.filesystems import can_list_files
from krimp_spark.storage.locations import Location


def may_name_a_table(source: str, spark: Any = None) -> bool:
    """Whether a source is spelt like `database.table`, and no file or folder has that name."""
    is_name = bool(re.fullmatch(r"[A-Za-z_]\w*(\.\w+){0,2}", source))
    return is_name and not (can_list_files(spark) and Location.of(source, spark).exists())


def catalog_table(engine: Engine, source: str) -> Any:
    """Return the DataFrame of the table that a source names, or None."""
    spark = engine.spark
    return (
        spark.table(source) if spark and may_name_a_table(source, spark) and spark.catalog.tableExists(source) else None
    )
