"""Spark's failures, which arrive as pages of stack trace, as one message with a remedy."""

import re
from urllib.parse import unquote

from krimp_spark.engine.delimited import STRAY_QUOTE
from krimp_spark.errors import InputError

_FILE = re.compile(r"(?:while reading|in|CSV) file:? (\w+:/\S+?)\.?(?:\s|$)")
_DAMAGED = "is cut short or damaged. Fetch it again, or leave it out"
_CAUSES = {
    r"(?i:Exception: Unexpected end of)|ZipException|not a gzip file": _DAMAGED,
    r"gzip stream \w+ failure|incorrect (header|data) check": _DAMAGED,
    r"is not a Parquet file|CANNOT_READ_FILE_FOOTER": f"is not Parquet, or {_DAMAGED}",
    r"MALFORMED_RECORD_IN_PARSING|MALFORMED_CSV_RECORD": (
        "has a row with more or fewer cells than its header. All lines must end alike, "
        "and a cell that holds the separator must be in double quotes"
    ),
    r"CSV header does not conform|Number of column in CSV header": (
        "has other columns than the first file. Give files with the same header"
    ),
    r"Unescaped quote character": STRAY_QUOTE,
    r"Illegal Parquet type.*NANOS": (
        'has times in nanoseconds, which Spark cannot read. In pandas, write it with coerce_timestamps="us"'
    ),
    r"CANNOT_MERGE_(INCOMPATIBLE|SCHEMAS)": "gives a column another type than the other files do. Cast them alike",
    r"Relative path in absolute URI": "has a colon in its name, which globs cannot take. Give its folder instead",
    r"Permission denied|AccessControlException": "cannot be accessed. Check its permissions",
}


def explained(error: Exception) -> InputError:
    text = str(error)
    if raised_in_task := re.search(r"krimp_spark\.errors\.InputError: (.*)", text):
        return InputError(raised_in_task[1])
    if "OutOfMemoryError" in text:
        return InputError("Spark ran out of memory. Raise spark.driver.memory or spark.executor.memory.")
    named = _FILE.search(text)  # Spark 3.5 seldom says which
    file = re.sub("^file:/+", "/", unquote(named[1])) if named else "A file"
    for signs, cause in _CAUSES.items():
        if re.search(signs, text):
            return InputError(f"{file} {cause}.")
    causes = re.findall(r"^(?:Caused by: |: )?[\w.$]+(?:Exception|Error): (.+)", text, re.MULTILINE)
    first_cause = causes[-1] if causes else text.strip().partition("\n")[0]
    return InputError(f"Spark failed: {first_cause[:500]}\nRun again with --verbose for the details.")
