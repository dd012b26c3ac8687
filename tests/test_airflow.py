"""The DAGs under a real Airflow, with a real spark-submit. `make test-airflow` runs this."""

import json
import os
import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest
from chispa import assert_df_equality

from krimp_spark.demo import site

PROJECT = Path(__file__).parents[1]
DAYS = "2024-05-01", "2024-05-02", "2024-05-03"
SETTINGS = """
logs.site_hosts = ["shop.example"]
evaluate = { methods = ["mode"], repeats = 1 }
"""
# It dies once, after it has published.
FLAKY_SUBMIT = """#!/bin/sh
"{real}" "$@" || exit
case "$*" in *sessionise.py*--from=2024-05-02*) mkdir "{marker}" 2>/dev/null && exit 1;; esac
exit 0
"""
# As `airflow dags test`, but without the wait before a retry.
RUN = """
import sys
from datetime import datetime, timedelta
import krimp_spark_dags
LENGTH = {"daily": timedelta(days=1), "weekly": timedelta(days=7)}  # a manual run takes the interval before it
dag = getattr(krimp_spark_dags, sys.argv[1])
for task in dag.tasks:
    task.retries, task.retry_delay = int(sys.argv[2]), timedelta(0)
for day in sys.argv[3:]:
    dag.test(logical_date=datetime.fromisoformat(day + "T00:00Z") + LENGTH[sys.argv[1]])
"""

pytestmark = pytest.mark.airflow


class Airflow:
    def __init__(self, folder, environment):
        self.programs, self.folder = Path(os.environ["AIRFLOW_VENV"], "bin"), folder
        (submit := folder / "spark-submit").write_text(
            FLAKY_SUBMIT.format(real=shutil.which("spark-submit", path=environment["PATH"]), marker=folder / "died")
        )
        submit.chmod(0o755)
        variables = {"PROJECT": PROJECT, "LOGS": "logs", "OUTPUT": "out", "SETTINGS": "settings.toml"}
        self.environment = environment | {
            "PATH": f"{folder}{os.pathsep}{environment['PATH']}",
            "AIRFLOW_HOME": str(folder / "airflow"),
            "AIRFLOW__CORE__DAGS_FOLDER": str(PROJECT / "deploy/airflow"),
            "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
            "AIRFLOW_CONN_KRIMP_SPARK": '{"conn_type": "spark", "host": "local[2]"}',
            "AIRFLOW_VAR_KRIMP_SPARK_CONF": '{"spark.ui.enabled": "false"}',
            **{f"AIRFLOW_VAR_KRIMP_SPARK_{name}": str(folder / path) for name, path in variables.items()},
        }
        self._call("airflow", "db", "migrate")

    def run(self, dag, *days, retries=0):
        """Each run's state, and the tasks that took more than one try or did not succeed."""
        self._call("python", "-B", "-c", RUN, dag, str(retries), *days)
        with closing(sqlite3.connect(self.folder / "airflow/airflow.db")) as database:
            own = f"dag_id = 'krimp_spark_{dag}'"
            runs = database.execute(f"select date(data_interval_start), state from dag_run where {own}").fetchall()
            odd = "(try_number, state) != (1, 'success') and state != 'up_for_retry'"
            tasks = database.execute(f"select task_id, try_number, state from task_instance where {own} and {odd}")
            return dict(runs), sorted(tasks)

    def _call(self, program, *words):
        options = {"env": self.environment, "cwd": PROJECT / "deploy/airflow", "timeout": 1800}
        with (self.folder / "airflow.log").open("a") as log:
            subprocess.run([self.programs / program, *words], stdout=log, stderr=log, check=True, **options)


def write_logs(folder):
    """A file a day. A third of the visits are logged without referrers, which leaves something to fill."""
    folder.mkdir()
    for number, visit in enumerate(site.visits(2000)):
        for time, page in visit.views:
            line = {"time": time.isoformat(), "ip": visit.address, "path": page, "agent": site.AGENTS[visit.device]}
            with (folder / f"{time:%F}.log").open("a") as file:
                print(json.dumps(line | ({"referrer": visit.referrer} if number % 3 else {})), file=file)


def test_daily_runs_with_a_retry_equal_one_long_run_and_weekly_ones_promote(cli, spark, fresh_environment, tmp_path):
    write_logs(tmp_path / "logs")
    window = "--from", DAYS[0], "--until", "2024-05-04"
    whole = cli.succeeds("sessionise", tmp_path / "logs", *window, output="whole", config=SETTINGS)
    model = cli.succeeds("impute", whole.folder, output="out/models/2024-04-29").folder
    filled = cli.succeeds("impute", whole.folder, "--model", model, output="filled")
    assert filled.manifest["counts"]["filled"] > 400

    airflow = Airflow(tmp_path, fresh_environment)
    assert airflow.run("daily", *DAYS, retries=1) == (dict.fromkeys(DAYS, "success"), [("sessionise", 2, "success")])
    long_runs = {"sessions/*/sessions": whole.folder / "sessions", "filled/*/data": filled.folder / "data"}
    for daily, folder in long_runs.items():
        together, once = spark.read.parquet(f"{tmp_path}/out/{daily}"), spark.read.parquet(str(folder))
        assert_df_equality(together.orderBy("session_id"), once.orderBy("session_id"))
    assert [len(list(tmp_path.glob(f"out/{name}/*/manifest.json"))) for name in ("dwell", "scores")] == [3, 3]

    (tmp_path / "out/sessions" / DAYS[2]).rename(tmp_path / "out/sessions/2024-05-05")  # the week's last day
    assert airflow.run("weekly", "2024-04-29") == ({"2024-04-29": "success"}, [])
    verdict = json.loads((tmp_path / "out/models/2024-05-06/manifest.json").read_text())["metrics"]
    errors = {name: scores["support_error"] for name, scores in verdict["scores"].items()}
    assert verdict["promoted"] == (errors["candidate"] <= errors["current"])

    (tmp_path / "settings.toml").write_text(SETTINGS + "quality.min_sessions = 10_000")
    states, odd = airflow.run("daily", "2024-05-04")
    assert (states["2024-05-04"], ("sessionise", 1, "failed") in odd) == ("failed", True)
    assert not (tmp_path / "out/sessions/2024-05-04").exists()
