"""Calibrating the candidates to what the log itself says of each page's total, as raking does.

Where a share l of the lines was lost, a page with n logged views has lost about n * l / (1 - l). That is unbiased but
noisy. What the donors expect is steady, but blind to how this day differs. Each page's target lies between the two,
and nearer to its own count the larger that is.
"""

import numpy as np

from krimp_spark.kernels.arrays import Floats, Ints, Words
from krimp_spark.kernels.hashing import combined
from krimp_spark.logs.repair.candidates import Candidates
from krimp_spark.logs.repair.losses import Loss
from krimp_spark.logs.repair.records import LOGGED, Records, where
from krimp_spark.logs.window import DAY

N_HASHED = 262_139  # cells; a prime spreads hashes evenly
_ROUNDS = 12
_SHIFTS = np.geomspace(0.01, 3, 12)  # the possible variances of a page's total around the donors', relative to it


def cells_of(pages: Words, times: Ints) -> Ints:
    """Number each pair of a page and a day. Few pairs share a number, and those are merely calibrated together."""
    return (combined(pages, (times // DAY).astype(np.uint64)) % np.uint64(N_HASHED)).astype(np.int64)


def calibrated_weights(
    candidates: Candidates, material: Records, views: Records, loss: Loss, n_shards: float
) -> Floats:
    """Return a weight for each candidate. Those of a slot add up to 1. The views are one of `n_shards` like parts."""
    n_candidates, width = len(candidates.slots.kinds) * candidates.width, candidates.width
    weights, seen = np.full(n_candidates, 1 / width), where(views, loss.stretches.hold(views["time"]))
    chances, seen_chances = loss.chances_to_survive(material)[candidates.places], loss.chances_to_survive(seen)
    # Nothing is known of the total of a page that was lost completely.
    owners, is_partial = candidates.owners[chances > 0], (seen_chances > 0) & (seen_chances < 1)
    if not len(owners) or not is_partial.any():
        return weights
    seen, seen_chances = where(seen, is_partial), seen_chances[is_partial]
    drawn = cells_of(material["page"][candidates.places], candidates.times)[chances > 0]
    names, cells = np.unique(np.append(drawn, cells_of(seen["page"], seen["time"])), return_inverse=True)
    cells, seen_cells, n_cells = cells[: len(drawn)], cells[len(drawn) :], len(names)
    odds = np.zeros(n_cells)
    odds[cells], odds[seen_cells] = 1 / chances[chances > 0] - 1, 1 / seen_chances - 1
    is_logged = seen["origin"] == LOGGED
    logged, recovered = (np.bincount(seen_cells, own, n_cells).astype(float) for own in (is_logged, ~is_logged))
    expected = np.bincount(cells, weights[owners], n_cells).astype(float)
    targets = _targets(expected, logged * odds - recovered, recovered, odds, n_shards)

    lengths, tilts, stretch = np.bincount(owners, minlength=n_candidates), np.zeros(n_cells), 0.0
    sizes = np.minimum(lengths, 30)  # so that no single very long candidate takes over
    for _ in range(_ROUNDS):
        found = np.bincount(cells, weights[owners], n_cells)
        shortfall = targets.sum() / found.sum()
        tilts += np.log((targets + 0.3) / (shortfall * found + 0.3)) * 0.8
        by_slot = [(weights * own).reshape(-1, width).sum(axis=1) for own in (lengths * sizes, lengths, sizes)]
        stretch += np.clip(
            (targets.sum() - found.sum()) / max(np.sum(by_slot[0] - by_slot[1] * by_slot[2]), 1), -0.2, 0.2
        )
        scores = np.bincount(owners, tilts[cells], n_candidates) / np.sqrt(np.maximum(lengths, 1)) + stretch * sizes
        scores = scores.reshape(-1, width)
        scores = np.exp(scores - scores.max(axis=1, keepdims=True))
        weights = (scores / scores.sum(axis=1, keepdims=True)).ravel()
    return weights


def _targets(expected: Floats, implied: Floats, recovered: Floats, odds: Floats, n_shards: float) -> Floats:
    """Shrink the numbers that the logged counts imply towards those that the donors expect, by empirical Bayes."""
    usual = np.maximum((expected + np.maximum(implied, 0)) / 2, 0.3)
    noise = (usual + recovered) * odds + usual
    variances = noise + _SHIFTS[:, None] * usual**2
    shift = _SHIFTS[np.argmin(np.sum(np.log(variances) + (implied - expected) ** 2 / variances, axis=1))]
    trust = 1 - (noise - usual) / (noise + n_shards * shift * usual**2)
    targets = np.maximum(expected + trust * (implied - expected), 0)
    trust_in_total = 1 / (1 + np.sum(noise - usual) / (n_shards * (0.1 * max(expected.sum(), 1)) ** 2))
    total = expected.sum() + trust_in_total * (implied.sum() - expected.sum())
    return targets * max(total, 0) / max(targets.sum(), 1e-9)
