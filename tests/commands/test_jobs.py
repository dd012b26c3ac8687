"""Each Spark job costs a round of tasks, so each command runs no more of them than it must."""

import pyarrow.parquet as pq
import pytest
from examples import pets

from krimp_spark.demo import site

# With adaptive execution off, a shuffle is a stage and not a job of its own.
JOBS_AND_STAGES = {
    "sessionise a.log": (4, 7),
    "repair a.log": (7, 14),
    "run a.log": (22, 33),
    "mine a.parquet": (3, 3),
    "compress a.parquet": (3, 3),
    "impute a.parquet": (7, 8),
    "impute a.parquet --model filled": (4, 4),
    "mcmc a.parquet": (3, 3),
    "evaluate a.parquet --repeats 1": (3, 3),
    "promote a.parquet --candidate filled": (3, 3),
    "pool filled": (8, 8),
}


@pytest.mark.parametrize("words", JOBS_AND_STAGES)
def test_a_command_runs_few_jobs(cli, spark_cli, spark, tmp_path, monkeypatch, words):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.log").write_text("".join(site.logged(site.visits(300))))
    pq.write_table(pets(400)[1].append_column("x", [[None, 0.5, 2.5, 1.25] * 100]), "a.parquet")
    if "filled" in words:
        cli.succeeds("impute", "a.parquet", "--imputations", 2, output="filled")
    context, tracker = spark.sparkContext, spark.sparkContext.statusTracker()
    spark.conf.set("spark.sql.adaptive.enabled", "false")
    context.setLocalProperty("spark.jobGroup.id", words)
    try:
        spark_cli.succeeds(*(tmp_path / word if (tmp_path / word).exists() else word for word in words.split()))
    finally:
        context.setLocalProperty("spark.jobGroup.id", None)
        spark.conf.unset("spark.sql.adaptive.enabled")
    jobs = [tracker.getJobInfo(job) for job in tracker.getJobIdsForGroup(words)]
    assert (len(jobs), sum(len(job.stageIds) for job in jobs)) == JOBS_AND_STAGES[words]
