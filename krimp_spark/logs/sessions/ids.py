"""A session's id: a hash of what it did, and its rank among the sessions that did the same."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from krimp_spark.kernels.arrays import Words
from krimp_spark.kernels.hashing import combined, list_hashes
from krimp_spark.kernels.randomness import derive, text_hashes

ORDER = "hash", "is_filtered", "details"  # of sessions, for `with_ids`
_HEX = np.array(list(b"0123456789abcdef"), np.uint8)


def with_hashes(sessions: pa.RecordBatch) -> pa.RecordBatch:
    """Add the columns of ORDER: a hash of each session's times and pages, and what ranks sessions with equal ones.

    They rest on published fields and on counts alone, so an id tells nothing about the visitor.
    """
    named = {
        "hash": ("start", "end", "page_views", "entry_page", "exit_page", "pages"),
        "details": ("device", "browser", "os", "referrer", "dwell", "assets", "robots_txt"),
    }
    for name, columns in named.items():
        hashes = np.zeros(len(sessions), np.uint64)
        for column in columns:
            hashes = combined(hashes, _hashes(sessions[column]))
        sessions = sessions.append_column(name, pa.array(derive(hashes, 0).view(np.int64)))
    return sessions.append_column("is_filtered", sessions["filter_reason"].is_valid())


def with_ids(sessions: pa.RecordBatch) -> pa.RecordBatch:
    """Replace those columns by `session_id`. The sessions must be in ORDER, and no other batch may share a hash."""
    hashes, places = sessions["hash"].to_numpy(), np.arange(len(sessions))
    ranks = 1 + places - np.maximum.accumulate(places * np.append(True, hashes[1:] != hashes[:-1]))
    nibbles = _HEX[(hashes[:, None] >> np.arange(60, -1, -4)) & 15]
    names = pa.array(nibbles.view("S16").ravel()).cast(pa.string())
    ids = pc.binary_join_element_wise(names, pa.array(ranks).cast(pa.string()), "-")
    return sessions.drop_columns(list(ORDER)).add_column(0, "session_id", ids)


def _hashes(cells: pa.Array) -> Words:
    if pa.types.is_map(cells.type) or pa.types.is_list(cells.type):
        members = cells.items if pa.types.is_map(cells.type) else cells.values
        return list_hashes(_hashes(members), np.diff(cells.offsets).astype(np.int64))
    if pa.types.is_string(cells.type):
        return text_hashes(cells)
    return cells.fill_null(-1).cast(pa.int64()).to_numpy().view(np.uint64)
