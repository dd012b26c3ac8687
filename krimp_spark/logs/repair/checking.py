"""Holding the declared gaps against the log: which apply, how much each lost, and which the log contradicts."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np

from krimp_spark.errors import InputError
from krimp_spark.kernels.arrays import Flags
from krimp_spark.logs.profiles import LogProfile
from krimp_spark.logs.repair.finding import Rename
from krimp_spark.logs.repair.forecasts import forecast
from krimp_spark.logs.repair.losses import Stretches, sections_of
from krimp_spark.logs.repair.volumes import Series, Timeline
from krimp_spark.settings.logs import Gap

_STRAY_VIEWS, _STRAY_SHARE = 10, 0.1  # a total loss may leave so many, since its edges are seldom known exactly
_LEAST_LOST, _MOST_LOST = 0.02, 0.98


class CheckedGap(NamedTuple):
    gap: Gap  # with a number for `lost`
    doubt: float = 0.0  # the standard error of what was lost, relative to it


class Checked(NamedTuple):
    gaps: list[CheckedGap]
    outside: list[Gap]  # those that lie beyond the log
    unknown_paths: list[str]  # those that no page matches


def stated_gaps(profiles: Mapping[str, LogProfile]) -> list[Gap]:
    """Return the sampling that the lines themselves state: as a share that was kept, or as one line in so many."""
    spans = defaultdict(list)
    for profile in (own for own in profiles.values() if own.n_views):
        rates = {
            text: float(text) for text in profile.sample_rates if text.replace(".", "", 1).isdecimal() and float(text)
        }
        n_sent = sum(profile.sample_rates[text] * (max(rate, 1 / rate) - 1) for text, rate in rates.items())
        spans[round(n_sent / (n_sent + profile.n_views), 3)].append((profile.span.start, profile.span.end + 1))
    if len(spans) == 1:
        return [Gap(lost=lost) for lost in spans if lost]
    return [
        Gap(start=datetime.fromtimestamp(start, UTC), end=datetime.fromtimestamp(end, UTC), lost=lost)
        for lost, own in spans.items()
        for start, end in (np.transpose(Stretches.of([(a, b + 600) for a, b in own])) - [0, 600]).tolist()
        if lost
    ]


def check_gaps(
    gaps: Sequence[Gap], timeline: Timeline, renames: Sequence[Rename], from_referrers: Callable[[], CheckedGap]
) -> Checked:
    """`from_referrers` estimates the share of a log that is always sampled."""
    checked, sections = Checked([], [], []), sections_of(gaps)
    for gap in gaps:
        counts = (
            timeline.counts(Series.VIEWS)
            if gap.whole_site
            else timeline.counts(Series.DECLARED, str(sections.index(gap.paths)))
        )
        stretch = timeline.during(*gap.seconds) & timeline.is_covered
        if not gap.start and gap.lost in (None, "auto"):
            estimate = from_referrers()
            checked.gaps.append(estimate._replace(gap=gap.model_copy(update={"lost": estimate.gap.lost})))
        elif not stretch.any() and not (
            timeline.starts[0] <= gap.seconds[0] < timeline.starts[timeline.is_covered][-1]
        ):
            checked.outside.append(gap)
        elif not counts.any():
            checked.unknown_paths.extend(gap.paths)
        else:
            _refuse_rename(gap, renames)
            checked.gaps.append(_against_the_log(gap, counts, stretch, gaps, timeline))
    return checked


def described(gap: Gap) -> str:
    what = "the whole site" if gap.whole_site else ", ".join(gap.paths)
    return f"The gap of {what}" + (f" from {gap.start.isoformat()}" if gap.start else "")


def usable_slots(gaps: Sequence[Gap], timeline: Timeline) -> Flags:
    """Return the slots that no gap with times touches. One without times lowers all slots alike."""
    return timeline.is_covered & ~np.any([timeline.during(*gap.seconds) for gap in gaps if gap.start], axis=0)


def _refuse_rename(gap: Gap, renames: Sequence[Rename]) -> None:
    for old, new, silence in renames:
        if old in gap.paths and silence.seconds[0] < gap.seconds[1] and gap.seconds[0] < silence.seconds[1]:
            raise InputError(
                f"{described(gap)} is no loss: {new} appears as {old} falls silent, with the same pages below it. "
                "The section was renamed, and its views are all in the log. Remove the gap."
            )


def _against_the_log(
    gap: Gap, counts: np.ndarray, stretch: Flags, gaps: Sequence[Gap], timeline: Timeline
) -> CheckedGap:
    expected = forecast(counts, usable_slots(gaps, timeline), stretch, timeline) if gap.start else None
    overlaps = any(
        other is not gap and other.start and (timeline.during(*other.seconds) & stretch).any() for other in gaps
    )
    n_logged, n_expected = counts[stretch].sum(), expected.counts.sum() if expected else 0
    if gap.lost == "auto":
        if not expected or overlaps or n_expected < 10 * _STRAY_VIEWS:
            raise InputError(
                f"{described(gap)} has too little to compare with, so its share cannot be estimated. Give lost."
            )
        lost = float(np.clip(1 - n_logged / n_expected, _LEAST_LOST, 1 if not n_logged else _MOST_LOST))
        return CheckedGap(gap.model_copy(update={"lost": round(lost, 3)}), expected.error / lost * (lost < 1))
    if gap.share == 1:
        # The first and the last slot may hold views from outside the gap.
        inner = stretch & np.roll(stretch, 1) & np.roll(stretch, -1)
        is_contradicted = counts[inner].sum() > max(_STRAY_VIEWS, _STRAY_SHARE * n_expected)
    else:
        most = n_expected * (1 - gap.share) * np.exp(3 * expected.error) if expected else np.inf
        is_contradicted = n_logged > max(most, n_expected * (1 - gap.share / 3)) + 3 * np.sqrt(n_logged) + _STRAY_VIEWS
    if is_contradicted:
        usually = f", where comparable hours suggest {n_expected:,.0f}" if expected else ""
        raise InputError(
            f"{described(gap)} says that {gap.share:.0%} was lost, but the log has {n_logged:,.0f} views "
            f"there{usually}. Check its times and their offsets, or give the share that was lost: a number, or "
            'lost = "auto".'
        )
    return CheckedGap(gap.model_copy(update={"lost": gap.share}))
