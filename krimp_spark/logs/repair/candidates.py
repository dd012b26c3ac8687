"""Drawing several candidates for each slot of damaged streams, and for each session that must have vanished.

`slots.py` says what a slot and its context are.
"""

from typing import NamedTuple

import numpy as np

from krimp_spark.kernels.arrays import Flags, Floats, Ints, starts_of
from krimp_spark.logs.repair.donors import Donors, sizes_of
from krimp_spark.logs.repair.losses import Loss
from krimp_spark.logs.repair.records import Records, first_views
from krimp_spark.logs.repair.slots import AROUND, BETWEEN, REACH, Slots, contexts, edge_distances, slots_of
from krimp_spark.logs.sessions.building import SessionRules, bounds
from krimp_spark.logs.sessions.ids import runs

VANISHED = AROUND + 1  # one more kind of slot: a whole session, whose anchor is a view at about its time
_EVIDENCE = 2.0  # a context with so many donors in each round is used for half of its slots' candidates
_JITTER = 900  # seconds between a vanished session and the surviving one that stands for it
_OWN_SHARE = 0.3  # of the candidates for a vanished session, those that are copies of surviving ones


class Candidates(NamedTuple):
    """Slot `s` has the candidates from `s * width` on. The last three arrays have an entry for each of their views."""

    slots: Slots
    width: int
    owners: Ints  # the candidate that each view belongs to, ascending
    places: Ints  # in the sample's views followed by the damaged ones
    times: Ints

    @property
    def starts(self) -> Ints:
        """Where each candidate's views start, and then where the last one's end."""
        return starts_of(np.bincount(self.owners, minlength=self.width * len(self.slots.kinds)))

    def then(self, other: Candidates) -> Candidates:
        slots = Slots(*map(np.concatenate, zip(self.slots, other.slots, strict=True)))
        owners = np.append(self.owners, other.owners + self.width * len(self.slots.kinds))
        return Candidates(
            slots, self.width, owners, np.append(self.places, other.places), np.append(self.times, other.times)
        )

    def within(self, loss: Loss) -> Candidates:
        """Drop the views that fall outside the loss, and so would have been logged."""
        kept = loss.stretches.hold(self.times)
        return self._replace(owners=self.owners[kept], places=self.places[kept], times=self.times[kept])


def for_slots(
    views: Records, sample: Records, donors: Donors, loss: Loss, idle: int, width: int, random: np.random.Generator
) -> Candidates:
    """Each candidate tries the contexts from the most exact on, and takes one with a chance that grows with its donors.

    That chance is n / (n + half), where n is the number of donors. The loosest context is always taken.
    """
    slots = slots_of(views, idle)
    distances = edge_distances(views, slots, loss.stretches, idle)
    near = np.flatnonzero(np.abs(distances) <= REACH * idle)
    slots, chosen = slots.take(near), np.full((len(near), width), -1)
    quantiles = (np.arange(width) + random.random((len(near), 1))) / width
    # Only a total loss is amputed with edges, so only its donors differ by their distance from one.
    for level, keys in zip(donors.levels, contexts(views, slots, distances[near] * loss.is_total, idle), strict=True):
        if len(level.keys):
            at = np.minimum(np.searchsorted(level.keys, keys), len(level.keys) - 1)
            counts = (np.diff(level.starts)[at] * (level.keys[at] == keys))[:, None]
            half = 1e-9 if level is donors.levels[-1] else _EVIDENCE * donors.n_rounds
            rows, columns = np.nonzero((chosen < 0) & (random.random(chosen.shape) < counts / (counts + half)))
            offsets = (quantiles[rows, columns] * counts[rows, 0]).astype(np.int64)
            chosen[rows, columns] = level.donors[level.starts[at[rows]] + offsets]

    with_donor = np.flatnonzero(chosen.ravel() >= 0)
    drawn = chosen.ravel()[with_donor]
    lengths = np.diff(donors.starts)[drawn].astype(np.int64)
    owners, entries = np.repeat(with_donor, lengths), runs(donors.starts[drawn], lengths)
    places, repeats = donors.places[entries], donors.repeats[entries]
    donor, slot = np.repeat(drawn, lengths), owners // width
    # Between two views, a donor is stretched to fit the pause.
    stretch = np.where(slots.kinds[slot] == BETWEEN, slots.pauses(views)[slot] / np.maximum(donors.pauses[donor], 1), 1)
    offsets = np.rint((sample["time"][places] - donors.times[donor]) * stretch).astype(np.int64)
    times = views["time"][slots.anchors][slot] + offsets
    # Where the donor saw a page again, this visitor sees their own page again, if the loss could take that page.
    repeated = slots.anchors[slot] + np.maximum(repeats - 1, 0)
    places = np.where((repeats > 0) & (loss.chances_to_survive(views)[repeated] < 1), len(sample) + repeated, places)
    # A slot outside the loss cannot take a donor that begins there too, since those views would have been logged.
    is_refuted = (distances[near][slot] != 0) & ~loss.stretches.hold(times) & (not loss.is_total)
    kept = ~np.isin(owners, owners[is_refuted])
    return Candidates(slots, width, owners[kept], places[kept], times[kept])


def surviving_parents(
    views: Records, donors: Donors, loss: Loss, rules: SessionRules, random: np.random.Generator
) -> tuple[Ints, Ints]:
    """Return an anchor and a start for each session that vanished, in proportion to the sessions that survive."""
    is_first = first_views(views, rules)
    firsts = np.flatnonzero(is_first)
    rates = donors.vanished_rates[sizes_of(is_first)] * loss.stretches.hold(views["time"][firsts])
    in_time = np.argsort(views["time"][firsts], kind="stable")
    anchors = firsts[in_time][systematic(rates[in_time], rates.sum(), random)]
    starts = views["time"][anchors] + random.integers(-_JITTER, _JITTER, len(anchors))
    return anchors, np.where(loss.stretches.hold(starts), starts, views["time"][anchors])


def for_vanished(
    parents: tuple[Ints, Ints],
    views: Records,
    sample: Records,
    donors: Donors,
    loss: Loss,
    rules: SessionRules,
    width: int,
    random: np.random.Generator,
) -> Candidates:
    """Draw whole sessions: of the sample, and some that survive here, since only those know this day's new pages."""
    (anchors, starts), own_firsts = parents, first_views(views, rules)
    firsts, lasts = bounds(np.append(first_views(sample, rules), own_firsts))
    chances = loss.chances_to_vanish(views, np.flatnonzero(own_firsts)) * loss.stretches.hold(views["time"][own_firsts])
    # A survivor that was sure to vanish is here only because it was recovered, so it stands for no others.
    weights = _mixed(donors.vanished_weights, chances * (chances < 1), lasts - firsts, loss)
    times = np.append(sample["time"], views["time"])
    if not weights.any():
        anchors = anchors[:0]
    by_length = np.argsort(lasts - firsts, kind="stable")
    drawn = by_length[systematic(weights[by_length], len(anchors) * width, random)]
    drawn = random.permuted(drawn.reshape(width, -1), axis=1).T.ravel()  # each slot gets short ones and long ones
    lengths = (lasts - firsts + 1)[drawn]
    owners, places = np.repeat(np.arange(len(drawn)), lengths), runs(firsts[drawn], lengths)
    slots = Slots(np.full(len(anchors), VANISHED), anchors)
    return Candidates(
        slots, width, owners, places, starts[owners // width] + times[places] - times[firsts[drawn]][owners]
    )


def _mixed(of_sample: Floats, of_survivors: Floats, n_steps: Ints, loss: Loss) -> Floats:
    """Return the weights of the sample's sessions, followed by those of the survivors.

    For each length, up to _OWN_SHARE of the sample's weight moves to the survivors of that length. Less moves the
    likelier they are to have lost a view. `n_steps` has each session's number of views less one.
    """
    kept = np.prod([1 - cause.lost for cause in loss.causes if not cause.takes_visitors])
    theirs, own = np.split(n_steps, [len(of_sample)])
    wanted, offered = (
        np.bincount(*each, n_steps.max(initial=0) + 1) for each in ((theirs, of_sample), (own, of_survivors))
    )
    shares = _OWN_SHARE * kept ** np.arange(len(wanted)) * (offered > 0)
    return np.append(
        of_sample * (1 - shares)[theirs], of_survivors * (shares * wanted / np.maximum(offered, 1e-9))[own]
    )


def systematic(weights: Floats | Flags, count: float, random: np.random.Generator) -> Ints:
    """Draw `count` places, rounded at random, evenly spaced along the cumulative weights."""
    totals, points = np.cumsum(weights), np.arange(random.random(), count)
    return (
        np.minimum(np.searchsorted(totals, points * (totals[-1] / count)), len(totals) - 1)
        if len(points)
        else points.astype(int)
    )
