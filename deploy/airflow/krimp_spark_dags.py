"""Two DAGs: one repairs and fills each day's logs, and one refits the model in use each week.

Every job writes a folder named after its day, and replaces it whole, so retries and backfills are safe. Airflow itself
opens no file: it asks `krimp-spark status`, which reaches the same URLs as the jobs do.
docs/airflow.md lists the Variables and the connection that they read.
"""

import json
import os
import shlex
import subprocess
from datetime import UTC, date, datetime, time, timedelta

from airflow.providers.apache.spark.operators.spark_submit import SparkSubmitOperator
from airflow.providers.standard.operators.trigger_dagrun import TriggerDagRunOperator
from airflow.sdk import DAG, BaseHook, Param, Variable, task
from airflow.sdk.exceptions import AirflowFailException
from airflow.timetables.interval import CronDataIntervalTimetable

CONNECTION = "krimp_spark"
IMAGE_PROJECT = "local:///opt/krimp-spark"  # where deploy/Containerfile puts the jobs
OUTPUT, LOGS = "{{ var.value.krimp_spark_output }}", "{{ var.value.krimp_spark_logs }}"
MODEL = "{{ ti.xcom_pull(task_ids='model_in_use') or '' }}"
DEADLINE_HOURS = 36  # after a day's end
WAITING = {"mode": "reschedule", "poke_interval": 600, "timeout": 7 * 24 * 3600}


def first_day(dag_run) -> date:
    """Return the day, or the Monday of the week, that a run works on. A manual run takes the last whole one."""
    n_days = 7 if dag_run.dag_id.endswith("weekly") else 1
    if given := (dag_run.conf or {}).get("day"):
        day = date.fromisoformat(given)
    else:
        day = (dag_run.data_interval_start or dag_run.run_after - timedelta(n_days)).astimezone(UTC).date()
    return day - timedelta(day.weekday() % n_days)


def day(offset: int = 0) -> str:
    """Return a template for the date that lies `offset` days after the run's first."""
    return f"{{{{ first_day(dag_run) + macros.timedelta({offset}) }}}}"


def spark_conf() -> dict[str, str]:
    return Variable.get("krimp_spark_conf", {}, deserialize_json=True)


class Job(SparkSubmitOperator):
    """A command of krimp-spark. An option written as --name=value is dropped if its value renders as empty."""

    def __init__(self, *, command: str, arguments: list[str], **options) -> None:
        given = {
            "conn_id": CONNECTION,
            "name": f"krimp-spark {command} {day()}",
            "application": f"{{{{ var.value.krimp_spark_project }}}}/jobs/{command}.py",
            "application_args": arguments,
            "properties_file": "{{ var.value.krimp_spark_project }}/conf/spark-defaults.conf",
            "durable": False,  # on YARN it needs the resource manager's REST API, and a retry is safe without it
        }
        super().__init__(**given | options)

    def execute(self, context) -> None:
        connection = BaseHook.get_connection(CONNECTION)  # the operator would take a missing one for YARN
        self.conf, settings = spark_conf(), Variable.get("krimp_spark_settings", "")
        if connection.extra_dejson.get("deploy-mode") == "cluster":
            settings = self._prepare_remote_driver(f"{connection.conn_type}://{connection.host}", settings)
        words = [*self.application_args, f"--config={settings}"]
        self.application_args = [word for word in words if not (word[:2] == "--" and word[-1] == "=")]
        super().execute(context)

    def _prepare_remote_driver(self, master: str, settings: str) -> str:
        """In cluster mode the driver cannot see this worker's files. Returns where it finds the settings."""
        if "k8s" in master:
            self.application = f"{IMAGE_PROJECT}/jobs/{os.path.basename(self.application)}"
        elif "yarn" not in master:
            raise AirflowFailException("A standalone cluster runs Python only in client mode. Remove deploy-mode.")
        if os.path.isfile(settings) and ("yarn" in master or "spark.kubernetes.file.upload.path" in self.conf):
            self.files = ",".join(filter(None, [self.conf.pop("spark.files", ""), settings]))
            return os.path.basename(settings)
        return settings


def status(*words: str) -> dict[str, list[str]]:
    """Run `krimp-spark status` on this worker. For a URL that only Hadoop reaches, it needs the jobs' connectors."""
    settings = Variable.get("krimp_spark_settings", "")
    for_hadoop = ("spark.hadoop.", "spark.jars", "spark.driver.extraClassPath")
    options = [f"--conf={key}={value}" for key, value in spark_conf().items() if key.startswith(for_hadoop)]
    finished = subprocess.run(
        ["krimp-spark", "status", *words, *[f"--config={settings}"] * bool(settings)],
        env=os.environ | {"PYSPARK_SUBMIT_ARGS": shlex.join([*options, "pyspark-shell"])},
        capture_output=True,
        text=True,
    )
    if finished.returncode:
        raise RuntimeError(finished.stderr)
    return json.loads(finished.stdout)


def published() -> dict[str, list[str]]:
    return status(f"--results={Variable.get('krimp_spark_output')}")


@task.sensor(**WAITING)
def logs_are_in(dag_run) -> bool:
    """Wait for every source's logs of the day and its margin, up to the deadline. A manual run does not wait."""
    start, end = first_day(dag_run), first_day(dag_run) + timedelta(1)
    is_by_hand = dag_run.run_type not in ("scheduled", "backfill")  # or a rerun
    hours_since = (datetime.now(UTC) - datetime.combine(end, time(), UTC)) / timedelta(hours=1)
    if is_by_hand or hours_since > float(Variable.get("krimp_spark_deadline_hours", DEADLINE_HOURS)):
        return True
    awaited = status(Variable.get("krimp_spark_logs"), f"--from={start}", f"--until={end}")["waiting_for"]
    print("Waiting for:", ", ".join(awaited) or "nothing")
    return not awaited and hours_since >= float(Variable.get("krimp_spark_margin_hours", 0))


@task.sensor(**WAITING)
def week_is_in(dag_run) -> bool:
    return str(first_day(dag_run) + timedelta(6)) in published()["sessions"]


@task
def model_in_use(dag_run) -> str | None:
    """The last one that was promoted by the run's first day. A later one never changes a backfill."""
    latest = max((name for name in published()["models"] if name <= str(first_day(dag_run))), default=None)
    return latest and f"{Variable.get('krimp_spark_output')}/models/{latest}"


@task
def outdated_days(dag_run) -> list[dict[str, object]]:
    """Return the settings of a rerun for each day whose logs or gaps have changed.

    A rerun starts no further ones. A run's own day is left to the next run, since its other tasks may still be going.
    """
    if (dag_run.conf or {}).get("is_rerun"):
        return []
    logs, output = Variable.get("krimp_spark_logs"), Variable.get("krimp_spark_output")
    days = status(logs, f"--results={output}", f"--index={output}/_index")["outdated_days"]
    return [{"day": name, "is_rerun": True} for name in days if name != str(first_day(dag_run))]


def scheduled(name: str, cron: str) -> DAG:
    about = "The day to run, or any day of the week. Leave it empty for the last whole one."
    return DAG(
        f"krimp_spark_{name}",
        schedule=CronDataIntervalTimetable(cron, timezone="UTC"),  # a bare cron string gives empty intervals
        start_date=datetime(2020, 1, 6),
        catchup=False,
        max_active_runs=3,
        default_args={"retries": 2, "retry_delay": timedelta(minutes=2)},
        params={"day": Param(None, type=["null", "string"], format="date", description=about)},
        user_defined_macros={"first_day": first_day},
        doc_md=__doc__,
    )


def named_job(command: str, *arguments: str) -> Job:
    return Job(task_id=command, command=command, arguments=list(arguments))


with scheduled("daily", "0 0 * * *") as daily:
    sessions, window = (
        f"{OUTPUT}/sessions/{day()}",
        [f"--from={day()}", f"--until={day(1)}", f"--index={OUTPUT}/_index"],
    )
    sessionise = named_job("sessionise", LOGS, f"--output={sessions}", *window)
    (
        logs_are_in()
        >> sessionise
        >> model_in_use()
        >> [
            named_job("impute", sessions, f"--output={OUTPUT}/filled/{day()}", f"--model={MODEL}"),
            named_job("mcmc", sessions, f"--output={OUTPUT}/dwell/{day()}"),
            named_job("evaluate", sessions, f"--output={OUTPUT}/scores/{day()}", f"--model={MODEL}"),
        ]
    )
    reruns = outdated_days()
    sessionise >> named_job("repair", LOGS, f"--output={OUTPUT}/repaired/{day()}", "--check-sources", *window) >> reruns
    TriggerDagRunOperator.partial(task_id="rerun", trigger_dag_id=daily.dag_id, logical_date=None).expand(conf=reruns)

with scheduled("weekly", "0 0 * * 1") as weekly:
    # The last day is kept back, so that neither model has seen the sessions that it is judged on.
    six_days = OUTPUT + "/sessions/{{ '{' }}" + ",".join(map(day, range(6))) + "}"
    candidate = f"{OUTPUT}/candidates/{day(7)}"
    judged = [f"{OUTPUT}/sessions/{day(6)}", f"--candidate={candidate}", f"--current={MODEL}"]
    (
        week_is_in()
        # An empty prefix keeps the candidate's fills out of the catalog. As one word, Job would drop it.
        >> Job(task_id="refit", command="impute", arguments=[six_days, f"--output={candidate}", "--table-prefix", ""])
        >> model_in_use()
        >> named_job("promote", *judged, f"--output={OUTPUT}/models/{day(7)}")
    )
