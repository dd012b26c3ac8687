"""`repair`: check the gaps, learn from a sample what they took, and splice that in on the partitions."""

from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from krimp_spark.errors import InputError
from krimp_spark.kernels.dictionaries import compacted_columns, shared_dictionary
from krimp_spark.kernels.randomness import derive
from krimp_spark.logs import window
from krimp_spark.logs.deliveries import absences
from krimp_spark.logs.pipeline import Sessionised
from krimp_spark.logs.repair import records as r
from krimp_spark.logs.repair.checking import Checked, check_gaps, described, stated_gaps, usable_slots
from krimp_spark.logs.repair.finding import Findings, with_absences
from krimp_spark.logs.repair.forecasts import forecast
from krimp_spark.logs.repair.inspection import covered_span, findings_in, timeline_of, volume_counter
from krimp_spark.logs.repair.losses import Loss, Stretches, losses_of, sections_of
from krimp_spark.logs.repair.model import RepairModel, fit, lost_by_referrers
from krimp_spark.logs.repair.splicing import Arrivals, repaired
from krimp_spark.logs.repair.volumes import Series, Timeline, Volumes
from krimp_spark.logs.sessions import tables
from krimp_spark.logs.sessions.building import ORIGINS, bounds, session_starts
from krimp_spark.logs.sessions.streams import Batches
from krimp_spark.logs.traffic.figures import Counting, count_figures, figure_rows
from krimp_spark.logs.window import DAY
from krimp_spark.partitions.interface import Partitions
from krimp_spark.partitions.progress import stage
from krimp_spark.settings.logs import Gap
from krimp_spark.settings.schema import Settings
from krimp_spark.storage.writing import Output
from krimp_spark.tables.columns import with_columns

_SAMPLE_VIEWS = 120_000
_MOST_ADDED = 100  # times the logged views; a repair beyond that would be all invention, and fill the workers' memory


class RepairedBlock(NamedTuple):
    rows: pa.RecordBatch  # views, with their sessions marked and their `origin`
    figures: pa.RecordBatch  # this block's part of `traffic/`
    n_logged: int


class Repair(NamedTuple):
    blocks: Partitions[RepairedBlock]  # cached
    timeline: Timeline
    findings: Findings
    checked: Checked
    model: RepairModel | None  # None if no gap applies
    counting: Counting
    sessions_schema: pa.Schema

    @property
    def is_whole_log(self) -> bool:
        return self.counting.rules.wanted == window.ALWAYS

    @property
    def batches(self) -> Partitions[tables.SessionBatch]:
        return tables.session_batches(self.blocks.map(lambda block: block.rows), self.n_logged, self.counting.rules)

    @property
    def outputs(self) -> dict[str, Output]:
        """The tables that are made of `batches`."""
        origin = pa.field("origin", pa.string())
        sessions, views = (schema.append(origin) for schema in (self.sessions_schema, tables.VIEWS))
        return {"sessions": tables.sessions_table(sessions), "views": tables.views_table(views)}

    @property
    def n_logged(self) -> int:
        return int(self.timeline.counts(Series.VIEWS).sum())


def repair(logs: Sessionised, settings: Settings) -> Repair:
    streams, gaps = logs.streams.cache(), logs.rules.gaps
    gaps += tuple(stated_gaps(logs.parsed.profiles) if all(gap.start or not gap.whole_site for gap in gaps) else ())
    with stage("volumes", "Counting the traffic over time"):
        counter = volume_counter(logs, gaps)
        volumes = streams.map(lambda rows: counter(rows.filter(rows["in_session"]))).reduce(
            Volumes.merge, Volumes.none()
        )
    timeline = timeline_of(logs, volumes, gaps)
    findings, counting = (
        findings_in(logs, timeline, gaps),
        Counting.of(logs.rules._replace(gaps=()), settings, timeline),
    )
    if settings.repair.check_sources and settings.logs.since and settings.logs.until:
        absent = absences(logs.parsed.logs.listing, logs.parsed.profiles, settings.repair.sources, logs.rules.wanted)
        findings = with_absences(findings, absent, gaps)
    sampled = partial(_sample, streams, timeline, gaps, settings)
    checked = Checked([], list(gaps), [])
    if gaps and len(timeline.days):
        checked = check_gaps(gaps, timeline, findings.renames, lambda: lost_by_referrers(*sampled([]), logs.rules.idle))
    applied, model = [each.gap for each in checked.gaps], None
    losses = losses_of(applied, [each.doubt for each in checked.gaps], covered_span(logs, gaps))
    if losses:
        known = [_with_arrivals(loss, applied, timeline, logs) for loss in losses]
        records, texts = sampled(sections_of(applied))
        with stage("learn", "Learning what the gaps took"):
            model = fit(records, texts, known, counting, np.random.default_rng(settings.seed))
    n_views = max(timeline.counts(Series.VIEWS).sum(), 1)
    with stage("splice", "Repairing the sessions"):
        shipped = model and model._replace(backtests=[])
        blocks = streams.map(partial(_repaired, shipped, sections_of(applied), counting, settings, n_views)).cache()
    return Repair(blocks, timeline, findings, checked, model, counting, logs.schema)


def _sample(
    streams: Batches, timeline: Timeline, gaps: tuple[Gap, ...], settings: Settings, sections: list[tuple[str, ...]]
) -> tuple[r.Records, r.Texts]:
    """Bring to the driver the streams of a bounded share of the visitors, over the days around the gaps."""
    reach = max(settings.repair.history_days, 1) * DAY
    near = Stretches.of([(gap.seconds[0] - reach, gap.seconds[1] + reach) for gap in gaps])
    share = _SAMPLE_VIEWS / max(timeline.counts(Series.VIEWS)[near.hold(timeline.starts)].sum(), 1)

    def chosen(rows: pa.RecordBatch) -> pa.RecordBatch:
        visitors = rows["visitor"].to_numpy()
        is_drawn = derive(visitors.view(np.uint64), settings.seed) / 2.0**64 < share
        firsts, lasts = bounds(np.diff(visitors, prepend=~visitors[:1]) != 0)
        is_drawn &= np.repeat(lasts - firsts < _SAMPLE_VIEWS // 4, lasts - firsts + 1)  # a proxy would be all of it
        return compacted_columns(rows.filter(is_drawn & r.usable(rows) & near.hold(rows["time"].to_numpy() // 1000)))

    with stage("sample", "Sampling visitors"):
        batches = sorted(streams.map(chosen).collect(), key=lambda rows: rows["visitor"][:1].to_pylist())
    rows = pa.concat_batches(pa.Table.from_batches(batches).unify_dictionaries().to_batches() or batches[:1])
    rows = with_columns(
        rows, dict(zip(("path", "source"), shared_dictionary(rows["path"], rows["source"]), strict=True))
    )
    return r.as_records(rows, sections, settings.logs, r.Texts.none())


def _with_arrivals(loss: Loss, gaps: list[Gap], timeline: Timeline, logs: Sessionised) -> tuple[Loss, Arrivals | None]:
    """Where nothing survives, forecast the sessions from comparable days. The forecast's error joins the doubt."""
    if not loss.is_total:
        if np.prod([1 - cause.lost for cause in loss.causes if cause.lost < 1]) < 1 / _MOST_ADDED - 1e-9:
            raise InputError(f"The gaps leave less than 1 line in {_MOST_ADDED}, which is too little to repair from.")
        return loss, None
    starts, counts, doubt, sessions = [], [], 0.0, timeline.counts(Series.SESSIONS)
    always = np.prod([1 - gap.share for gap in gaps if not gap.start and gap.whole_site])
    for start, end in zip(*loss.stretches, strict=True):
        stretch = (timeline.starts + timeline.width > start) & (timeline.starts < end)
        if not (expected := forecast(sessions, usable_slots(gaps, timeline), stretch, timeline)):
            when = Gap(start=datetime.fromtimestamp(start, UTC), end=datetime.fromtimestamp(end, UTC))
            raise InputError(f"{described(when)} leaves no intact hours to compare with. Add the logs of other days.")
        # A session that goes on after the stretch is in the log, and has lost only its first views.
        later = timeline.during(end, end + logs.rules.idle)
        usually = forecast(sessions, usable_slots(gaps, timeline), later, timeline)
        n_surviving = max(sessions[later].sum() - usually.counts.sum(), 0) if usually else 0
        own = timeline.starts[stretch]
        inside = (np.minimum(own + timeline.width, end) - np.maximum(own, start)) / timeline.width
        own_counts = expected.counts[stretch] * inside
        starts.append(np.clip(own, start, max(end - timeline.width, start)))
        counts.append(own_counts * max(1 - n_surviving / max(own_counts.sum(), 1), 0.5) / np.sqrt(always))
        doubt = max(doubt, float(np.hypot(expected.error, np.log(always) / 3)))
    return loss._replace(doubt=doubt), Arrivals(np.concatenate(starts), timeline.width, np.concatenate(counts))


def _repaired(
    model: RepairModel | None,
    sections: list[tuple[str, ...]],
    counting: Counting,
    settings: Settings,
    n_views: float,
    rows: pa.RecordBatch,
) -> RepairedBlock:
    """Repair one shard. Its draws rest on the seed and its first visitor, so a retry gives the same."""
    is_usable = r.usable(rows) if model else r.usable(rows) & np.array(rows["in_session"])
    views, texts = r.as_records(
        rows.filter(is_usable), sections, settings.logs, model.texts if model else r.Texts.none()
    )
    n_logged = int(np.sum(is_usable & np.array(rows["in_session"])))
    if model and n_logged:
        random = np.random.default_rng([settings.seed, int(views["visitor"][0]) % 2**64])
        views = repaired(views, texts, model.sample, model.losses, counting.rules, n_logged / n_views, random)
    elif model:
        views = views[:0]
    is_first, was_cut = session_starts(views["stream"], views["time"], counting.rules)
    names = ("page", "path", "traits", "referrer", "channel", *["campaign"] * settings.logs.campaigns)
    columns = {
        "visitor": np.array(views["visitor"]),
        "time": views["time"] * 1000,
        **{name: texts.column(name, views) for name in names},
        "origin": pa.DictionaryArray.from_arrays(views["origin"].astype(np.int32), ORIGINS),
        "in_session": np.ones(len(views), bool),
        "is_first": is_first,
        "was_cut": was_cut,
        **dict.fromkeys(["kind", "reason"], np.zeros(len(views), np.int8)),
    }
    figures = figure_rows(count_figures(views, texts, counting), texts, counting)
    return RepairedBlock(pa.record_batch(columns), figures, int(np.sum(views["origin"] == r.LOGGED)))
