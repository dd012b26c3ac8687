"""Visitors' streams as NumPy records, which the steps of repairing take, join and reorder many times over."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from krimp_spark.kernels import globs
from krimp_spark.kernels.arrays import Flags, Ints, Words
from krimp_spark.kernels.dictionaries import codes_of, distinct, per_line
from krimp_spark.kernels.randomness import text_hashes
from krimp_spark.logs.sessions.agents import NONE
from krimp_spark.logs.sessions.building import SessionRules, seconds_of, session_starts
from krimp_spark.logs.sessions.hosts import INTERNAL
from krimp_spark.logs.sessions.pages import pages_of
from krimp_spark.logs.sessions.reasons import Reason
from krimp_spark.logs.sessions.rows import ASSET, LAST_VIEW_KIND, OTHER_TRACE, VIEW
from krimp_spark.settings.logs import LogSettings

LOGGED, RECOVERED, IMPUTED = range(3)  # places in ORIGINS
ENTRY_TEXTS = "referrer", "channel", "campaign"  # what says how a visitor arrived
_TEXTS = "path", "traits", *ENTRY_TEXTS

RECORD = np.dtype(
    [
        ("stream", "i8"),  # sessions are cut within a stream; it is the visitor, except in a session that was added
        ("visitor", "i8"),
        ("time", "i8"),  # seconds since 1970
        ("page", "u8"),  # a hash of its name
        ("sections", "u8"),  # a bit for each of the gaps' lists of paths that it matches
        *((name, "i4") for name in (*_TEXTS, "source")),  # codes in `Texts`; -1 for null
        ("count", "i4"),  # the lines that a trace stands for
        ("kind", "i1"),  # VIEW, or a kind of trace
        ("origin", "i1"),
        ("arrival", "i1"),  # 0 if the referrer is unknown, 1 if there is none, 2 if internal, and 3 otherwise
    ],
    align=True,
)
Records = NDArray[np.void]


class Texts(NamedTuple):
    """What the records' codes stand for. A text may have several codes."""

    by_name: dict[str, pa.Array]  # `page` has an entry for each `path`, and `source` goes by `path`
    page_hashes: Words  # [path]
    sections: Words  # [path]

    @classmethod
    def none(cls) -> Texts:
        return cls(dict.fromkeys([*_TEXTS, "page"], pa.array([], pa.string())), *np.zeros((2, 0), np.uint64))

    def column(self, name: str, records: Records) -> pa.Array:
        codes = np.array(records["path" if name == "page" else name])
        return distinct(pa.DictionaryArray.from_arrays(codes, self.by_name[name], mask=codes < 0, safe=False))


def usable(rows: pa.RecordBatch) -> Flags:
    """Return which rows are people's views, or traces that name a page."""
    kinds, is_trace = rows["kind"].to_numpy(), np.isin(rows["kind"], (ASSET, OTHER_TRACE))
    is_view = (kinds <= LAST_VIEW_KIND) & (rows["reason"].to_numpy() == Reason.NONE)
    return is_view | (is_trace & np.array(rows["source"].is_valid()))


def as_records(
    rows: pa.RecordBatch, sections: Sequence[Sequence[str]], settings: LogSettings, earlier: Texts
) -> tuple[Records, Texts]:
    """Convert usable rows, whose `path` and `source` share a dictionary. The codes of `earlier` texts stay valid."""
    paths = rows["path"].dictionary
    pages = pages_of(pa.DictionaryArray.from_arrays(np.arange(len(paths)), paths), settings).dictionary_decode()
    bits = np.zeros(len(paths), np.uint64)
    for bit, own in enumerate(sections):
        bits |= (globs.matches(paths, own) | globs.matches(pages, own)).astype(np.uint64) << np.uint64(bit)
    records, by_name = np.zeros(len(rows), RECORD), dict(earlier.by_name)
    for name in (*_TEXTS, "source"):
        own_name = "path" if name == "source" else name
        codes = codes_of(rows[name]) if name in rows.schema.names else np.full(len(rows), -1)
        records[name] = np.where(codes < 0, -1, codes + len(earlier.by_name[own_name]))
        if name in rows.schema.names and name != "source":
            by_name[name] = pa.concat_arrays([by_name[name], rows[name].dictionary])
    by_name["page"] = pa.concat_arrays([by_name["page"], pages])
    records["stream"] = records["visitor"] = rows["visitor"].to_numpy()
    records["time"], records["count"] = seconds_of(rows), rows["count"].to_numpy()
    records["kind"] = np.where(rows["kind"].to_numpy() <= LAST_VIEW_KIND, VIEW, rows["kind"].to_numpy())
    hashes, referrers = text_hashes(pages), rows["referrer"].dictionary.to_pylist()
    records["page"], records["sections"] = per_line(rows["path"], hashes, 0), per_line(rows["path"], bits, 0)
    arrivals = np.array([{NONE: 1, INTERNAL: 2}.get(label, 3) for label in referrers], np.int8)
    records["arrival"] = per_line(rows["referrer"], arrivals, 0)
    return records, Texts(by_name, np.append(earlier.page_hashes, hashes), np.append(earlier.sections, bits))


def joined(parts: Sequence[Records]) -> Records:
    """Concatenate records. NumPy copies them many times as fast as plain bytes."""
    return np.concatenate([np.ascontiguousarray(part).view(np.uint8) for part in parts]).view(RECORD)


def where(records: Records, flags: Flags) -> Records:
    return records.take(np.flatnonzero(flags))


def in_order(records: Records, ranks: Ints | None = None) -> Records:
    """Sort by stream and time. Within an instant, `ranks` decide, and then the present order."""
    return records.take(np.lexsort((*([] if ranks is None else [ranks]), records["time"], records["stream"])))


def first_views(views: Records, rules: SessionRules) -> Flags:
    """Return which views start a session."""
    return session_starts(views["stream"], views["time"], rules)[0]
