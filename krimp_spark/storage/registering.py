"""Writing a DataFrame to a table of Spark's catalog, partitioned by day, so that a rerun replaces only its own days."""

from collections.abc import Collection
from datetime import date

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from krimp_spark.errors import InputError
from krimp_spark.storage.dataframes import quoted

DAY = "day"
_MARK, _MODE = "written_by_krimp_spark", "spark.sql.sources.partitionOverwriteMode"


def check_registrable(spark: SparkSession, name: str) -> None:
    """Refuse a table whose database is missing, or that holds someone else's rows."""
    database = name.rpartition(".")[0]
    if database and not spark.catalog.databaseExists(database):
        raise InputError(f"The catalog has no database {database}. Create it, or change --table-prefix.")
    if spark.catalog.tableExists(name):
        properties = spark.sql("SHOW TBLPROPERTIES IDENTIFIER(:name)", {"name": name}).collect()
        if _MARK not in (row.key for row in properties):
            raise InputError(f"krimp-spark did not create the table {name}. Choose another --table-prefix.")


def replace_table(rows: DataFrame, name: str) -> None:
    if rows.sparkSession.catalog.tableExists(name) and _has_days(rows.sparkSession, name):
        raise InputError(f"The table {name} holds days of sessions, and these rows have none. Choose another prefix.")
    rows.write.saveAsTable(name, "parquet", "overwrite")
    rows.sparkSession.sql(f"ALTER TABLE IDENTIFIER(:name) SET TBLPROPERTIES ({_MARK} = true)", {"name": name})


def replace_days(rows: DataFrame, name: str, days: Collection[date]) -> None:
    """Replace the days that `rows` have in their column `DAY`. Any other of the `days` is now empty, and is dropped.

    A column that only the rows or only the table has is null in the other's days.
    """
    spark, arguments = rows.sparkSession, {"name": name}
    spark.sql(
        f"CREATE TABLE IF NOT EXISTS IDENTIFIER(:name) ({rows.schema.toDDL()}) "
        f"USING parquet PARTITIONED BY ({DAY}) TBLPROPERTIES ({_MARK} = true)",
        arguments,
    )
    spark.catalog.refreshTable(name)
    if not _has_days(spark, name):
        raise InputError(f"The table {name} is not partitioned by day. Choose another --table-prefix.")
    if (added := rows.drop(*spark.table(name).columns)).columns:
        spark.sql(f"ALTER TABLE IDENTIFIER(:name) ADD COLUMNS ({added.schema.toDDL()})", arguments)
    columns = spark.table(name).columns
    with_all = rows.select(*(quoted(column) if column in rows.columns else F.lit(None) for column in columns))
    mode = spark.conf.get(_MODE)
    spark.conf.set(_MODE, "dynamic")  # `insertInto` ignores this as an option of its own, and would delete every day
    try:
        with_all.write.insertInto(name, overwrite=True)
    finally:
        spark.conf.set(_MODE, str(mode))
    for day in set(days) - {row[0] for row in rows.select(DAY).distinct().collect()} if days else ():
        spark.sql(f"ALTER TABLE IDENTIFIER(:name) DROP IF EXISTS PARTITION ({DAY} = '{day}')", arguments)


def _has_days(spark: SparkSession, name: str) -> bool:
    return any(column.isPartition for column in spark.catalog.listColumns(name))
