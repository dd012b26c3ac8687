"""The product as users start it: in a process of its own, with its own Spark."""

import subprocess
from pathlib import Path

import pytest
from chispa import assert_df_equality

from krimp_spark.demo import site

PROJECT = Path(__file__).parents[2]
TABLES = {"impute/data": ["session_id"], "mcmc/data": ["session_id", "imputation"], "evaluate/scores": ["method"]}
SETTINGS = f"""
[impute]
max_iterations = 2
[[gaps]]
start = {site.GAP_START}
end = {site.GAP_END}
paths = ["/shop/*"]
"""


@pytest.fixture
def start(fresh_environment, tmp_path):
    def started(*words):
        words = [str(word) for word in words]
        return subprocess.run(words, env=fresh_environment, cwd=tmp_path, capture_output=True, text=True, timeout=900)

    return started


@pytest.mark.end_to_end
def test_separate_executors_and_spark_submit_give_the_local_result(cli, spark, start, tmp_path):
    (log := tmp_path / "a.log").write_text("".join(site.logged(site.visits(1200))))
    expected = cli.succeeds("run", log, config=SETTINGS)
    launchers = {
        "cluster": ["krimp-spark", "run", "--master", "local-cluster[2,1,1024]"],
        "submitted": ["spark-submit", "--master", "local[1]", PROJECT / "jobs/run.py"],
    }
    for output, launcher in launchers.items():
        finished = start(*launcher, "a.log", "--config", "settings.toml", "--output", output)
        assert finished.returncode == 0, finished.stderr
        for table, order in TABLES.items():
            found, wanted = spark.read.parquet(f"{tmp_path}/{output}/{table}"), expected.read(table)
            assert_df_equality(found.drop("seconds").orderBy(order), wanted.drop("seconds").orderBy(order))


@pytest.mark.parametrize(
    ("options", "cause"),
    [([], "a.log.gz is cut short or damaged"), (["--master", "nonsense"], "Spark did not start")],
)
def test_a_failure_in_the_jvm_prints_only_the_message(start, tmp_path, options, cause):
    (tmp_path / "a.log.gz").write_bytes(b"\x1f\x8b\x08\0\0\0\0\0\0\3\xcb")
    finished = start("krimp-spark", "sessionise", "a.log.gz", "--output", "out", *options)
    lines = [line for line in finished.stderr.splitlines() if not line.endswith(" s)") and " tasks)" not in line]
    assert finished.returncode == 1
    assert cause in lines[0]
    assert len(lines) <= 2
    assert [path.name for path in tmp_path.iterdir()] == ["a.log.gz"]
