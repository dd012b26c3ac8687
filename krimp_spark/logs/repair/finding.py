"""Finding the losses that nobody declared: a silent site, a missing server, a quiet section, or a drop in volume."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from enum import StrEnum
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from krimp_spark.kernels import globs
from krimp_spark.kernels.arrays import Flags, Floats
from krimp_spark.logs.deliveries import Absence
from krimp_spark.logs.repair.forecasts import is_weekend, usual
from krimp_spark.logs.repair.silences import Stretch, drops, silences, steps
from krimp_spark.logs.repair.volumes import Series, Timeline
from krimp_spark.logs.window import DAY, HOUR
from krimp_spark.settings.logs import Gap

_LEAST_SECTION, _LEAST_SERVER = 0.01, 0.03  # shares of the views
_LEAST_DROP, _LEAST_SECTION_DROP = 0.22, 0.7
_EDGE_HOURS, LEAST_VIEWS = 1.5, 50


class Sign(StrEnum):
    SILENT_SITE = "the whole site is silent"
    ENDS_EARLY = "the log ends early"
    MISSING_SERVER = "a server's lines are missing"
    MISSING_SOURCE = "a source has delivered no lines"
    QUIET_SECTION = "a section is quiet"
    LOW_VOLUME = "the volume drops"


class Finding(NamedTuple):
    sign: Sign
    gap: Gap
    source: str = ""  # the one that is missing, if that is the sign


class Rename(NamedTuple):
    old: str  # a glob
    new: str
    gap: Gap  # the old section's silence


class Findings(NamedTuple):
    losses: list[Finding]
    renames: list[Rename]


def find_losses(timeline: Timeline, declared: Sequence[Gap]) -> Findings:
    """Return those that no declared gap, and no wider finding, accounts for."""
    views, found = timeline.counts(Series.VIEWS), Findings([], [])
    if views.sum() < LEAST_VIEWS:
        return found

    def note(sign: Sign, gap: Gap) -> None:
        if not any(_covers(wider, gap) for wider in (*declared, *(each.gap for each in found.losses))):
            found.losses.append(Finding(sign, gap))

    def usable() -> Flags:
        gaps = [*declared, *(each.gap for each in found.losses)]
        return timeline.is_covered & ~np.any([timeline.during(*gap.seconds) for gap in gaps if gap.start], axis=0)

    for stretch in _silent_site(views, timeline):
        note(Sign.SILENT_SITE if views[stretch.end :].any() else Sign.ENDS_EARLY, _gap(stretch, timeline))
    for stretch in _missing_servers(views, timeline):
        volumes = timeline.volumes
        unit = "visitor" if volumes.n_on_one_server > 0.8 * volumes.n_long_sessions else "line"
        note(Sign.MISSING_SERVER, _gap(stretch, timeline, unit=unit))
    sections = {
        name: own for name, own in timeline.named(Series.SECTION).items() if own.sum() >= _LEAST_SECTION * views.sum()
    }
    for name, own in sections.items():  # wider sections sort first
        others = views - own
        for stretch in (*silences(own, others, timeline), *_section_drops(own, others, usable(), timeline)):
            gap = _gap(stretch, timeline, paths=(_glob(name),))
            if new := _new_name(name, stretch, sections, timeline):
                found.renames.extend(
                    [] if any(_covers(r.gap, gap) for r in found.renames) else [Rename(_glob(name), _glob(new), gap)]
                )
            elif not any(_covers(rename.gap, gap) for rename in found.renames):
                note(Sign.QUIET_SECTION, gap)
    for stretch in drops(views, usual(views, usable(), timeline), usable(), timeline, _LEAST_DROP):
        if not _is_a_weekend(stretch, timeline):
            note(Sign.LOW_VOLUME, _gap(stretch, timeline))
    return found._replace(losses=sorted(found.losses, key=lambda each: each.gap.seconds))


def with_absences(found: Findings, absences: Iterable[Absence], declared: Sequence[Gap]) -> Findings:
    """Add the missing sources that no declared gap accounts for. They explain any finding that lies within them."""
    missing = []
    for source, span, share in absences:
        start, end = (datetime.fromtimestamp(own, UTC) for own in span)
        gap = Gap(start=start, end=end, lost=max(round(share, 2), 0.01))
        if not any(wider.whole_site and _covers(wider, gap) for wider in declared):
            missing.append(Finding(Sign.MISSING_SOURCE, gap, source))
    others = [each for each in found.losses if not any(_covers(wider.gap, each.gap) for wider in missing)]
    return found._replace(losses=sorted(missing + others, key=lambda each: each.gap.seconds))


def _silent_site(views: Floats, timeline: Timeline) -> Iterator[Stretch]:
    """Without another day to show the nights, only a silence that starts and ends amid traffic counts."""
    expected, n_slots = (
        usual(
            views,
            timeline.is_covered & (views > 0).reshape(len(timeline.days), -1).any(axis=1).repeat(DAY // timeline.width),
            timeline,
        ),
        HOUR // timeline.width,
    )
    level = views.sum() / np.sum(views > 0)
    for stretch in silences(views, np.nan_to_num(expected, nan=level) * timeline.is_covered, timeline):
        sides = [views[max(stretch.first - n_slots, 0) : stretch.first], views[stretch.end : stretch.end + n_slots]]
        is_sudden = max(np.sum(own > 0) for own in sides) >= n_slots / 2
        is_long = (stretch.end - stretch.first) * timeline.width >= 20 * HOUR
        if (is_sudden or is_long) and not _is_a_weekend(stretch, timeline):
            yield stretch


def _missing_servers(views: Floats, timeline: Timeline) -> Iterator[Stretch]:
    """When a server leaves the pool, the others' traffic steps up by its share. When its log is lost, it does not."""
    servers, n_slots = timeline.named(Series.SERVER), int(_EDGE_HOURS * HOUR / timeline.width)
    for own in (own for own in servers.values() if _LEAST_SERVER < own.sum() / views.sum() < 1):
        others = views - own
        bare = steps(others, np.ones(len(views)), timeline.is_covered, n_slots)
        adjusted = steps(others, usual(views, timeline.is_covered & (own > 0), timeline), timeline.is_covered, n_slots)
        changes = np.where(np.isfinite(adjusted), (bare + adjusted) / 2, bare)  # few days show the usual only roughly
        for first, end, _ in silences(own, others, timeline):
            beside = np.r_[max(first - 16 * n_slots, 0) : first, end : min(end + 16 * n_slots, len(own))]
            beside = beside[own[beside] > 0]
            share = own[beside].sum() / views[beside].sum()
            edges = [(first, 1), *([(end, -1)] if end < len(own) and own[end] else [])]
            rises = [sign * changes[at] for at, sign in edges if np.isfinite(changes[at])]
            if share < 0.95 and rises and np.mean(rises) < -np.log1p(-share) / 2:
                yield Stretch(first, end, float(share))


def _section_drops(own: Floats, others: Floats, is_usable: Flags, timeline: Timeline) -> Iterator[Stretch]:
    expected = others * own.sum() / max(others.sum(), 1)
    daily = usual(own, is_usable, timeline)
    for stretch in drops(own, expected, is_usable & (others > 0), timeline, _LEAST_SECTION_DROP):
        during = slice(stretch.first, stretch.end)
        if own[during].sum() < (1 - _LEAST_SECTION_DROP) * np.nansum(daily[during]) and own[during].any():
            yield stretch


def _new_name(old: str, silence: Stretch, sections: dict[str, Floats], timeline: Timeline) -> str | None:
    """A section was renamed if another starts as it falls silent, and most of its views' sub-paths recur there."""
    pages, hour = timeline.volumes.pages, HOUR // timeline.width
    own = {page.removeprefix(old): n for page, n in pages.items() if page.startswith(old) and old.endswith("/")}
    for name, counts in sections.items():
        earlier, during = counts[: max(silence.first - hour, 0)], counts[silence.first : silence.end]
        is_new = len(earlier) and during.any() and earlier.mean() <= 0.05 * during.mean()
        if name != old and is_new and sum(n for rest, n in own.items() if name + rest in pages) > sum(own.values()) / 2:
            return name
    return None


def _is_a_weekend(stretch: Stretch, timeline: Timeline) -> bool:
    """Whether it covers the log's only weekend, and little else. With more of them, `usual` tells."""
    days = timeline.starts[stretch.first : stretch.end] // DAY
    hours = np.sum(is_weekend(days)) * timeline.width / HOUR
    return bool(hours >= 30 and len(days) * timeline.width <= 66 * HOUR and is_weekend(timeline.days).sum() <= 2)


def _glob(section: str) -> str:
    return f"{section}*" if section.endswith("/") and section != "/" else section


def _gap(stretch: Stretch, timeline: Timeline, paths: tuple[str, ...] = (), unit: str = "line") -> Gap:
    starts = timeline.starts
    start, end = (
        datetime.fromtimestamp(int(own), UTC)
        for own in (starts[stretch.first], starts[stretch.end - 1] + timeline.width)
    )
    return Gap.model_validate(
        {"start": start, "end": end, "paths": paths, "lost": round(stretch.lost, 2), "unit": unit}
    )


def _covers(wider: Gap, gap: Gap) -> bool:
    """A gap that has no times covers nothing: what it loses, it loses throughout."""
    (since, until), (start, end) = wider.seconds, gap.seconds
    overlaps = bool(wider.start) and min(until, end) - max(since, start) > (end - start) / 2
    if not wider.whole_site and not gap.whole_site:
        return overlaps and bool(globs.matches(pa.array(gap.paths), wider.paths).all())
    # A section's loss lowers the volume too. A partial loss of the whole site explains no silence.
    is_partial = wider.lost not in (None, 1)
    return overlaps and (gap.lost != 1 or (wider.whole_site and not is_partial))
