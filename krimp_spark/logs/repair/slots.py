"""The places in a damaged stream where views may be missing, and the context of each.

A slot lies between two surviving views, after the last, before the first, or on both sides of a lone one. Views
that are hours apart have no slot in common: the earlier is a last one, and the later a first one.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from krimp_spark.kernels.arrays import Ints, Words
from krimp_spark.kernels.hashing import combined
from krimp_spark.logs.repair.losses import Stretches
from krimp_spark.logs.repair.records import Records

BETWEEN, AFTER, BEFORE, AROUND = range(4)
REACH = 4  # in idle times: views that are further apart have no slot in common
_SIZE_STEPS = 2, 3, 5, 9, 20
_PAUSE_STEPS = np.array([0.002, 0.006, 0.015, 0.035, 0.08, 0.16, 0.3, 0.55, 1, 1.4, 2, 2.8])  # in idle times


class Slots(NamedTuple):
    """Each array has an entry a slot, in the order of the stream."""

    kinds: Ints
    anchors: Ints  # the surviving view before it; for BEFORE, the one after it

    def take(self, places: Ints) -> Slots:
        return Slots(self.kinds[places], self.anchors[places])

    def pauses(self, views: Records) -> Ints:
        """Return the seconds between a slot's two views, or 0 if it has only one."""
        times = views["time"]
        return times[self.anchors + (self.kinds == BETWEEN)] - times[self.anchors]


def slots_of(views: Records, idle: int) -> Slots:
    is_linked = (np.diff(views["stream"]) == 0) & (np.diff(views["time"]) <= REACH * idle)
    has_earlier, has_later = np.append(False, is_linked)[: len(views)], np.append(is_linked, False)[: len(views)]
    before = np.where(has_later & ~has_earlier, BEFORE, -1)
    kinds = np.column_stack([before, np.select([has_later, has_earlier], [BETWEEN, AFTER], AROUND)]).ravel()
    places = np.flatnonzero(kinds >= 0)
    return Slots(kinds[places], places // 2)


def edge_distances(views: Records, slots: Slots, stretches: Stretches, idle: int) -> Ints:
    """Return how far each slot lies from a stretch, in seconds: negative if the stretch is earlier, and 0 within it.

    A slot between two views that no stretch touches is out of reach.
    """
    times, kinds, far = views["time"][slots.anchors], slots.kinds, REACH * idle + 1
    ahead, behind = stretches.distance_to_next(times), stretches.distance_from_last(times)
    between = np.where(ahead <= slots.pauses(views), 0, far)
    around = np.where(ahead <= behind, ahead, -behind)
    return np.select([kinds == BETWEEN, kinds == AFTER, kinds == BEFORE], [between, ahead, -behind], around)


def contexts(views: Records, slots: Slots, distances: Ints, idle: int) -> Iterator[Words]:
    """Yield each slot's context as a hash, from the most exact context to the loosest.

    It consists of the pages on either side, the pause between them, the number of views that survive in the session,
    how the visitor arrived at the next view, whether a page is repeated, and the distance from the loss.
    """
    anchors, is_between, pages = slots.anchors, slots.kinds == BETWEEN, views["page"]
    is_first = np.append(True, (np.diff(views["stream"]) != 0) | (np.diff(views["time"]) > idle))[: len(views)]
    sessions = np.cumsum(is_first) - 1
    size = np.searchsorted(_SIZE_STEPS, np.bincount(sessions)[sessions[anchors]], "right")
    pause = np.searchsorted(_PAUSE_STEPS * idle, slots.pauses(views))
    edge = np.sign(distances) * np.searchsorted(_PAUSE_STEPS[::2] * idle, np.abs(distances))
    arrival = views["arrival"][anchors + is_between] * (slots.kinds != AFTER)
    page, next_page = pages[anchors], pages[anchors + is_between]
    # A referrer that names the page before it shows that nothing was lost in between.
    is_click = is_between & (views["source"][anchors + is_between] == views["path"][anchors])
    # For a slot at an end of a session, the other neighbour of its view tells the way that the visitor went.
    neighbour = pages[anchors + (slots.kinds == BEFORE) - (slots.kinds == AFTER)]
    other = np.where(is_between, next_page, neighbour)

    def hashed(*parts: Ints | Words) -> Words:
        key = slots.kinds.astype(np.uint64)
        for part in parts:
            key = combined(key, part.astype(np.uint64))
        return key

    always = hashed(edge, is_click, arrival, page == other)
    yield hashed(always, page, other, pause, size // 2)
    yield hashed(always, page, other, np.where(pause > 8, pause, pause // 3), size * ~is_between)
    yield hashed(always, np.where(is_between & (page & np.uint64(1) == 0), next_page + np.uint64(1), page), pause, size)
    yield hashed(
        always, np.where(is_between & (page & np.uint64(1) == 1), next_page + np.uint64(1), page), pause, size // 3
    )
    yield hashed(always, pause, size)
    yield hashed(edge != 0, is_click, pause)
