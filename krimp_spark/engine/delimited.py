"""CSV and TSV files as typed DataFrames."""

import csv
import re
from collections import Counter
from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import StringType, StructField, StructType

from krimp_spark.arrays import Flags
from krimp_spark.engine.columns import column
from krimp_spark.engine.files import Location
from krimp_spark.engine.spark_partitions import SparkPartitions
from krimp_spark.errors import InputError

# Only text that survives as a number is one: no leading zeros, and no more digits than the type holds.
_WHOLE = r"^(0|-?[1-9]\d{0,17})$"
_DECIMAL = r"^-?(0|[1-9]\d{0,14})(\.\d+)?([eE][-+]?\d{1,2})?$"
_UNDECODABLE = "\ufffd"


def read_text_columns(spark: SparkSession, files: list[Location]) -> DataFrame:
    """Every column as text. An empty cell is null, and nothing else is. Spaces count only within quotes."""
    first = spark.read.text(files[0].for_reader).where(F.trim("value") != "").first()
    if first is None:
        raise InputError(f"{files[0]} is empty. Give a table with a header and at least one row.")
    unquoted = re.sub(r'"[^"]*"', "", first.value)
    separator = max(",\t;|", key=unquoted.count)
    names = [name.strip() for name in next(csv.reader([first.value], delimiter=separator, skipinitialspace=True))]
    names[0] = names[0] or "_c0"  # an unnamed index, as pandas and R write it
    _check_header(names, files[0])
    return spark.read.csv(
        [file.for_reader for file in files],
        StructType([StructField(name, StringType()) for name in names]),
        sep=separator,
        escape='"',
        header=True,
        ignoreLeadingWhiteSpace=True,
        ignoreTrailingWhiteSpace=True,
        mode="FAILFAST",
        multiLine=True,
        enforceSchema=len(files) == 1,  # several files must have the same header
    )


def _check_header(names: list[str], file: Location) -> None:
    if _UNDECODABLE in "".join(names):
        raise InputError(f"{file} is not UTF-8 text. Save it as UTF-8.")
    if "" in names:
        raise InputError(
            f"Column {names.index('') + 1} of {file} has no name. The first line must be the header: "
            "remove any title above it, and name every column."
        )
    name, count = Counter(name.lower() for name in names).most_common(1)[0]
    if count > 1:
        raise InputError(f"The header of {file} names {count} columns '{name}'. Give each its own name.")


def with_number_types(frame: DataFrame, keep_as_text: Collection[str]) -> DataFrame:
    """Text columns that hold only whole numbers as longs, and those that hold only numbers as doubles."""
    texts = [name for name, kind in frame.dtypes if kind == "string"]
    traits = SparkPartitions.of(frame.select(*map(column, texts))).map(_traits).reduce(np.logical_and)
    types = {}
    for name, (is_empty, is_whole, is_decimal, is_decoded) in zip(texts, traits, strict=True):
        if not is_decoded:
            raise InputError(f"Column '{name}' holds bytes that are not UTF-8. Save the file as UTF-8.")
        if not is_empty and name not in keep_as_text and (is_whole or is_decimal):
            types[name] = "long" if is_whole else "double"
    return frame.select(*(column(name).cast(types.get(name, kind)).alias(name) for name, kind in frame.dtypes))


def _traits(batch: pa.RecordBatch) -> Flags:
    def every(flags: pa.Array) -> bool:
        return flags.false_count == 0

    return np.array(
        [
            (
                len(values) == 0,
                every(pc.match_substring_regex(values, _WHOLE)),
                every(pc.match_substring_regex(values, _DECIMAL)),
                every(pc.invert(pc.match_substring(values, _UNDECODABLE))),
            )
            for values in (cells.unique().drop_null() for cells in batch.columns)
        ]
    )
