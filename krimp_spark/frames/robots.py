"""Telling robots among the sessions that have no agent, from those that have one."""

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from krimp_spark.engine.table import Table
from krimp_spark.engine.writing import as_frame
from krimp_spark.frames.imputation import impute
from krimp_spark.logs.views import ROBOT
from krimp_spark.settings import Settings

IMPUTED_ROBOT = "robot by imputation"
_LEAST_OF_EACH = 20


def with_robots_imputed(sessions: DataFrame, seed: int) -> tuple[DataFrame, str | None]:
    """Those taken for robots' get that `fate`. Also gives the reason if there was no telling."""
    sessions = sessions.persist()
    is_robot = F.when(F.col("fate") == ROBOT, True).when(F.col("device").isNotNull(), False)
    magnitudes = {
        "views": F.col("page_views"),
        "seconds": F.unix_seconds("end") - F.unix_seconds("start"),
        "assets": F.col("assets"),
    }
    habits = sessions.where(F.col("fate").isNull() | (F.col("fate") == ROBOT)).select(
        "session_id",
        F.col("pages").alias("seen"),
        *(F.ceil(F.log2(count + 1)).alias(name) for name, count in magnitudes.items()),
        (F.col("robots_txt") > 0).alias("robots_txt"),
        is_robot.alias("robot"),
    )
    counts = {row[0]: row[1] for row in habits.groupBy("robot").count().collect()}
    if not counts.get(None):
        return sessions, None
    if min(counts.get(True, 0), counts.get(False, 0)) < _LEAST_OF_EACH:
        return sessions, f"the sessions with agents hold fewer than {_LEAST_OF_EACH} robots, or people, to learn from"
    imputation = impute(Table.of(habits, "session_id"), Settings(seed=seed))
    if imputation.plan.told_apart:
        return sessions, "no sessions with agents are like them"
    filled = as_frame(imputation.source(), imputation.data())
    robots = filled.where(F.col("robot") & (F.size("imputed") > 0)).select("session_id", "robot")
    fate = F.when(F.col("robot"), IMPUTED_ROBOT).otherwise(F.col("fate"))
    return sessions.join(robots, "session_id", "left").withColumn("fate", fate).drop("robot").persist(), None
