"""Telling robots among the sessions that have no agent, from those that have one."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from krimp_spark.errors import TooLittleData
from krimp_spark.impute.pipeline import impute
from krimp_spark.logs.sessions.views import ROBOT
from krimp_spark.partitions.interface import Partitions
from krimp_spark.settings.schema import ImputeSettings, Settings
from krimp_spark.tables.profile import Profile
from krimp_spark.tables.table import Table

IMPUTED_ROBOT = "robot by imputation"
_LEAST_OF_EACH = 20
_SAMPLE_ROWS = 100_000


def robot_marker(sessions: Partitions[pa.RecordBatch], seed: int) -> Callable[[pa.RecordBatch], pa.RecordBatch]:
    """Learn how robots behave, and return a function that marks sessions without an agent as robots' by chance.

    Each is drawn with the probability that the model gives it, which makes the counts right but not each session.
    """
    sample = Profile.gather(sessions.map(_behaviour), seed, _SAMPLE_ROWS).sample
    if min(sample["robot"].true_count, sample["robot"].false_count) < _LEAST_OF_EACH:
        raise TooLittleData(
            f"the sessions with agents hold fewer than {_LEAST_OF_EACH} robots, or people, to learn from"
        )
    settings = Settings(seed=seed, impute=ImputeSettings(choice="draw"))
    fitted = impute(Table.of(pa.Table.from_batches([sample]), "session_id"), settings)
    if fitted.plan.told_apart:
        raise TooLittleData("no sessions with agents are like them")
    translator, filler = fitted.translator, fitted.plan.completer

    def marked(batch: pa.RecordBatch) -> pa.RecordBatch:
        is_open = pc.and_(batch["filter_reason"].is_null(), batch["device"].is_null())
        if not is_open.true_count:
            return batch
        is_robot = translator.completed(_behaviour(batch.filter(is_open)), filler)["robot"]
        reasons = pc.replace_with_mask(batch["filter_reason"], is_open, pc.if_else(is_robot, IMPUTED_ROBOT, None))
        return batch.set_column(batch.schema.get_field_index("filter_reason"), "filter_reason", reasons)

    return marked


def _behaviour(sessions: pa.RecordBatch) -> pa.RecordBatch:
    """Return the table that is imputed: what each session did, and `robot`, which is null where it has no agent."""
    sessions = sessions.filter(pc.equal(sessions["filter_reason"], ROBOT).fill_null(True))
    seconds = pc.seconds_between(sessions["start"], sessions["end"])
    counts = {"views": sessions["page_views"], "seconds": seconds, "assets": sessions["assets"]}
    return pa.record_batch(
        {
            "pages": sessions["pages"],
            **{name: np.ceil(np.log2(np.array(own) + 1)).astype(np.int64) for name, own in counts.items()},
            "robots_txt": pc.greater(sessions["robots_txt"], 0),
            "robot": pc.if_else(sessions["device"].is_valid(), sessions["filter_reason"].is_valid(), None),
            "session_id": sessions["session_id"],
        }
    )
