"""Paths to pages. A page rests on its path and the settings alone, so that it is the same in every run."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from krimp_spark.kernels.arrays import Flags
from krimp_spark.settings.schema import LogSettings

# As private as a query: ;jsessionid=, ASP.NET's /(S(...)), and a query that was escaped or lost its mark.
_PARAMETER = r"(?i)(;|%3B)[^/;=]*=[^/;]*|/\(([A-Z]\([^/]*\))+\)|%3F.*|&[\w.-]+=.*"
_UUID = r"[[:xdigit:]]{8}(?:-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}"
_ID = rf"/(?:\d+|{_UUID}|[[:xdigit:]]{{16,}})(\.[A-Za-z]\w*)?(/|$)"
_ADDRESS = (
    r"\b\d{1,3}(\.\d{1,3}){3}\b|\b[[:xdigit:]]{4}(:[[:xdigit:]]{0,4}){2,7}|[\w.+-]+(@|%40)[a-zA-Z][\w-]*\.[\w.-]+"
)


def paths_of(logged: pa.Array) -> pa.Array:
    """As text. Bytes that are not UTF-8 are spelt `\\xff`, as Apache spells them."""
    try:
        paths = logged.cast(pa.string())
    except pa.ArrowInvalid:
        paths = pa.array([path.decode(errors="backslashreplace") for path in logged.to_pylist()], pa.string())
    return pc.replace_substring_regex(paths, _PARAMETER, "")


def is_asset(paths: pa.Array, extensions: tuple[str, ...]) -> Flags:
    endings = "|".join(re.escape(extension.lstrip(".")) for extension in extensions)
    return np.array(pc.match_substring_regex(paths, rf"\.(?:{endings})$", ignore_case=True), bool) & bool(extensions)


def pages_of(paths: pa.Array, settings: LogSettings) -> pa.Array:
    """The first of the user's templates that fits, or else the path with `{id}` for its ids."""
    pages = pc.replace_substring_regex(paths, _ADDRESS, "{address}")
    for _ in range(2 * settings.collapse_ids):  # a match takes the slash that the next one starts with
        pages = pc.replace_substring_regex(pages, _ID, r"/{id}\1\2")
    for template in reversed(settings.page_templates):
        pages = pc.if_else(pc.match_substring_regex(paths, _as_regex(template)), template, pages)
    return pages


def _as_regex(template: str) -> str:
    """`{name}` stands for text within one segment, and `*` for any text."""
    parts = re.split(r"(\{\w*\}|\*)", template)
    wild = ("(?s:.*)" if part == "*" else "[^/]+" for part in parts[1::2])
    return "^" + "".join(re.escape(text) + next(wild, "") for text in parts[::2]) + "$"
