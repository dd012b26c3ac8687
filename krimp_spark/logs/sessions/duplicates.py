"""Requests that were logged twice: in files that overlap, in a batch that was sent again, or by two layers.

A layer is a CDN, a proxy or a server that a request passes through.

Two identical lines may well be two real requests. They are one request only if their neighbours in the file repeat
too, or if they have one request id. So each view carries two contexts: a hash of the lines before it, and one of those
after it. Copies meet in the shuffle by visitor, and no file is ever compared with another.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from krimp_spark.kernels.arrays import Flags, Ints, Words
from krimp_spark.kernels.dictionaries import per_line
from krimp_spark.kernels.hashing import combined
from krimp_spark.kernels.randomness import text_hashes

_VISITOR_CHANGES = 8  # within one instant, a context ends after so many
_LAYER_MILLISECONDS = 300_000  # one layer may stamp a request's start, and another its end
# The id within an AWS trace header, or within a CF-Ray header, which adds a data centre. A short text is no id.
_ID = r"^.*Root=(?P<root>[\w-]+)|^(?P<ray>[0-9a-f]{16})-[A-Z]{3}$|^(?P<whole>.{8,})$"


def contexts(hashes: Words, times: Ints, visitors: Words, wanted: Ints, offset: int = 0) -> tuple[Words, Words]:
    """Hash the stretches of a file's requests that end, and that start, at each `wanted` place.

    A stretch reaches to the nearest request with another time, or over several changes of visitor: real traffic does
    not repeat that exactly. Its hash is 0 if the requests end first. If they end on both sides, as in a file of
    one line, a hash of them all and of their `offset` in the file stands in.
    """
    # A change of visitor scores 1, and a change of time scores the full number. A context ends at that number.
    # Its hash is the sum of its lines' hashes, so running totals give it at once.
    steps = np.where(np.diff(times) != 0, _VISITOR_CHANGES, visitors[1:] != visitors[:-1])
    progress, totals = np.append(0, np.cumsum(steps)), np.append(np.uint64(0), np.cumsum(hashes))
    firsts = np.searchsorted(progress, progress[wanted] - _VISITOR_CHANGES, "right") - 1
    lasts = np.searchsorted(progress, progress[wanted] + _VISITOR_CHANGES)
    has_before, has_after = firsts >= 0, lasts < len(hashes)
    before = totals[wanted + 1] - totals[np.maximum(firsts, 0)]
    after = totals[np.minimum(lasts + 1, len(hashes))] - totals[wanted]
    return np.where(
        has_before | has_after, before * has_before, combined(before, after) + np.uint64(offset)
    ), after * has_after


def are_copies(lines: Words, before: Words, after: Words) -> Flags:
    """Flag all but the first of the rows that are one request. Rows with the same line must be adjacent."""
    is_repeat, flags = np.append(False, (lines[1:] == lines[:-1]) & (lines[1:] != 0)), np.zeros(len(lines), bool)
    rows = np.flatnonzero(is_repeat | np.roll(is_repeat, -1))
    if not len(rows):
        return flags
    # A copy at the edge of a batch shares only one context, so copies are the components of a graph.
    # It links each row to a node for its line with its context before, and to one for its line with that after.
    owners, context = np.tile(np.arange(len(rows)), 2), np.append(before[rows], after[rows])
    keys = combined(lines[rows][owners], context) + np.arange(2, dtype=np.uint64).repeat(len(rows))
    nodes = len(rows) + np.unique(keys[context != 0], return_inverse=True)[1]
    graph = coo_array((np.ones(len(nodes), bool), (owners[context != 0], nodes)), shape=(3 * len(rows),) * 2)
    flags[rows] = True
    flags[rows[np.unique(connected_components(graph, directed=False)[1][: len(rows)], return_index=True)[1]]] = False
    return flags


def request_ids(texts: pa.Array) -> Words:
    """Hash each line's request id, or give 0 if it has none. A placeholder, such as `undefined` or zeros, is none."""
    parts = pc.extract_regex(texts.dictionary, _ID).flatten()
    hashes = [text_hashes(part.fill_null(b"")) for part in parts]
    is_id = np.array(pc.match_substring_regex(texts.dictionary, "[1-9]"), bool)
    return per_line(texts, np.bitwise_xor.reduce(hashes) * is_id, 0)  # at most one part is not empty


def are_later_layers(ids: Words, times: Ints) -> Flags:
    """Flag each row that has the id of the row before it, and about its time. The one to keep comes first."""
    return np.append(False, (ids[1:] == ids[:-1]) & (np.abs(np.diff(times)) <= _LAYER_MILLISECONDS))
