"""Spark's failures, which arrive as pages of stack trace, as one message with a remedy."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import unquote

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException

from krimp_spark.errors import InputError
from krimp_spark.partitions.spark import own_error

_FILE = re.compile(r"(?:while reading|in) file:? (\w+:/\S+?)\.?(?:\s|$)")
_DAMAGED = "is cut short or damaged. Fetch it again, or leave it out"
_CAUSES = {
    r"(?i:Exception: Unexpected end of)|ZipException|not a gzip file": _DAMAGED,
    r"gzip stream \w+ failure|incorrect (header|data) check": _DAMAGED,
    r"is not a Parquet file|CANNOT_READ_FILE_FOOTER": f"is not Parquet, or {_DAMAGED}",
    r"Illegal Parquet type.*NANOS": "has times in nanoseconds, which Spark cannot read. Write them in microseconds",
    r"CANNOT_MERGE_(INCOMPATIBLE|SCHEMAS)": "gives a column another type than the other files do. Cast them alike",
    r"Permission denied|AccessControlException": "cannot be accessed. Check its permissions",
}


@contextmanager
def explaining() -> Iterator[None]:
    try:
        yield
    except (Py4JJavaError, PySparkException) as error:
        raise own_error(error) or _explained(str(error)) from None


def _explained(text: str) -> InputError:
    if "No space left on device" in text:
        return InputError("The disk of Spark's temporary folder is full. Free some space, or set spark.local.dir.")
    if "OutOfMemoryError" in text:
        return InputError("Spark ran out of memory. Raise spark.driver.memory or spark.executor.memory.")
    named = _FILE.search(text)
    file = re.sub("^file:/+", "/", unquote(named[1])) if named else "A file"
    for signs, cause in _CAUSES.items():
        if re.search(signs, text):
            return InputError(f"{file} {cause}.")
    causes = re.findall(r"^(?:Caused by: |: )?[\w.$]+(?:Exception|Error): (.+)", text, re.MULTILINE)
    first_cause = causes[-1] if causes else text.strip().partition("\n")[0]
    return InputError(f"Spark failed: {first_cause[:500]}\nRun again with --verbose for the details.")
