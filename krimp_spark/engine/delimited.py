"""CSV and TSV files as typed DataFrames."""

import csv
import re
from collections import Counter
from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame, DataFrameReader, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import StringType, StructField, StructType

from krimp_spark.engine.columns import quoted
from krimp_spark.engine.files import Location
from krimp_spark.engine.spark_partitions import SparkPartitions
from krimp_spark.errors import InputError

# Only text that survives as a number is one: no leading zeros, and no more digits than the type holds.
# Decimals are all in their shortest form or all of one width, so that versions 3.1 and 3.10 stay apart.
_WHOLE = r"^(0|-?[1-9]\d{0,17})$"
_DECIMAL_STYLES = (
    r"^-?(0|[1-9]\d{0,14})(\.0|\.0*\d{0,16}[1-9])?([eE][-+]\d{1,2})?$",
    *(rf"^-?(0|[1-9]\d{{0,{14 - width}}})(\.\d{{{width}}})?$" for width in range(2, 11)),
)
_MEASUREMENT = r"^(-?((0|[1-9]\d{0,14})(\.\d*)?|\.\d+|\d+\.\d+)([eE][-+]?\d+)?|\+\d*\.\d+|[-+]?(?i:inf|infinity))$"
_NO_NUMBER = ("NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None", "\\N", "?")
STRAY_QUOTE = 'has a stray double quote. Put its cell in quotes, and double the quote within it ("5"" disk")'
_UNDECODABLE = "\ufffd"


def read_text_columns(spark: SparkSession, files: list[Location], reader: DataFrameReader) -> DataFrame:
    """Every column as text. An empty cell is null, and nothing else is. Spaces count only within quotes."""
    first = spark.read.text(files[0].for_reader).where(F.trim("value") != "").first()
    if first is None:
        raise InputError(f"{files[0]} is empty. Give a table with a header and at least one row.")
    unquoted = re.sub(r'"[^"]*"', "", first.value)
    separator = max(",\t;|", key=unquoted.count)
    names = [name.strip() for name in next(csv.reader([first.value], delimiter=separator, skipinitialspace=True))]
    names[0] = names[0] or "_c0"  # an unnamed index, as pandas and R write it
    _check_header(names, files[0])
    return reader.csv(
        [file.for_reader for file in files],
        StructType([StructField(name, StringType()) for name in names]),
        sep=separator,
        escape='"',
        header=True,
        ignoreLeadingWhiteSpace=True,
        ignoreTrailingWhiteSpace=True,
        mode="FAILFAST",
        multiLine=True,
        unescapedQuoteHandling="RAISE_ERROR",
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


def with_number_types(
    frame: DataFrame, keep_as_text: Collection[str], measurements: Collection[str], files: list[Location]
) -> DataFrame:
    """Text columns that hold only whole numbers as longs, and those that hold only numbers as doubles."""
    texts = [name for name, kind in frame.dtypes if kind == "string"]
    batches = SparkPartitions.of(frame.select(*map(quoted, texts)))
    traits = batches.map(lambda batch: np.array([_traits(batch[name], name in measurements) for name in texts]))
    typed, is_one_line_each = {}, True
    for name, (is_empty, is_decoded, is_one_line, is_whole, *is_decimal) in zip(
        texts, traits.reduce(np.logical_and), strict=True
    ):
        if not is_decoded:
            raise InputError(f"Column '{name}' holds bytes that are not UTF-8. Save the file as UTF-8.")
        if not is_empty and name not in keep_as_text and (is_whole or any(is_decimal)):
            typed[name] = F.when(~quoted(name).isin(*_NO_NUMBER), quoted(name)).cast("long" if is_whole else "double")
        is_one_line_each &= is_one_line
    if not is_one_line_each:
        _check_quotes(frame.sparkSession, files)
    return frame.select(*(typed.get(name, quoted(name)).alias(name) for name in frame.columns))


def all_whole(values: pa.Array) -> bool:
    return _all_match(values, _WHOLE)


def _traits(cells: pa.Array, is_measurement: bool) -> list[bool]:
    values = cells.unique().drop_null()
    if is_measurement:
        values = values.filter(pc.invert(pc.is_in(values, pa.array(_NO_NUMBER))))
    patterns = f"^[^{_UNDECODABLE}]*$", r"^[^\r\n]*$", _WHOLE, *_DECIMAL_STYLES
    traits = [not len(values), *(_all_match(values, pattern) for pattern in patterns)]
    return [*traits, is_measurement and _all_match(values, _MEASUREMENT)]


def _all_match(values: pa.Array, pattern: str) -> bool:
    return bool(pc.match_substring_regex(values, pattern).false_count == 0)


def _check_quotes(spark: SparkSession, files: list[Location]) -> None:
    """A quote that is never closed takes the rest of its file for one cell, and Spark says nothing."""
    lines = spark.read.text([file.for_reader for file in files])
    quotes = F.sum(F.length("value") - F.length(F.translate("value", '"', "")))
    unpaired = lines.groupBy("_metadata.file_path").agg((quotes % 2).alias("odd")).where("odd = 1").first()
    if unpaired:
        raise InputError(f"{Location.reported(spark, unpaired[0])} {STRAY_QUOTE}.")
