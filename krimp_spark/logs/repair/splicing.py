"""Repairing damaged streams from a model: recover, draw candidates, calibrate, choose, and splice."""

from typing import NamedTuple

import numpy as np

from krimp_spark.kernels.arrays import Floats, Ints
from krimp_spark.logs.repair import candidates
from krimp_spark.logs.repair.balancing import balanced_choice
from krimp_spark.logs.repair.calibration import calibrated_weights
from krimp_spark.logs.repair.candidates import VANISHED, Candidates
from krimp_spark.logs.repair.donors import Donors
from krimp_spark.logs.repair.losses import Loss
from krimp_spark.logs.repair.records import (
    ENTRY_TEXTS,
    IMPUTED,
    RECOVERED,
    Records,
    Texts,
    first_views,
    in_order,
    joined,
    where,
)
from krimp_spark.logs.repair.recovery import with_recovered
from krimp_spark.logs.repair.slots import BEFORE
from krimp_spark.logs.sessions.building import SessionRules

_MOST_WIDTH, _LEAST_WIDTH, _CANDIDATE_VIEWS = 24, 4, 2_000_000


class Arrivals(NamedTuple):
    """How many sessions are expected to start in each slot of time, and to end before anything is logged again."""

    starts: Ints  # seconds since 1970
    width: int
    counts: Floats


class LossModel(NamedTuple):
    loss: Loss
    donors: Donors
    arrivals: Arrivals | None = None  # of a total loss


def repaired(
    records: Records,
    texts: Texts,
    sample: Records,
    models: list[LossModel],
    rules: SessionRules,
    share: float,
    random: np.random.Generator,
) -> Records:
    """Return the views of whole streams, given damaged ones that are a `share` of all. `sample` has views only."""
    views = with_recovered(records, texts, [(m.loss, m.donors.recovered_shares) for m in models], rules.idle, random)
    if not sample["arrival"].any():  # no donor has a referrer, so no context that rests on one would be found
        views["source"], views["arrival"] = -1, 0
    parts, ranks = [views], list[Ints]([3 * np.arange(len(views)) + 1])
    material = joined([sample, views])
    for model in models:
        drawn = _candidates(views, sample, model, rules, share, random).within(model.loss)
        weights = calibrated_weights(drawn, material, views, model.loss, 1 / share)
        chosen = balanced_choice(drawn, weights, material, views, rules.idle, random)
        new, places = _spliced(drawn, chosen, material, views, model.donors, random)
        parts, ranks = [*parts, new], [*ranks, places]
    return _with_entries(in_order(joined(parts), np.concatenate(ranks)), sample, rules, random)


def _candidates(
    views: Records, sample: Records, model: LossModel, rules: SessionRules, share: float, random: np.random.Generator
) -> Candidates:
    loss, donors, arrivals = model
    parents: tuple[Ints, Ints]
    if arrivals:
        slots = candidates.systematic(arrivals.counts, share * arrivals.counts.sum(), random)
        starts = arrivals.starts[slots] + random.integers(arrivals.width, size=len(slots))
        parents, n_lost = (random.integers(max(len(views), 1), size=len(slots)), starts), 4.0 * len(slots)
    else:
        parents = candidates.surviving_parents(views, donors, loss, rules, random)
        n_lost = loss.stretches.hold(views["time"]).sum() * (1 + len(donors.places) / max(len(donors.times), 1))
    width = int(np.clip(_CANDIDATE_VIEWS // (n_lost + 1), _LEAST_WIDTH, _MOST_WIDTH))
    vanished = candidates.for_vanished(parents, views, sample, donors, loss, rules, width, random)
    return candidates.for_slots(views, sample, donors, loss, rules.idle, width, random).then(vanished)


def _spliced(
    drawn: Candidates, chosen: Ints, material: Records, views: Records, donors: Donors, random: np.random.Generator
) -> tuple[Records, Ints]:
    """Return the chosen candidates' views, and a rank for each that puts it beside its anchor within an instant."""
    kinds, anchors = drawn.slots
    taken = np.flatnonzero(chosen[drawn.owners // drawn.width] == drawn.owners)
    new, slots = material.take(drawn.places[taken]), drawn.owners[taken] // drawn.width
    new["time"], new["origin"], new["source"] = drawn.times[taken], IMPUTED, -1
    # A vanished session is a stream of its own. Most are new visitors', and the others go to the anchor's visitor.
    is_own_stream = kinds == VANISHED
    is_new_visitor = is_own_stream & ((random.random(len(kinds)) >= donors.returning_share) | (not len(views)))
    new["stream"] = new["visitor"] = random.integers(-(2**63), 2**63, len(kinds))[slots]
    for name, is_new in (("stream", is_own_stream), ("visitor", is_new_visitor), ("traits", is_new_visitor)):
        new[name][~is_new[slots]] = views[name][anchors[slots][~is_new[slots]]]
    return new, 3 * anchors[slots] + 2 * (kinds[slots] != BEFORE)


def _with_entries(views: Records, sample: Records, rules: SessionRules, random: np.random.Generator) -> Records:
    """A recovered view has no referrer of its own. Give it that of a session that entered at the same page."""
    recovered, entries = np.flatnonzero(views["origin"] == RECOVERED), where(sample, first_views(sample, rules))
    if len(recovered) and len(entries):
        entries = entries.take(np.argsort(entries["page"], kind="stable"))
        first, end = (np.searchsorted(entries["page"], views["page"][recovered], side) for side in ("left", "right"))
        drawn = random.integers(np.where(first < end, first, 0), np.where(first < end, end, len(entries)))
        for name in ENTRY_TEXTS:
            views[name][recovered] = entries[name][drawn]
    return views
