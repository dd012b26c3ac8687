"""How pages are named. A name rests on its path alone, so that it is the same in every run.

This lies below `logs/` because a stored model's pages must be matched with a table's.
"""

import re
import unicodedata
from collections.abc import Callable, Sequence
from itertools import pairwise

import pyarrow as pa
import pyarrow.compute as pc

from krimp_spark.tables.table import Table
from krimp_spark.tables.value_counts import count_values

_MATCHED_PAGES = 50_000
PAGE_NAMING = 2  # stored with each model. Release 0.1.0, which stored none, kept escapes and collapsed dates.

_ESCAPE = re.compile(rb'%([0-9A-Fa-f]{2})|\\x([0-9A-Fa-f]{2})|\\(["\\])')
_STAY_ESCAPED = frozenset([*b"/?#%\\", *range(32), 127])
# As private as a query: ;jsessionid=, ASP.NET's /(S(...)), and a query that was escaped or lost its mark.
_PARAMETER = r"(?i);[^/;=]*=[^/;]*|/\(([A-Z]\([^/]*\))+\)|%3F.*|&[\w.-]+=.*"
_ADDRESS = r"\b\d{1,3}(\.\d{1,3}){3}\b|\b[[:xdigit:]]{4}(:[[:xdigit:]]{0,4}){2,7}|[\w.+-]+@[a-zA-Z][\w-]*\.[\w.-]+"
_UUID = r"[[:xdigit:]]{8}(?:-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}"
_SEGMENT_END = r"(\.[A-Za-z]\w*)?([/?]|$)"
_SECRET = rf"{_UUID}|[[:xdigit:]]{{24,}}|eyJ[\w-]{{8,}}\.[\w-]+(\.[\w-]*)?"  # the last is a JSON web token
_AFTER_SECRET_WORD = (
    r"(?i)(/[\w-]*(?:token|secret|reset|verify|confirm|activate|invite|unsubscribe|magic)[\w-]*/(?:\w{1,8}/)?)"
    r"(?:[\w-]*\d[\w-]*[a-z][\w=-]{8,}|[\w-]{8,}\d[\w=-]*)([/?]|$)"
)
_MAY_BE_RANDOM = r"[A-Za-z][0-9]+[A-Za-z]|[a-z][A-Z]+[a-z]+[A-Z]"
_LONG_WORD, _LEAST_CHANGES = re.compile(r"[A-Za-z0-9_=-]{16,}"), 0.25
_YEAR, _MONTH, _DAY = r"(?:19|20)\d\d", r"(?:0[1-9]|1[0-2])", r"(?:0[1-9]|[12]\d|3[01])"
_KEPT = "\x01"  # stands for a slash before a part of a date, while ids are collapsed


def spelt_plainly(paths: pa.Array) -> pa.Array:
    """Give paths, as text or bytes, one spelling: `/caf%c3%a9` and `/caf\\xC3\\xA9` become `/café`.

    What would change a path's meaning stays escaped, as `%2F`. Bytes that are not UTF-8 are spelt `\\xff`.
    """
    paths = _where(paths.cast(pa.binary()), r"[^ -$&-\[\]-~]", _unescaped).cast(pa.string())
    return pc.replace_substring_regex(paths, "//+", "/")


def without_parameters(paths: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(paths, _PARAMETER, "")


def masked(texts: pa.Array) -> pa.Array:
    """Replace addresses by `{address}`, whole segments that are keys by `{id}`, and other secrets by `{token}`."""
    texts = pc.replace_substring_regex(texts, _ADDRESS, "{address}")
    for _ in range(2):  # a match takes the slash that the next one starts with
        texts = pc.replace_substring_regex(texts, rf"/(?:{_UUID}|[[:xdigit:]]{{16,}}){_SEGMENT_END}", r"/{id}\1\2")
    texts = pc.replace_substring_regex(texts, _SECRET, "{token}")
    texts = pc.replace_substring_regex(texts, _AFTER_SECRET_WORD, r"\1{token}\2")
    return _where(texts, _MAY_BE_RANDOM, lambda text: _LONG_WORD.sub(_masked_if_random, text))


def with_ids_collapsed(paths: pa.Array, keeps_dates: bool = True) -> pa.Array:
    """Replace each segment that is a number by `{id}`, unless it is part of a date such as `/2026/03/05`."""
    dates = {
        rf"/({_YEAR})/({_MONTH})/({_DAY})([/?]|$)": rf"{_KEPT}\1{_KEPT}\2{_KEPT}\3\4",
        rf"/({_YEAR})/({_MONTH})([/?]|$)": rf"{_KEPT}\1{_KEPT}\2\3",
        rf"/({_YEAR}{_MONTH}{_DAY})(/)": rf"{_KEPT}\1\2",
    }
    for date, protected in dates.items() if keeps_dates else ():
        paths = pc.replace_substring_regex(paths, date, protected)
    for _ in range(2):
        paths = pc.replace_substring_regex(paths, rf"/\d+{_SEGMENT_END}", r"/{id}\1\2")
    return pc.replace_substring(paths, _KEPT, "/")


def todays_names(known: Sequence[str], sessions: Table) -> list[str]:
    """Return the names that a table of sessions has for the pages that a model of 0.1.0 knew."""
    return renamed(known, list(count_values(sessions, {"pages": _MATCHED_PAGES})["pages"].counts))


def renamed(known: Sequence[str], present: Sequence[str]) -> list[str]:
    """Return today's names for the pages that a model of 0.1.0 knew. `present` has a table's, most frequent first."""

    def loosely(names: Sequence[str]) -> list[str]:
        plain = with_ids_collapsed(masked(spelt_plainly(pa.array(names, pa.string()))), keeps_dates=False)
        return [name.lower().rstrip("/") for name in plain.to_pylist()]

    by_loose_name = dict(reversed(list(zip(loosely(present), present, strict=True))))
    names, taken, is_present = [], set(known), set(present)
    plain = spelt_plainly(pa.array(known, pa.string())).to_pylist()
    for name, loose, respelt in zip(known, loosely(known), plain, strict=True):
        new = name if name in is_present else by_loose_name.get(loose, respelt)
        names.append(name if new in taken else new)
        taken.add(new)
    return names


def _where(texts: pa.Array, pattern: str, change: Callable) -> pa.Array:
    """Few texts need Python, so pass it only those that match a pattern."""
    matches = pc.match_substring_regex(texts, pattern)
    return pc.replace_with_mask(texts, matches, pa.array(map(change, texts.filter(matches).to_pylist()), texts.type))


def _unescaped(path: bytes) -> bytes:
    def character(escape: re.Match[bytes]) -> bytes:
        byte = escape[3][0] if escape[3] else int(escape[1] or escape[2], 16)
        return b"%%%02X" % byte if byte in _STAY_ESCAPED else bytes([byte])

    text = unicodedata.normalize("NFC", _ESCAPE.sub(character, path).decode(errors="backslashreplace"))
    return re.sub(r"[\x00-\x1f\x7f]", lambda control: f"%{ord(control[0]):02X}", text).encode()


def _masked_if_random(word: re.Match[str]) -> str:
    """Random text often changes between digits, small letters and capitals. Words do so only where they start."""
    kinds = ["0" if c.isdigit() else "a" if c.islower() else "A" if c.isupper() else "" for c in word[0]]
    n_changes = sum(bool(one and other) and one != other and one + other != "Aa" for one, other in pairwise(kinds))
    return "{token}" if n_changes >= _LEAST_CHANGES * len(kinds) else word[0]
