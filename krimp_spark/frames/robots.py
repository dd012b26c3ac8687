"""Telling robots among the sessions that have no agent, from those that have one."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from krimp_spark.engine.pandas_tables import in_memory
from krimp_spark.errors import TooLittleData
from krimp_spark.frames.imputation import impute
from krimp_spark.logs.sessions.views import ROBOT
from krimp_spark.partitions.interface import Partitions
from krimp_spark.settings.schema import ImputeSettings, Settings
from krimp_spark.tables.profile import Profile

IMPUTED_ROBOT = "robot by imputation"
_LEAST_OF_EACH = 20
_SAMPLE_ROWS = 100_000


def robot_marker(sessions: Partitions[pa.RecordBatch], seed: int) -> Callable[[pa.RecordBatch], pa.RecordBatch]:
    """A function that gives the sessions drawn as robots' their `fate`."""
    sample = Profile.gather(sessions.map(_habits), seed, _SAMPLE_ROWS).sample
    if min(sample["robot"].true_count, sample["robot"].false_count) < _LEAST_OF_EACH:
        raise TooLittleData(
            f"the sessions with agents hold fewer than {_LEAST_OF_EACH} robots, or people, to learn from"
        )
    settings = Settings(seed=seed, impute=ImputeSettings(choice="draw"))
    fitted = impute(in_memory(pa.Table.from_batches([sample]), "session_id"), settings)
    if fitted.plan.told_apart:
        raise TooLittleData("no sessions with agents are like them")
    translator, filler = fitted.encoding.translator(settings), fitted.plan.completer

    def marked(batch: pa.RecordBatch) -> pa.RecordBatch:
        is_open = pc.and_(batch["fate"].is_null(), batch["device"].is_null())
        if not is_open.true_count:
            return batch
        is_robot = translator.completed(_habits(batch.filter(is_open)), filler).batch["robot"]
        fates = pc.replace_with_mask(batch["fate"], is_open, pc.if_else(is_robot, IMPUTED_ROBOT, None))
        return batch.set_column(batch.schema.get_field_index("fate"), "fate", fates)

    return marked


def _habits(sessions: pa.RecordBatch) -> pa.RecordBatch:
    sessions = sessions.filter(pc.equal(sessions["fate"], ROBOT).fill_null(True))
    seconds = pc.seconds_between(sessions["start"], sessions["end"])
    counts = {"views": sessions["page_views"], "seconds": seconds, "assets": sessions["assets"]}
    return pa.record_batch(
        {
            "pages": sessions["pages"],
            **{name: np.ceil(np.log2(np.array(own) + 1)).astype(np.int64) for name, own in counts.items()},
            "robots_txt": pc.greater(sessions["robots_txt"], 0),
            "robot": pc.if_else(sessions["device"].is_valid(), sessions["fate"].is_valid(), None),
            "session_id": sessions["session_id"],
        }
    )
