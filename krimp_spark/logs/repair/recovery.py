"""Recovering views from evidence: a request whose referrer is a page of this site proves that the page was seen.

Caches hide some views even in a whole log, and those must not be added. Amputation shows which share of the
unexplained referrers stand for a view that the log would have had, and that share of them is recovered.
"""

import numpy as np

from krimp_spark.kernels.arrays import Flags, Floats, Ints, Words
from krimp_spark.kernels.decorators import kernel
from krimp_spark.logs.repair.losses import WHOLE_SITE, Loss
from krimp_spark.logs.repair.records import RECOVERED, Records, Texts, in_order, joined, where
from krimp_spark.logs.sessions.rows import ASSET, VIEW

EXPLAINED, _NO_VIEW = -2, -1
_USUAL_DWELL = 20  # seconds between a recovered view and the click that proves it
_SLACK = 2  # seconds; a server that logs when it has answered may log a page after its first assets


def witnesses(records: Records, texts: Texts, loss: Loss, idle: int) -> tuple[Ints, Records]:
    """Return the first requests that name a page which is not logged but may be lost, and the views that they prove."""
    places = np.flatnonzero(is_first_unexplained(records, len(texts.page_hashes), idle))
    views, earlier = records.take(places), records.take(np.maximum(places - 1, 0))
    pauses = np.where((earlier["stream"] == views["stream"]) & (places > 0), views["time"] - earlier["time"], idle)
    views["time"] -= np.where(views["kind"] == ASSET, 0, np.minimum(pauses // 2, _USUAL_DWELL))
    views["path"], views["page"] = views["source"], texts.page_hashes[views["source"]]
    views["sections"], views["origin"] = texts.sections[views["source"]], RECOVERED
    views["kind"], views["source"], views["arrival"] = VIEW, -1, 0
    may_be_lost = loss.stretches.hold(views["time"]) & (loss.chances_to_survive(views) < 1)
    return places[may_be_lost], where(views, may_be_lost)


def with_recovered(
    records: Records, texts: Texts, shares: list[tuple[Loss, Floats]], idle: int, random: np.random.Generator
) -> Records:
    """Return the views among the records, with the recovered ones.

    `shares` has, for each loss, the share to recover of the views that a click proves, and that an asset does.
    """
    views = np.flatnonzero(records["kind"] == VIEW)
    parts, ranks = [records.take(views)], [2 * views + 1]
    for loss, own in shares:
        places, proven = witnesses(records, texts, loss, idle)
        is_kept = random.random(len(places)) < own[(records["kind"][places] == ASSET).astype(int)]
        parts, ranks = [*parts, where(proven, is_kept)], [*ranks, 2 * places[is_kept]]
    return in_order(joined(parts), np.concatenate(ranks)) if any(map(len, parts[1:])) else parts[0]


def lost_with_their_pages(whole: Records, damaged: Records, texts: Texts, loss: Loss) -> Words:
    """Return, for each whole record, the bits of the lost sections that would have taken it along.

    A section's server may also have served its pages' assets, whatever their paths. Then far fewer assets name the
    section during the loss than at other times, and amputation must take them too.
    """

    def assets_naming(records: Records, bit: np.uint64) -> Flags:
        return (records["kind"] == ASSET) & (records["source"] >= 0) & (texts.sections[records["source"]] & bit > 0)

    def odds(records: Records, bit: np.uint64, weights: Floats | float) -> float:
        counts = np.bincount(assets_naming(records, bit), (records["kind"] == ASSET) * weights, 2)
        return (counts[1] + 1) / (counts[0] + 1)

    during, bits = where(damaged, loss.stretches.hold(damaged["time"])), np.zeros(len(whole), np.uint64)
    for cause in (cause for cause in loss.causes if cause.section != WHOLE_SITE):
        bit = np.uint64(1 << cause.section)
        if odds(during, bit, 1.0) < odds(whole, bit, loss.chances_to_survive(whole)) * (1 - 0.75 * cause.lost):
            bits[assets_naming(whole, bit)] |= bit
    return bits


def is_first_unexplained(records: Records, n_paths: int, idle: int) -> Flags:
    return explanations(records, n_paths, idle, counts_witnesses=True) == _NO_VIEW


def explanations(records: Records, n_paths: int, idle: int, counts_witnesses: bool = False) -> Ints:
    """Return, for each record that names a page, the place of the visitor's latest view of it, or -1 if there is none.

    It is EXPLAINED for one that names none, and with `counts_witnesses` if an earlier record has named that page too.
    """
    if not (records["source"] >= 0).any():
        return np.full(len(records), EXPLAINED)
    clock = records["time"] + (np.cumsum(np.diff(records["stream"], prepend=0) != 0) << 36)
    viewed = np.where(records["kind"] == VIEW, records["path"], -1)
    return _explanations(clock, viewed, np.array(records["source"]), n_paths, idle, counts_witnesses)


@kernel
def _explanations(clock: Ints, viewed: Ints, named: Ints, n_paths: int, idle: int, counts_witnesses: bool) -> Ints:
    """A page that is named again and again stays open, so each naming renews the time within which it explains."""
    found = np.full(len(clock), EXPLAINED, np.int64)
    latest, last_seen = np.full(n_paths + 1, _NO_VIEW, np.int64), np.full(n_paths + 1, -(1 << 62), np.int64)
    noted = 0
    for row, page in enumerate(named):
        while noted < len(clock) and clock[noted] <= clock[row] + _SLACK:
            latest[viewed[noted]], last_seen[viewed[noted]] = noted, clock[noted]
            noted += 1
        if page < 0:
            continue
        if clock[row] - last_seen[page] <= idle:
            found[row] = latest[page]
            last_seen[page] = max(last_seen[page], clock[row])
        else:
            found[row] = _NO_VIEW
            if counts_witnesses:
                latest[page], last_seen[page] = EXPLAINED, clock[row]
    return found
