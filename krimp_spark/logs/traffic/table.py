"""The table `traffic/`: the blocks' figures added up, each with its interval and its status."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from krimp_spark.kernels import globs
from krimp_spark.kernels.arrays import Flags, Floats, Ints
from krimp_spark.kernels.dictionaries import in_order, plain_columns
from krimp_spark.logs.repair.losses import WHOLE_SITE, Loss, Stretches, sections_of
from krimp_spark.logs.repair.pipeline import Repair
from krimp_spark.logs.sessions.streams import shuffled
from krimp_spark.logs.traffic.figures import FUNNEL_ARROW, Counting, Metric
from krimp_spark.logs.traffic.intervals import half_widths, looked_up, most_in_funnel
from krimp_spark.partitions.interface import Partitions

TRAFFIC = pa.schema(
    {"date": pa.date32(), "metric": pa.string(), "key": pa.string()}
    | dict.fromkeys(["logged", "estimate", "lower", "upper"], pa.int64())
    | {"status": pa.string()}
)
STATUSES = "complete", "repaired", "suspect"
_ONLY_GROW = Metric.VIEWS, Metric.PAGE_VIEWS, Metric.VISITORS


class _Doubt(NamedTuple):
    """What one loss means for the figures."""

    days: Ints
    paths: Sequence[str]  # the pages whose views it may have taken
    widths: Floats
    unlearned: Loss | None  # the loss, if no intact stream showed the true order of pages


def traffic(result: Repair) -> Partitions[pa.RecordBatch]:
    counting, model, doubts = result.counting, result.model, []
    sections = sections_of([each.gap for each in result.checked.gaps])
    for (loss, _, _), tests in zip(model.losses, model.backtests, strict=True) if model else ():
        paths = [
            glob
            for cause in loss.causes
            for glob in (["*"] if cause.section == WHOLE_SITE else sections[cause.section])
        ]
        is_iterated, days = bool(model and model.n_iterations), _days(loss.stretches, counting, result.timeline.starts)
        doubts.append(_Doubt(days, paths, half_widths(loss, tests, is_iterated), loss if is_iterated else None))
    suspected = Stretches.of([finding.gap.seconds for finding in result.findings.losses])
    parts = shuffled(result.blocks.map(lambda block: block.figures), "hash", result.n_logged // 4)
    return parts.map(partial(_finished, doubts, _days(suspected, counting, result.timeline.starts)))


def headlines(pages: Sequence[str], rows: pa.RecordBatch) -> pa.Table:
    """Return what the driver needs for the report: the figures with no key or a short list of keys, and some pages'."""
    is_of_a_page = pc.field("metric").isin(["page_views", "entries"])
    return pa.table(rows).filter(~is_of_a_page | pc.field("key").isin(pa.array(pages, pa.string())))


def merged_headlines(one: pa.Table, other: pa.Table) -> pa.Table:
    """Figures with a key are added up over the days, so that their number is bounded."""
    both, counts = pa.concat_tables([one, other]), ["logged", "estimate"]
    sums = both.filter(pc.field("key").is_valid()).group_by(["metric", "key"], use_threads=False)
    by_key = sums.aggregate([(name, "sum") for name in counts]).rename_columns({f"{n}_sum": n for n in counts})
    return pa.concat_tables([both.filter(pc.field("key").is_null()), by_key], promote_options="default")


def _days(stretches: Stretches, counting: Counting, slots: Ints) -> Ints:
    return np.unique(
        counting.dates(np.concatenate([slots[stretches.hold(slots)], stretches.starts, stretches.ends - 1]))
    )


def _finished(doubts: list[_Doubt], suspect_days: Ints, parts: pa.RecordBatch) -> pa.RecordBatch:
    parts = in_order(parts, ["hash"])
    firsts = np.unique(parts["hash"], return_index=True)[1]
    logged, estimates, changes = (
        np.add.reduceat(parts[name].to_numpy(), firsts) for name in ("logged", "estimates", "changes")
    )
    days, metrics, keys = (
        parts["date"].to_numpy()[firsts],
        parts["metric"].to_numpy()[firsts],
        plain_columns(parts.select(["key"]).take(firsts))[0],
    )
    widths, is_on_a_damaged_day = np.zeros(len(firsts)), np.any([np.isin(days, doubt.days) for doubt in doubts], axis=0)
    for doubt in doubts:
        # A session that starts just before midnight may be changed by the next day's loss.
        applies: Flags = np.isin(days, doubt.days) | ((changes > 0) & ~is_on_a_damaged_day)
        applies &= (metrics != Metric.PAGE_VIEWS) | (changes > 0) | globs.matches(keys.fill_null(""), doubt.paths)
        widths[applies] = np.maximum(widths[applies], looked_up(doubt.widths, metrics[applies], changes[applies]))
    lower = np.maximum(np.rint(estimates - widths), np.minimum(logged, estimates) * np.isin(metrics, _ONLY_GROW))
    upper = np.rint(estimates + widths)
    for doubt in doubts:
        own = np.flatnonzero((metrics == Metric.FUNNEL) & np.isin(days, doubt.days))
        if doubt.unlearned and len(own):
            n_steps = pc.count_substring(keys.take(own), FUNNEL_ARROW).to_numpy() + 1
            upper[own] = np.maximum(upper[own], most_in_funnel(logged[own], n_steps, doubt.unlearned))
    counts = (own.astype(np.int64) for own in (logged, estimates, lower, upper))
    names = pa.array([metric.name.lower() for metric in Metric]).take(metrics)
    statuses = pa.array(STATUSES).take(np.where(np.isin(days, suspect_days), 2, widths > 0))
    return pa.record_batch([pa.array(days, pa.date32()), names, keys, *counts, statuses], TRAFFIC)
