"""A session's id: a hash of what it did, and its rank among the sessions that did the same.

It rests on published fields alone, so it tells nothing about the visitor. Ranking takes a shuffle by that hash.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from krimp_spark.kernels.arrays import Ints, Words
from krimp_spark.kernels.dictionaries import codes_of, per_line
from krimp_spark.kernels.hashing import combined, list_hashes
from krimp_spark.kernels.randomness import derive, text_hashes
from krimp_spark.logs.sessions.building import bounds, origins_of, seconds_of

_DETAILS = "path", "traits", "referrer", "channel", "campaign"
_HEX = np.array(list(b"0123456789abcdef"), np.uint8)


def session_hashes(views: pa.RecordBatch) -> Words:
    """Hash each session's start, end, number of views, entry page, exit page and sorted pages."""
    (firsts, lasts), pages, microseconds = bounds(views["is_first"]), views["page"], seconds_of(views) * 10**6
    order, n_pages = pc.sort_indices(pages.dictionary).to_numpy(), max(len(pages.dictionary), 1)
    by_code, codes = text_hashes(pages.dictionary), codes_of(pages)
    visits = np.sort(np.repeat(np.arange(len(firsts)), lasts - firsts + 1) * n_pages + np.argsort(order)[codes])
    visits = visits[np.diff(visits, prepend=-1) > 0]
    parts = microseconds[firsts], microseconds[lasts], lasts - firsts + 1, by_code[codes[firsts]], by_code[codes[lasts]]
    hashes = np.zeros(len(firsts), np.uint64)
    for part in (*parts, list_hashes(by_code[order][visits % n_pages], np.bincount(visits // n_pages))):
        hashes = combined(hashes, part.view(np.uint64))
    return derive(hashes, 0)


def ranked(views: pa.RecordBatch, ranks_by_visitor: bool) -> tuple[pa.RecordBatch, pa.Array]:
    """Put sessions in the order of their column `hash`, and return their views and their ids.

    Each session's views must be adjacent, and no other batch may share a hash.
    Among sessions with one hash, those that are left out or repaired rank last.
    """
    (firsts, lasts), details = bounds(views["is_first"]), seconds_of(views).view(np.uint64)
    for cells in (views[name] for name in _DETAILS if name in views.schema.names):
        details = combined(details, per_line(cells, text_hashes(cells.dictionary), 0))
    is_added = np.maximum.reduceat(origins_of(views), firsts) if "origin" in views.schema.names else 0 * firsts
    hashes, lengths = views["hash"].to_numpy()[firsts], lasts - firsts + 1
    last_resort = views["visitor"].to_numpy()[firsts] * ranks_by_visitor
    order = np.lexsort(
        (last_resort, list_hashes(details, lengths), is_added, views["reason"].to_numpy()[firsts], hashes)
    )
    return views.take(runs(firsts[order], lengths[order])), _ids(hashes[order])


def runs(firsts: Ints, lengths: Ints) -> Ints:
    """Return the places from each of `firsts` on, as many as `lengths` says, one run after another."""
    return np.arange(lengths.sum()) + np.repeat(firsts - (np.cumsum(lengths) - lengths), lengths)


def _ids(hashes: Ints) -> pa.Array:
    places = np.arange(len(hashes))
    ranks = 1 + places - np.maximum.accumulate(places * (hashes != np.roll(hashes, 1)))
    nibbles = _HEX[(hashes[:, None] >> np.arange(60, -1, -4)) & 15]
    names = pa.array(nibbles.view("S16").ravel()).cast(pa.string())
    return pc.binary_join_element_wise(names, pa.array(ranks).cast(pa.string()), "-")
