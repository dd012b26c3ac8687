"""Fitting, on a bounded sample of visitors, all that the partitions need to repair their streams."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from krimp_spark.errors import InputError, TooLittleData
from krimp_spark.logs.repair import recovery
from krimp_spark.logs.repair.backtests import Backtest, apart_from, backtests
from krimp_spark.logs.repair.checking import CheckedGap
from krimp_spark.logs.repair.donors import learn_donors
from krimp_spark.logs.repair.iteration import TRUSTED_WITNESSES, anchored, iterated
from krimp_spark.logs.repair.losses import Loss, Stretches
from krimp_spark.logs.repair.records import LOGGED, Records, Texts, first_views, where
from krimp_spark.logs.repair.splicing import Arrivals, LossModel
from krimp_spark.logs.sessions.rows import ASSET, VIEW
from krimp_spark.logs.traffic.figures import Counting
from krimp_spark.settings.logs import Gap

_SLOTS = 250_000  # to learn from, for each of up to four losses
_ENOUGH_VIEWS, _LEAST_SESSIONS = 8_000, 20
_CACHED_SHARE, _LEAST_WITNESSES = 0.02, 200


class RepairModel(NamedTuple):
    texts: Texts
    sample: Records  # whole streams' views
    losses: list[LossModel]
    backtests: list[list[Backtest]]  # for each loss
    n_iterations: int = 0  # if the sample had to be repaired first


def fit(
    records: Records,
    texts: Texts,
    known: Sequence[tuple[Loss, Arrivals | None]],
    counting: Counting,
    random: np.random.Generator,
) -> RepairModel:
    """`records` are the sampled visitors' streams, intact or not. `known` has each loss, and a total one's forecast."""
    rules, (losses, arrivals) = counting.rules, zip(*known, strict=True)
    damaged = Stretches.of([span for loss in losses for span in zip(*loss.stretches, strict=True)])
    whole, n_iterations, effective = where(records, apart_from(records, damaged, rules)), 0, list(losses)
    partial = [loss for loss in losses if all(cause.lost < 1 for cause in loss.causes)]
    if partial and np.sum(whole["kind"] == VIEW) < min(_ENOUGH_VIEWS, np.sum(records["kind"] == VIEW) / 5):
        base = max(partial, key=lambda loss: loss.stretches.hold(records["time"]).sum())
        others = Stretches.of(
            [span for loss in losses if loss is not base for span in zip(*loss.stretches, strict=True)]
        )
        whole, lesser, n_iterations = iterated(
            where(records, apart_from(records, others, rules)), texts, base, rules, random
        )
        effective = [lesser if loss is base else loss for loss in losses]
    sample, models, tests = where(whole, whole["kind"] == VIEW), [], []
    whole["origin"] = LOGGED  # backtests take a repaired sample for the truth
    for loss, learned, own_arrivals in zip(losses, effective, arrivals, strict=True):
        _check_enough(sample, loss, counting)
        whole["sections"] |= recovery.lost_with_their_pages(whole, records, texts, loss)
        donors = learn_donors(whole, texts, learned, rules, _SLOTS // (1 + len(losses) // 4), random)
        if n_iterations:
            donors = donors if learned is loss else anchored(donors, sample, learned, rules)
            donors = donors._replace(recovered_shares=TRUSTED_WITNESSES)
        models.append(LossModel(loss, donors, own_arrivals))
        tests.append(backtests(whole, texts, learned, counting, 1 + len(losses) // 4, random))
    return RepairModel(texts, sample, models, tests, n_iterations)


def lost_by_referrers(records: Records, texts: Texts, idle: int) -> CheckedGap:
    """Estimate the share of the lines that were lost, as that of the pages which assets name and the log lacks."""
    is_witness = (records["kind"] == ASSET) & (records["source"] >= 0)
    is_witness &= np.append(
        True, (np.diff(records["source"]) != 0) | (np.diff(records["stream"]) != 0) | ~is_witness[:-1]
    )
    if is_witness.sum() < _LEAST_WITNESSES:
        raise InputError(
            "A gap without times needs lost, the share of the lines that were lost. It can be estimated only "
            "where requests for assets name their pages as referrers."
        )
    unexplained = np.mean(recovery.explanations(records, len(texts.page_hashes), idle)[is_witness] < 0)
    lost = float(np.clip((unexplained - _CACHED_SHARE) / (1 - _CACHED_SHARE), 0.01, 0.98))
    return CheckedGap(Gap(lost=round(lost, 3)), 0.04 / (lost * (1 - lost)))


def _check_enough(sample: Records, loss: Loss, counting: Counting) -> None:
    sessions = np.cumsum(first_views(sample, counting.rules))
    if (n_sessions := len(np.unique(sessions[loss.chances_to_survive(sample) < 1]))) < _LEAST_SESSIONS:
        raise TooLittleData(
            f"Outside the gaps, only {n_sessions} session(s) have the pages that were lost, and {_LEAST_SESSIONS} are "
            "needed to learn from. Add the logs of days that are whole."
        )
