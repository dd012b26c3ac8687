"""The DAGs under a real Airflow, with a real spark-submit and a real S3 server. `make test-airflow` runs this."""

import json
import os
import shutil
import signal
import sqlite3
import subprocess
from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pyarrow as pa
import pytest
from command_line import in_order, read_listed, run_recipe
from examples import server_logs
from servers import free_ports, wait_until

PROJECT = Path(__file__).parents[1]
DAYS = "2024-05-01", "2024-05-02", "2024-05-03"
SETTINGS = """
logs.site_hosts = ["shop.example"]
evaluate = { methods = ["mode"], repeats = 1 }
"""
# Starting a JVM for each of some 40 jobs would take most of the time, so only one really goes through spark-submit.
# For the others, this script runs the same file with the same arguments on threads. One dies after it has published.
SUBMIT = """#!/bin/sh
case "$*" in *repair.py*--from=2024-05-02*) mkdir "{folder}/submitted" 2>/dev/null && exec "{real}" "$@";; esac
until case "$1" in *.py) true;; *) false;; esac; do shift; done
"{python}" "$@" || exit
case "$*" in *sessionise.py*--from=2024-05-01*) mkdir "{folder}/died" 2>/dev/null && exit 1;; esac
exit 0
"""
RECORDING_SUBMIT = """#!/bin/sh
printf '%s\\n' "$@" > "{folder}/submitted"
echo "exit code: 0"
"""
# The project's DAGs, as they are but for the wait before a retry, and a schedule that ends with the test's days.
DAGS = f"""
import sys
from datetime import UTC, datetime, timedelta
sys.path.append("{PROJECT}/deploy/airflow")
from krimp_spark_dags import daily, weekly  # each is an Airflow DAG
for dag in (daily, weekly):
    dag.end_date = datetime(2024, 5, 31, tzinfo=UTC)
    for task in dag.tasks:
        task.retry_delay = timedelta(0)
"""

pytestmark = pytest.mark.airflow


def with_submit(script, folder, environment):
    """Return an environment in which a script stands before the real spark-submit."""
    real, python = (shutil.which(program, path=environment["PATH"]) for program in ("spark-submit", "python"))
    (folder / "spark-submit").write_text(script.format(folder=folder, real=real, python=python))
    (folder / "spark-submit").chmod(0o755)
    return environment | {"PATH": f"{folder}{os.pathsep}{environment['PATH']}", "PYTHONDONTWRITEBYTECODE": "1"}


class Airflow:
    def __init__(self, folder, environment, submit, root):
        self.programs, self.folder = Path(os.environ["AIRFLOW_VENV"], "bin"), folder
        (folder / "dags").mkdir()
        (folder / "dags/dags.py").write_text(DAGS)
        (folder / "settings.toml").write_text(SETTINGS)
        variables = {"PROJECT": PROJECT, "LOGS": f"{root}/logs", "OUTPUT": f"{root}/out"}
        variables |= {"SETTINGS": folder / "settings.toml", "CONF": '{"spark.ui.enabled": "false"}'}
        (self.port,) = free_ports(1)
        self.environment = with_submit(submit, folder, environment) | {
            "AIRFLOW_HOME": str(folder / "airflow"),
            "AIRFLOW__CORE__DAGS_FOLDER": str(folder / "dags"),
            "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
            "AIRFLOW__CORE__PARALLELISM": "2",
            "AIRFLOW__API__BASE_URL": f"http://127.0.0.1:{self.port}",
            "AIRFLOW_CONN_KRIMP_SPARK": '{"conn_type": "spark", "host": "local[2]"}',
            **{f"AIRFLOW_VAR_KRIMP_SPARK_{name}": str(value) for name, value in variables.items()},
        }
        assert self.call("db", "migrate") == 0

    def start(self, *words):
        with (self.folder / "airflow.log").open("a") as log:
            options = {"env": self.environment, "stdout": log, "stderr": log, "start_new_session": True}
            return subprocess.Popen([self.programs / "airflow", *words], **options)

    def call(self, *words):
        return self.start(*words).wait(600)

    @contextmanager
    def scheduling(self):
        assert self.call("dags", "reserialize") == 0
        server = self.start("api-server", "--host=127.0.0.1", f"--port={self.port}", "--apps=execution")
        scheduler = self.start("scheduler", "--skip-serve-logs")
        try:
            yield
        finally:
            for process in (scheduler, server):
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()

    def query(self, text):
        with closing(sqlite3.connect(self.folder / "airflow/airflow.db", timeout=60)) as database:
            return database.execute(text).fetchall()

    def finish(self, *words):
        """Start runs by a command, and return the state of each, and of those that they start, once all have ended."""
        ((n_earlier,),) = self.query("select count(*) from dag_run")
        assert self.call(*words) == 0
        wait_until(lambda: not self.query("select 1 from dag_run where state in ('queued', 'running')"), 1200)
        return [state for (state,) in self.query("select state from dag_run order by id")[n_earlier:]]

    def schedule(self, day):
        """Have the scheduler run the interval of one past day."""
        wait_until(lambda: not self.query("select 1 from backfill where completed_at is null"))
        times = f"--from-date={day}T00:00:00Z", f"--to-date={day}T00:00:01Z"
        return self.finish("backfill", "create", "--dag-id=krimp_spark_daily", *times)


def test_a_scheduler_runs_three_days_on_s3_and_reruns_those_that_a_late_file_changes(cli, s3, fresh_environment):
    files, late, out = server_logs(2000, 2), "web2/2024-05-02.log", s3.root / "out"

    def deliver(*names):
        for name in names:
            (s3.root / "logs" / name).write(files[name])

    def statuses(day):
        return set(read_listed(out / "repaired" / day, "traffic")["status"].to_pylist())

    for name, lines in files.items():
        (s3.root / "all" / name).write(lines)
    whole, window = s3.root / "whole", ("--from", DAYS[0], "--until", "2024-05-04")
    for command in ("sessionise", "repair"):
        cli.succeeds(command, s3.root / "all", *window, output=f"{whole}/{command}", config=SETTINGS)
    cli.succeeds("impute", whole / "sessionise", output=(model := f"{out}/models/2024-04-29"))
    cli.succeeds("impute", whole / "sessionise", "--model", model, output=f"{whole}/impute")

    airflow = Airflow(cli.folder, fresh_environment | s3.environment, SUBMIT, s3.root)
    with airflow.scheduling():
        assert airflow.call("dags", "unpause", "--treat-dag-id-as-regex", "--yes", "krimp_spark_.*") == 0
        deliver(*(name for name in files if name != late))
        assert [airflow.schedule(day) for day in DAYS[:2]] == [["success"]] * 2
        assert [statuses(day) for day in DAYS[:2]] == [{"complete"}, {"suspect"}]
        deliver(late)
        assert airflow.schedule(DAYS[2]) == ["success"] * 3
        assert [statuses(day) for day in DAYS] == [{"complete"}] * 3
        assert airflow.query("select task_id from task_instance where try_number > 1") == [("sessionise",)]

        long_runs = {"sessions/sessions": "sessionise", "repaired/traffic": "repair", "filled/data": "impute"}
        for (daily, table), command in ((key.split("/"), value) for key, value in long_runs.items()):
            together = in_order(pa.concat_tables(read_listed(out / daily / day, table) for day in DAYS)).to_pylist()
            assert sorted(together, key=str) == sorted(read_listed(whole / command, table).to_pylist(), key=str)
        assert all((out / name / day / "manifest.json").exists() for name in ("dwell", "scores") for day in DAYS)

        cli.succeeds("sessionise", s3.root / "all", "--from", "2024-05-04", output=f"{out}/sessions/2024-05-05")
        assert airflow.finish("dags", "trigger", "krimp_spark_weekly", '--conf={"day": "2024-05-01"}') == ["success"]
        verdict = json.loads((out / "models/2024-05-06/manifest.json").read())["metrics"]
        errors = {name: scores["support_error"] for name, scores in verdict["scores"].items()}
        assert verdict["promoted"] == (errors["candidate"] <= errors["current"])

        yesterday = f"{datetime.now(UTC) - timedelta(1):%F}"
        (s3.root / f"logs/web1/{yesterday}.log").write(files[late].replace(DAYS[1].encode(), yesterday.encode()))
        assert airflow.finish("dags", "trigger", "krimp_spark_daily") == ["success"]
        assert json.loads((out / f"sessions/{yesterday}/manifest.json").read())["counts"]["sessions"] >= 250


def test_the_recipe_for_s3_works_as_it_is_written(s3, tmp_path, fresh_environment):
    for name, lines in server_logs(400, 2).items():
        (s3.root / "logs" / name).write(lines)
    for name in ("conf", "deploy", "jobs"):
        (tmp_path / name).symlink_to(PROJECT / name)
    (tmp_path / ".venv-airflow").symlink_to(os.environ["AIRFLOW_VENV"])
    environment = with_submit(SUBMIT, tmp_path, fresh_environment | s3.environment)
    run_recipe("S3 with Airflow", tmp_path, environment | {"BUCKET": str(s3.root)})
    assert len(read_listed(s3.root / "results/repaired/2024-05-03", "traffic")) > 10


def test_the_commands_that_the_operator_builds_for_cluster_mode(tmp_path, fresh_environment):
    airflow = Airflow(tmp_path, fresh_environment, RECORDING_SUBMIT, "s3://bucket")

    def submitted(master):
        connection = {"conn_type": "spark", "host": master, "extra": {"deploy-mode": "cluster"}}
        airflow.environment["AIRFLOW_CONN_KRIMP_SPARK"] = json.dumps(connection)
        (record := tmp_path / "submitted").write_text("")
        airflow.call("tasks", "test", "krimp_spark_daily", "sessionise", "2024-05-02")
        return " ".join(record.read_text().splitlines())

    assert submitted("yarn") == (
        f"--master yarn --conf spark.ui.enabled=false --properties-file {PROJECT}/conf/spark-defaults.conf "
        f"--files {tmp_path}/settings.toml --name krimp-spark sessionise 2024-05-01 --deploy-mode cluster "
        f"{PROJECT}/jobs/sessionise.py s3://bucket/logs --output=s3://bucket/out/sessions/2024-05-01 "
        "--from=2024-05-01 --until=2024-05-02 --index=s3://bucket/out/_index --config=settings.toml"
    )
    assert "cluster local:///opt/krimp-spark/jobs/sessionise.py s3:" in submitted("k8s://https://cluster.example")
    assert submitted("spark://cluster.example:7077") == ""
    assert "only in client mode" in (tmp_path / "airflow.log").read_text()
