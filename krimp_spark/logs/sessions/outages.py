"""Stretches in which a section of the site, or one host, fell silent while the rest went on."""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from krimp_spark.kernels import globs
from krimp_spark.kernels.arrays import Flags, Floats, Ints
from krimp_spark.kernels.dictionaries import counted, most_frequent, per_line, with_labels
from krimp_spark.partitions.interface import Partitions
from krimp_spark.settings.schema import Gap

# A host; a first folder, or a page beside those folders; a second folder.
_SECTIONS = r"^(?P<section>[^/]+/)", r"^(?P<section>[^/]*/[^/]*/?)", r"^(?P<section>[^/]*/[^/]*/[^/]*/)"
_LEAST_SHARE, _UNCOUNTED_SHARE = 0.01, 0.002
_DAY, _SLOT, _MOST_SLOTS = 86_400, 300, 30_000
_LEAST_ACTIVE_SLOTS, _SHORTEST = 24, 1800
_SURPRISE, _TIMES_THE_USUAL = 25.0, 5.0
_LEAST_OTHER_DAYS = 3


class _Timeline(NamedTuple):
    """Slots of time, on those days only that have page views."""

    days: Ints
    width: int  # seconds; it divides a day

    @classmethod
    def of(cls, days: Sequence[int]) -> "_Timeline":
        widths = (width for width in range(_SLOT, _DAY, _SLOT) if _DAY % width == 0)
        return cls(np.sort(days), next((own for own in widths if len(days) * _DAY <= own * _MOST_SLOTS), _DAY))

    @property
    def starts(self) -> Ints:
        return np.add.outer(self.days * _DAY, np.arange(0, _DAY, self.width)).ravel()

    def slots(self, seconds: Ints) -> Ints:
        return (np.searchsorted(self.days, seconds // _DAY) * _DAY + seconds % _DAY) // self.width


def outages(views: Partitions[pa.RecordBatch], declared: Sequence[Gap]) -> list[Gap]:
    """Those that no declared gap or wider outage covers. A batch has `time`, and `page` dictionary-encoded."""
    sizes, days = views.map(_extent).reduce(lambda a, b: (most_frequent(a[0] + b[0], ""), a[1] | b[1]))
    n_views = sizes.pop("*", 0)
    sections = sorted(
        name for name, size in sizes.items() if name and size >= (_LEAST_SHARE - _UNCOUNTED_SHARE) * n_views
    )
    if n_views < 2 * _LEAST_ACTIVE_SLOTS:
        return []
    timeline = _Timeline.of(list(days))
    cells = views.map(lambda batch: _cells(batch, sections, timeline)).reduce(_added)
    counts = np.zeros((len(sections) + 1, len(timeline.starts)), np.int64)
    counts.flat[cells[0]] = cells[1]

    found: list[Gap] = []
    for section, own in zip(sections, counts[:-1], strict=True):  # wider sections sort first
        glob = f"{section}*" if section.endswith("/") and section != "/" else section
        for first, end in _silences(own, counts[-1] - own, timeline) if own.sum() >= _LEAST_SHARE * n_views else ():
            gap = Gap(start=datetime.fromtimestamp(first, UTC), end=datetime.fromtimestamp(end, UTC), paths=(glob,))
            found += [] if any(_covers(wider, gap) for wider in (*declared, *found)) else [gap]
    return sorted(found, key=lambda gap: gap.start)


def _sections(pages: pa.Array) -> Iterator[pa.Array]:
    for depth, pattern in enumerate(_SECTIONS):
        names = pc.struct_field(pc.extract_regex(pages.dictionary, pattern), 0).fill_null("")
        if depth == 1:  # a host's root page would go by the host's own name
            names = pc.if_else(pc.match_substring_regex(names, "^[^/]+/$"), "", names)
        codes = names.dictionary_encode()
        yield with_labels(codes.take(pages.indices), codes.dictionary)


def _extent(batch: pa.RecordBatch) -> tuple[Counter[str], set[int]]:
    sizes = Counter({"*": len(batch)})
    for sections in _sections(batch["page"]):
        uses = np.bincount(sections.indices.to_numpy(), minlength=len(sections.dictionary))
        sizes += counted(sections.filter(per_line(sections, uses >= _UNCOUNTED_SHARE * len(batch), False)))
    return sizes, set(np.unique(batch["time"].to_numpy() // (1000 * _DAY)).tolist())


def _cells(batch: pa.RecordBatch, sections: list[str], timeline: _Timeline) -> tuple[Ints, Ints]:
    """The views in each slot: of each section, and last of all sections. Only the cells that have some are given."""
    slots, n_slots = timeline.slots(batch["time"].to_numpy() // 1000), len(timeline.days) * _DAY // timeline.width
    cells = [len(sections) * n_slots + slots]
    for own in _sections(batch["page"]):
        rows = per_line(own, pc.index_in(own.dictionary, pa.array(sections, pa.string())).fill_null(-1).to_numpy(), -1)
        cells.append((rows.astype(np.int64) * n_slots + slots)[rows >= 0])
    return np.unique(np.concatenate(cells), return_counts=True)


def _added(first: tuple[Ints, Ints], second: tuple[Ints, Ints]) -> tuple[Ints, Ints]:
    cells, places = np.unique(np.append(first[0], second[0]), return_inverse=True)
    return cells, np.bincount(places, np.append(first[1], second[1])).astype(np.int64)


def _silences(own: Ints, others: Ints, timeline: _Timeline) -> Iterator[tuple[int, int]]:
    """Those too long for chance and far longer than the section's usual ones. A new section's start is none."""
    is_active, starts = own > 0, timeline.starts
    if is_active.sum() < _LEAST_ACTIVE_SLOTS or not others.any():
        return
    firsts, ends = np.flatnonzero(np.diff(np.concatenate([[True], is_active, [True]]))).reshape(-1, 2).T
    firsts, ends = firsts[firsts > 0], ends[firsts > 0]
    surprise = np.append(0, np.cumsum(_surprises(is_active, others)))
    surprises = surprise[ends] - surprise[firsts]
    # Visits come in bursts, so that silences are longer than by chance. An active slot may end one of no length.
    usual = np.quantile(np.append(surprises, np.zeros(max(is_active.sum() - len(surprises), 0))), 0.97)
    for at in np.flatnonzero(surprises > max(_SURPRISE, _TIMES_THE_USUAL * usual)):
        first, last = firsts[at], min(ends[at] - 1, np.flatnonzero(others)[-1])
        start, end = int(starts[first]), int(starts[last]) + timeline.width
        if end - start >= _SHORTEST and not _is_daily(own, others, first, last, len(timeline.days)):
            yield start, end


def _surprises(is_active: Flags, others: Ints) -> Floats:
    """For each slot, minus the log of the chance that the section is silent, given the traffic elsewhere."""
    traffic = np.minimum(others, np.quantile(others[others > 0], 0.9))  # one crawler does not make a busy hour
    rates = np.geomspace(0.01, 100, 80) / traffic[traffic > 0].mean()
    expected = -np.expm1(-np.outer(rates, traffic)).sum(axis=1)
    rate = rates[np.argmin(np.abs(expected - is_active[traffic > 0].sum() + 0.5))]
    return np.minimum(rate * traffic, np.log(is_active.sum()))


def _is_daily(own: Ints, others: Ints, first: int, last: int, n_days: int) -> bool:
    """Whether the section is all but silent at these hours on most days, as an office's pages are at night."""
    per_day = len(own) // n_days
    hours = np.arange(first, last + 1) % per_day
    seen, elsewhere = (counts.reshape(n_days, per_day)[:, hours].sum(axis=1) for counts in (own, others))
    is_silent = (seen < 0.1 * elsewhere * own.sum() / others.sum())[elsewhere > 0]
    return len(hours) < per_day and is_silent.sum() > max(_LEAST_OTHER_DAYS, len(is_silent) / 2)


def _covers(wider: Gap, gap: Gap) -> bool:
    overlap = min(wider.end, gap.end) - max(wider.start, gap.start)
    has_paths = wider.whole_site or globs.matches(pa.array(gap.paths), wider.paths).all()
    return bool(has_paths and overlap > (gap.end - gap.start) / 2)
