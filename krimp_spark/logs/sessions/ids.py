"""A session's id: a hash of what it did, and its rank among the sessions that did the same."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from krimp_spark.kernels.arrays import Words
from krimp_spark.kernels.randomness import derive, text_hashes
from krimp_spark.logs.sessions.visitors import combined

ORDER = "digest", "is_filtered", "details"  # of sessions, for `with_ids`
_HEX = np.array(list(b"0123456789abcdef"), np.uint8)


def with_digests(sessions: pa.RecordBatch) -> pa.RecordBatch:
    """Both rest on published fields and on counts alone."""
    named = {
        "digest": ("start", "end", "page_views", "entry_page", "exit_page", "pages"),
        "details": ("device", "browser", "os", "referrer", "dwell", "assets", "robots_txt"),
    }
    for name, columns in named.items():
        digests = np.zeros(len(sessions), np.uint64)
        for column in columns:
            digests = combined(digests, _hashes(sessions[column]))
        sessions = sessions.append_column(name, pa.array(derive(digests, 0).view(np.int64)))
    return sessions.append_column("is_filtered", sessions["fate"].is_valid())


def with_ids(sessions: pa.RecordBatch) -> pa.RecordBatch:
    """They are in ORDER, and no other batch has one of their digests."""
    digests, places = sessions["digest"].to_numpy(), np.arange(len(sessions))
    ranks = 1 + places - np.maximum.accumulate(places * np.append(True, digests[1:] != digests[:-1]))
    nibbles = _HEX[(digests[:, None] >> np.arange(60, -1, -4)) & 15]
    names = pa.array(nibbles.view("S16").ravel()).cast(pa.string())
    ids = pc.binary_join_element_wise(names, pa.array(ranks).cast(pa.string()), "-")
    return sessions.drop_columns(list(ORDER)).add_column(0, "session_id", ids)


def _hashes(cells: pa.Array) -> Words:
    if pa.types.is_map(cells.type) or pa.types.is_list(cells.type):
        members = cells.items if pa.types.is_map(cells.type) else cells.values
        offsets = cells.offsets.to_numpy()
        places = np.arange(len(members)) - np.repeat(offsets[:-1], np.diff(offsets))
        totals = np.cumsum(derive(combined(_hashes(members), places.view(np.uint64)), 0))
        return np.diff(np.append(np.uint64(0), totals)[offsets])
    return (
        text_hashes(cells)
        if pa.types.is_string(cells.type)
        else cells.fill_null(-1).cast(pa.int64()).to_numpy().view(np.uint64)
    )
