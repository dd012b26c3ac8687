"""Repairing where too little is intact to learn from, as Krimp Minimisation does: each repair is the next sample.

The damaged streams themselves are the first sample. Left alone, the iterations drift, since nothing in the log
contradicts a wrong number of short sessions. So the sessions that vanished are held to what `lengths.py` estimates.
Each repair is damaged again, and the iterations stop once that no longer comes nearer to the log.
"""

import numpy as np

from krimp_spark.kernels.arrays import Floats
from krimp_spark.logs.repair.donors import Donors, learn_donors, sizes_of
from krimp_spark.logs.repair.lengths import LENGTHS, true_lengths
from krimp_spark.logs.repair.losses import WHOLE_SITE, Cause, Loss
from krimp_spark.logs.repair.records import LOGGED, Records, Texts, first_views, where
from krimp_spark.logs.repair.recovery import with_recovered
from krimp_spark.logs.repair.splicing import LossModel, repaired
from krimp_spark.logs.sessions.building import SessionRules, bounds

TRUSTED_WITNESSES = np.array([0.8, 0.95])  # of clicks and of assets, where no whole log can show the share
_MOST_ITERATIONS, _PATIENCE, _SLOTS = 20, 4, 40_000
_SIZE_STEPS, _PAUSE_STEPS = (2, 3, 4, 6, 10, 20), (0.03, 0.1, 0.3, 1, 2, 4)
_CHECKS = 6


def iterated(
    damaged: Records, texts: Texts, loss: Loss, rules: SessionRules, random: np.random.Generator
) -> tuple[Records, Loss, int]:
    """Return the repaired views, the loss that is left after recovery, and the number of iterations that were kept."""
    views = with_recovered(damaged, texts, [(loss, TRUSTED_WITNESSES)], rules.idle, random)
    loss, views["source"], views["arrival"] = _after_recovery(loss, views), -1, 0
    views["origin"] = LOGGED
    wanted, sample, misfits, best = _shape(views, rules), views, [], (np.inf, views, 0)
    for number in range(1, _MOST_ITERATIONS + 1):
        donors = anchored(learn_donors(sample, texts, loss, rules, _SLOTS, random), sample, loss, rules)
        sample = repaired(views, texts, sample, [LossModel(loss, donors)], rules, 1.0, random)
        again = np.mean([_shape(where(sample, loss.survivors(sample, random)), rules) for _ in range(_CHECKS)], axis=0)
        misfits.append(np.sum((again - wanted) ** 2 / (wanted + 1)))
        if (misfit := np.mean(misfits[-3:])) < best[0]:
            best = misfit, sample, number
        if number >= best[2] + _PATIENCE:
            break
    return best[1], loss, best[2]


def anchored(donors: Donors, sample: Records, loss: Loss, rules: SessionRules) -> Donors:
    """Give the vanished sessions the number and the lengths that the survivors imply, for a share of all lines."""
    (section, lost, takes_visitors), *others = loss.causes
    if section != WHOLE_SITE or takes_visitors or others:
        return donors
    # The last repair shows which survivors belong to one session, though the loss split it.
    firsts, lasts = bounds(first_views(sample, rules))
    n_survivors = np.add.reduceat(sample["origin"] == LOGGED, firsts)[loss.stretches.hold(sample["time"][firsts])]
    vanished = true_lengths(n_survivors[n_survivors > 0], lost) * lost**LENGTHS
    places = np.minimum(lasts - firsts, len(LENGTHS) - 1)
    drawn = np.bincount(places, donors.vanished_weights, len(LENGTHS))
    views = where(sample, sample["origin"] == LOGGED)
    is_first = first_views(views, rules)
    n_expected = donors.vanished_rates[sizes_of(is_first)] @ loss.stretches.hold(views["time"][is_first])
    return donors._replace(
        vanished_weights=donors.vanished_weights * (vanished / np.maximum(drawn, 1e-9))[places],
        vanished_rates=donors.vanished_rates * vanished.sum() / max(n_expected, 1e-9),
    )


def _after_recovery(loss: Loss, views: Records) -> Loss:
    """Recovered views count as logged ones, of a smaller loss."""
    within = where(views, loss.stretches.hold(views["time"]))
    gain = len(within) / max(np.sum(within["origin"] == LOGGED), 1)

    def smaller(cause: Cause) -> Cause:
        return cause if cause.takes_visitors else cause._replace(lost=max(1 - (1 - cause.lost) * gain, 0.01))

    return loss._replace(causes=(smaller(loss.causes[0]), *loss.causes[1:]))


def _shape(views: Records, rules: SessionRules) -> Floats:
    """Count the sessions by their number of views, and the pauses by their length."""
    firsts, lasts = bounds(first_views(views, rules))
    sizes = np.searchsorted(_SIZE_STEPS, lasts - firsts + 1, "right")
    pauses = np.searchsorted(_PAUSE_STEPS, np.diff(views["time"])[np.diff(views["stream"]) == 0] / rules.idle)
    return np.concatenate([np.bincount(own, minlength=len(_SIZE_STEPS) + 1) for own in (sizes, pauses)]).astype(float)
