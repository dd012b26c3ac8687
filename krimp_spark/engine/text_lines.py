"""Text files as a DataFrame of lines."""

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from krimp_spark.logs.formats.grammar import MAX_LINE_BYTES

LONGEST_KEPT = MAX_LINE_BYTES + 1000  # enough of a line's end to show that it is too long
# Hadoop passes over a longer line. Without a limit, it would fill the JVM's memory with one.
_OPTIONS = {"mapreduce.input.linerecordreader.line.maxlength": str(2**26), "ignoreCorruptFiles": "false"}


def text_lines(spark: SparkSession, paths: list[str]) -> DataFrame:
    """Each line with its file and the offset of its split. Of a line that is too long, only the end.

    A line is typed as text, since a cast would copy it, but it holds any bytes.
    """
    lines = spark.read.options(**_OPTIONS).text(paths, recursiveFileLookup=True)
    end = F.substring(F.col("value").cast("binary"), -LONGEST_KEPT, LONGEST_KEPT).cast("string")
    return lines.select(
        F.col("_metadata.file_path").alias("file"),
        F.col("_metadata.file_block_start").alias("split"),
        F.when(F.octet_length("value") > LONGEST_KEPT, end).otherwise(F.col("value")).alias("line"),
    )
