"""Telling robots among the sessions that have no agent, from those that have one."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from krimp_spark.errors import TooLittleData
from krimp_spark.impute.pipeline import impute
from krimp_spark.kernels.arrays import starts_of
from krimp_spark.logs.sessions.building import bounds, pages_and_dwell, seconds_of
from krimp_spark.logs.sessions.ids import session_hashes
from krimp_spark.logs.sessions.reasons import Reason
from krimp_spark.logs.sessions.rows import ASSET, ROBOTS_TXT, clock_of
from krimp_spark.partitions.interface import Partitions
from krimp_spark.settings.schema import ImputeSettings, Settings
from krimp_spark.tables.columns import with_columns
from krimp_spark.tables.profile import Profile
from krimp_spark.tables.table import Table

_LEAST_OF_EACH = 20
_SAMPLE_ROWS = 100_000
_CLUE_MILLISECONDS = 60_000  # how long before and after a session a request for an asset or robots.txt is part of it


def robot_marker(streams: Partitions[pa.RecordBatch], seed: int) -> Callable[[pa.RecordBatch], pa.RecordBatch]:
    """Learn how robots behave, and return a function that marks sessions without an agent as robots' by chance.

    Each is drawn with the probability that the model gives it, which makes the counts right but not each session.
    """
    known = streams.map(behaviour).map(lambda table: table.filter(table["counts"]).drop_columns("counts"))
    sample = Profile.gather(known, seed, _SAMPLE_ROWS).sample
    if min(sample["robot"].true_count, sample["robot"].false_count) < _LEAST_OF_EACH:
        raise TooLittleData(
            f"the sessions with agents hold fewer than {_LEAST_OF_EACH} robots, or people, to learn from"
        )
    settings = Settings(seed=seed, impute=ImputeSettings(choice="draw"))
    fitted = impute(Table.of(pa.Table.from_batches([sample]), "key"), settings)
    if fitted.plan.told_apart:
        raise TooLittleData("no sessions with agents are like them")
    translator, filler = fitted.translator, fitted.plan.completer

    def marked(rows: pa.RecordBatch) -> pa.RecordBatch:
        table, reasons, in_session = behaviour(rows), np.array(rows["reason"]), np.array(rows["in_session"])
        is_robot = np.array(table["counts"]) & np.array(table["robot"].is_null())
        if is_robot.any():
            is_robot[is_robot] = translator.completed(table.filter(is_robot).drop_columns("counts"), filler)["robot"]
        reasons[in_session & np.append(is_robot, False)[np.cumsum(np.array(rows["is_first"])) - 1]] = (
            Reason.IMPUTED_ROBOT
        )
        return with_columns(rows, {"reason": pa.array(reasons)})

    return marked


def behaviour(rows: pa.RecordBatch) -> pa.RecordBatch:
    """Return what each session did, and `robot`, which is null where it has no agent."""
    # A session that is too fast is left out anyway, so it does not count.
    places = np.flatnonzero(rows["in_session"])
    views, clock = rows.take(places), clock_of(rows)
    (firsts, lasts), times, reasons = bounds(views["is_first"]), seconds_of(views), views["reason"].to_numpy()
    since = np.searchsorted(clock, clock[places[firsts]] - _CLUE_MILLISECONDS)
    until = np.searchsorted(clock, clock[places[lasts]] + _CLUE_MILLISECONDS, "right")
    assets, robots_txt, with_agent = (
        starts_of(rows["count"].to_numpy() * (rows["kind"].to_numpy() == ASSET)),
        starts_of(rows["kind"].to_numpy() == ROBOTS_TXT),
        starts_of(np.array(views["traits"].is_valid())),
    )
    sizes = {
        "views": lasts - firsts + 1,
        "seconds": times[lasts] - times[firsts],
        "assets": assets[until] - assets[since],
    }
    return pa.record_batch(
        {
            "counts": reasons[firsts] != Reason.TOO_FAST,
            "pages": pages_and_dwell(views["page"], times, np.repeat(np.arange(len(firsts)), sizes["views"]), lasts)[0],
            **{name: np.ceil(np.log2(own + 1)).astype(np.int64) for name, own in sizes.items()},
            "robots_txt": robots_txt[until] > robots_txt[since],
            "robot": pa.array(reasons[firsts] == Reason.ROBOT, mask=with_agent[lasts + 1] == with_agent[firsts]),
            "key": session_hashes(views).view(np.int64) ^ views["visitor"].to_numpy()[firsts],
        }
    )
