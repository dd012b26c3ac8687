"""Learning what a loss takes, by amputing whole streams in the same way many times over.

What is then missing in each slot is filed under the slot's contexts, as a donor. "Nothing" is a donor too. Sessions
that vanish whole are kept apart, with the rate at which they vanish for each session that survives.
The package's docstring explains the words.
"""

from typing import NamedTuple

import numpy as np

from krimp_spark.kernels.arrays import Flags, Floats, Ints, Words, starts_of
from krimp_spark.logs.repair import recovery
from krimp_spark.logs.repair.losses import ALWAYS, Loss, Stretches
from krimp_spark.logs.repair.records import Records, Texts, first_views, where
from krimp_spark.logs.repair.slots import BEFORE, BETWEEN, REACH, contexts, edge_distances, slots_of
from krimp_spark.logs.sessions.building import SessionRules, bounds
from krimp_spark.logs.sessions.rows import ASSET, VIEW
from krimp_spark.logs.window import DAY

N_SIZES = 6  # surviving sessions are classed by their number of views, up to this many
_LEAST_ROUNDS, _MOST_ROUNDS = 4, 60
_LONGEST_OUTAGE = 3 * 3600  # as amputed, in seconds; its edges are what is learned from


class Level(NamedTuple):
    """The donors of each context, at one level of exactness."""

    keys: Words  # ascending
    starts: Ints  # [key]: where its donors start in `donors`
    donors: Ints  # the shortest of a context come first


class Donors(NamedTuple):
    """Donor `d` is the views `places[starts[d]:starts[d + 1]]` of the sample."""

    starts: Ints
    places: Ints
    times: Ints  # [donor]: that of its slot's anchor
    pauses: Ints  # [donor]: between its slot's two views
    repeats: Ints  # like `places`: 1 for a view of the anchor's own page, 2 for one of the next view's, or else 0
    levels: list[Level]
    n_rounds: float  # how often a view of the sample was amputed, on average
    recovered_shares: Floats  # see `with_recovered`
    vanished_rates: Floats  # [size]: how many sessions vanish for each surviving one with so many views
    vanished_weights: Floats  # [session of the sample]: how often it vanishes
    returning_share: float  # of the vanished sessions, those whose visitor is seen on that day all the same


class _Amputation(NamedTuple):
    """One round's slots and counts."""

    keys: Words  # [level, slot]
    lengths: Ints
    places: Ints
    times: Ints
    pauses: Ints
    repeats: Ints
    witnesses: Floats  # a row for clicks and one for assets, each with the number that were right and that of all
    sessions: Floats  # a row for each size, with the number that vanished and the number that survived
    vanished: Floats  # the number of vanished sessions whose visitor was seen that day, and that of all


def learn_donors(
    sample: Records, texts: Texts, loss: Loss, rules: SessionRules, budget: int, random: np.random.Generator
) -> Donors:
    """`sample` has whole streams, with their traces. About `budget` slots are learned from."""
    is_view = sample["kind"] == VIEW
    views = where(sample, is_view)
    is_first = first_views(views, rules)
    firsts, sessions = bounds(is_first)[0], np.cumsum(is_first) - 1
    weights, vanishing = _relevance(views["time"][firsts], loss), loss.chances_to_vanish(views, firsts)
    # A total loss has slots only at its edges, which is roughly a tenth of the views.
    n_surviving = len(views) / 10 if loss.is_total else loss.chances_to_survive(views) @ weights[sessions]
    n_rounds = int(np.clip(budget / max(n_surviving, 1), _LEAST_ROUNDS, _MOST_ROUNDS))
    # A trace goes with the session of the view before it. Less relevant sessions take part in fewer rounds.
    view_of = np.maximum(np.cumsum(is_view) - 1, 0)
    turns, rounds = random.random(len(firsts)), []
    for number in range(n_rounds):
        takes_part = (turns + number / n_rounds) % 1 < weights
        own = takes_part[sessions[view_of]]
        amputation = _amputed(where(sample, own), texts, _as_amputed(loss, views, random), rules, random)
        rounds.append(amputation._replace(places=view_of[own & is_view][amputation.places]))
    keys, lengths, places, times, pauses, repeats = (
        np.concatenate(part, axis=-1) for part in list(zip(*rounds, strict=True))[:6]
    )
    witnesses, counts, vanished = (np.sum(part, axis=0) for part in list(zip(*rounds, strict=True))[6:])
    starts = starts_of(lengths)
    # Donors are sorted by length and first page, so that evenly spaced draws among them differ.
    by_content = np.lexsort((np.append(views["page"][places], np.uint64(0))[starts[:-1]], lengths))
    return Donors(
        starts.astype(np.int32),
        places.astype(np.int32),
        times,
        pauses.astype(np.int32),
        repeats.astype(np.int8),
        [_level(own, by_content) for own in keys],
        n_rounds=n_rounds * float(weights.mean()),
        # Both ratios are smoothed by one made-up observation: a right witness, and a session with the overall rate.
        recovered_shares=(witnesses[:, 0] + 1) / (witnesses[:, 1] + 1),
        vanished_rates=(counts[:, 0] + counts[:, 0].sum() / (1 + counts[:, 1].sum())) / (counts[:, 1] + 1),
        vanished_weights=weights * vanishing,
        returning_share=float(vanished[0] / max(vanished[1], 1)),
    )


def sizes_of(is_first: Flags) -> Ints:
    """Return the class of each session's number of views, from 0."""
    firsts, lasts = bounds(is_first)
    return np.minimum(lasts - firsts, N_SIZES - 1)


def _relevance(times: Ints, loss: Loss) -> Floats:
    """Sessions tell more of a loss the nearer they are to it, or to its hours on another day. The most is 1."""
    starts, lengths = loss.stretches.starts % DAY, loss.stretches.ends - loss.stretches.starts
    hours = Stretches.of([(at, at + length) for at, length in zip(starts, lengths, strict=True)])
    at_its_hours = hours.hold(times % DAY) | hours.hold(times % DAY + DAY)
    weights = (0.25 + np.exp(-loss.stretches.distance(times) / (DAY / 2))) * (1 + at_its_hours)
    return weights / weights.max(initial=0)


def _as_amputed(loss: Loss, views: Records, random: np.random.Generator) -> Loss:
    """A partial loss is applied throughout. A total one is applied for some hours at a time."""
    if not loss.is_total:
        return loss._replace(stretches=ALWAYS)
    length = min(int(np.median(loss.stretches.ends - loss.stretches.starts)), _LONGEST_OUTAGE)
    period = length + _LONGEST_OUTAGE
    starts = np.unique(views["time"] // period) * period + random.integers(period)
    return loss._replace(stretches=Stretches(starts, starts + length))


def _amputed(whole: Records, texts: Texts, loss: Loss, rules: SessionRules, random: np.random.Generator) -> _Amputation:
    is_visible = loss.survivors(whole, random)
    was_recovered, witnesses = _recovered(whole, is_visible, texts, loss, rules.idle)
    is_view = whole["kind"] == VIEW
    truth, is_visible = where(whole, is_view), (is_visible | was_recovered)[is_view]
    # Nothing tells the referrer of a recovered view.
    truth["source"][was_recovered[is_view]], truth["arrival"][was_recovered[is_view]] = -1, 0
    is_first, views = first_views(truth, rules), where(truth, is_visible)
    sessions, slots = np.cumsum(is_first) - 1, slots_of(views, rules.idle)
    survives = np.bincount(sessions, is_visible) > 0

    # A lost view lies in the slot after the survivor before it, if that is of its session or the slot is BETWEEN.
    # Otherwise it lies in the first slot of the survivor after it. `owners` has that slot for each lost view.
    lost, survivors = np.flatnonzero(~is_visible & survives[sessions]), np.flatnonzero(is_visible)
    later = np.searchsorted(survivors, lost)
    last_slot = np.flatnonzero(slots.kinds != BEFORE)  # [survivor]
    follows = (later > 0) & (sessions[survivors[later - 1]] == sessions[lost])
    follows |= (later > 0) & (slots.kinds[last_slot[later - 1]] == BETWEEN)
    owners = np.where(follows, last_slot[later - 1], np.searchsorted(slots.anchors, later))

    distances = edge_distances(views, slots, loss.stretches, rules.idle)
    is_near = np.abs(distances) <= REACH * rules.idle
    near = slots.take(np.flatnonzero(is_near))
    anchors, is_between = slots.anchors[owners], slots.kinds[owners] == BETWEEN
    is_repeat = [truth["page"][lost] == views["page"][own] for own in (anchors, anchors + is_between)]
    return _Amputation(
        np.array(list(contexts(views, near, distances[is_near], rules.idle))),
        np.bincount(owners, minlength=len(is_near))[is_near],
        lost[is_near[owners]],
        views["time"][near.anchors],
        near.pauses(views),
        np.select(is_repeat, [1, 2])[is_near[owners]],
        witnesses,
        *_vanishing(truth, is_first, is_visible, loss, rules),
    )


def _recovered(whole: Records, is_logged: Flags, texts: Texts, loss: Loss, idle: int) -> tuple[Flags, Floats]:
    """Return which lost views the surviving requests prove, and how many of the witnesses are right."""
    is_recovered, counts = np.zeros(len(whole), bool), np.zeros((2, 2))
    if (whole["source"] >= 0).any():
        places = np.flatnonzero(is_logged)[recovery.witnesses(where(whole, is_logged), texts, loss, idle)[0]]
        proven, by_asset = (
            recovery.explanations(whole, len(texts.page_hashes), idle)[places],
            whole["kind"][places] == ASSET,
        )
        is_true = (proven >= 0) & ~is_logged[proven]
        is_recovered[proven[is_true]] = True
        counts = np.column_stack([np.bincount(by_asset, own, 2) for own in (is_true, None)])
    return is_recovered, counts


def _vanishing(
    truth: Records, is_first: Flags, is_visible: Flags, loss: Loss, rules: SessionRules
) -> tuple[Floats, Floats]:
    """Count the vanished sessions by the class of surviving session that stands for them, and those that return.

    A session that vanishes with chance v is seen with chance 1 - v, so when seen it stands for v / (1 - v) others.
    """
    if not is_visible.any():
        return np.zeros((N_SIZES, 2)), np.zeros(2)
    firsts, sessions, views = bounds(is_first)[0], np.cumsum(is_first) - 1, where(truth, is_visible)
    chances, has_vanished = loss.chances_to_vanish(truth, firsts), np.bincount(sessions, is_visible) == 0
    is_first_seen = first_views(views, rules)
    parents, sizes = sessions[is_visible][is_first_seen], sizes_of(is_first_seen)
    odds = np.divide(chances, 1 - chances, out=np.zeros(len(chances)), where=chances < 1)
    # A session that the loss cut in pieces splits its odds among them. Those that must vanish are spread over all.
    shares = odds[parents] / np.bincount(parents)[parents]
    shares += np.sum(has_vanished & (chances == 1)) / len(parents)
    shares *= has_vanished.sum() / max(shares.sum(), 1e-9)  # recovery saves some that would have vanished
    visits = truth["visitor"][firsts] + truth["time"][firsts] // DAY
    n_returning = has_vanished.sum() - len(np.setdiff1d(visits[has_vanished], visits[~has_vanished]))
    counts = np.column_stack([np.bincount(sizes, own, N_SIZES) for own in (shares, None)]).astype(float)
    return counts, np.array([n_returning, has_vanished.sum()], float)


def _level(keys: Words, by_content: Ints) -> Level:
    donors = by_content[np.argsort(keys[by_content], kind="stable")]
    starts = np.flatnonzero(np.append(True, np.diff(keys[donors]) != 0))[: len(keys)]
    return Level(keys[donors[starts]], np.append(starts, len(keys)).astype(np.int32), donors.astype(np.int32))
