"""Two DAGs: one fills each day's logs with the model in use, and one refits that model each week.

Every task writes a folder named after its day, and replaces it whole, so retries and backfills are safe.
docs/airflow.md lists the Variables and the connection that they read.
"""

from datetime import datetime, timedelta

from airflow.providers.apache.spark.operators.spark_submit import SparkSubmitOperator
from airflow.sdk import DAG, BaseHook, ObjectStoragePath, Variable, task
from airflow.timetables.interval import CronDataIntervalTimetable

CONNECTION = "krimp_spark"
OUTPUT = "{{ var.value.krimp_spark_output }}"
DAY = "{{ data_interval_start | ds }}"
MODEL = "{{ ti.xcom_pull(task_ids='model_in_use') or '' }}"
MARGIN_HOURS = 13  # logs.max_session_hours plus twice logs.idle_minutes
WAITING = {"mode": "reschedule", "poke_interval": 600, "timeout": 3 * 24 * 3600}


class Job(SparkSubmitOperator):
    """A command of krimp-spark. An option written as --name=value is dropped if its value renders as empty."""

    def __init__(self, *, command: str, arguments: list[str], **options) -> None:
        given = {
            "conn_id": CONNECTION,
            "name": f"krimp-spark {command} {DAY}",
            "application": f"{{{{ var.value.krimp_spark_project }}}}/jobs/{command}.py",
            "application_args": [*arguments, "--config={{ var.value.get('krimp_spark_settings', '') }}"],
            "properties_file": "{{ var.value.krimp_spark_project }}/conf/spark-defaults.conf",
        }
        super().__init__(**given | options)

    def execute(self, context) -> None:
        BaseHook.get_connection(CONNECTION)  # the operator would take a missing one for YARN
        self.application_args = [word for word in self.application_args if not (word[:2] == "--" and word[-1] == "=")]
        self.conf = Variable.get("krimp_spark_conf", {}, deserialize_json=True)
        super().execute(context)


def output(*names: str) -> ObjectStoragePath:
    return ObjectStoragePath(Variable.get("krimp_spark_output")).joinpath(*names)


@task.sensor(**WAITING)
def logs_are_in(data_interval_end: datetime) -> bool:
    """A session that starts before midnight is whole only once the logs reach a margin beyond it."""
    needed = data_interval_end + timedelta(hours=float(Variable.get("krimp_spark_margin_hours", MARGIN_HOURS)))
    folder = ObjectStoragePath(Variable.get("krimp_spark_logs"))
    return any(folder.fs.modified(file).timestamp() > needed.timestamp() for file in folder.fs.find(folder.path))


@task.sensor(**WAITING)
def week_is_in(data_interval_end: datetime) -> bool:
    return output("sessions", f"{data_interval_end - timedelta(days=1):%Y-%m-%d}", "manifest.json").exists()


@task
def model_in_use(data_interval_start: datetime) -> str | None:
    """The last one that was promoted by the start of this run's interval. A later one never changes a backfill."""
    days = [manifest.parent.name for manifest in output("models").glob("????-??-??/manifest.json")]
    latest = max((day for day in days if day <= f"{data_interval_start:%Y-%m-%d}"), default=None)
    return latest and f"{Variable.get('krimp_spark_output')}/models/{latest}"


def scheduled(name: str, cron: str) -> DAG:
    return DAG(
        f"krimp_spark_{name}",
        schedule=CronDataIntervalTimetable(cron, timezone="UTC"),  # a bare cron string gives empty intervals
        start_date=datetime(2020, 1, 6),
        catchup=False,
        max_active_runs=3,
        default_args={"retries": 2, "retry_delay": timedelta(minutes=2)},
        doc_md=__doc__,
    )


def day_of_week(number: int) -> str:
    return f"{{{{ macros.ds_add(data_interval_start | ds, {number}) }}}}"


with scheduled("daily", "0 0 * * *") as daily:
    sessions = f"{OUTPUT}/sessions/{DAY}"
    window = ["--from={{ data_interval_start | ts }}", "--until={{ data_interval_end | ts }}"]
    steps = {
        "impute": [f"--output={OUTPUT}/filled/{DAY}", f"--model={MODEL}"],
        "mcmc": [f"--output={OUTPUT}/dwell/{DAY}"],
        "evaluate": [f"--output={OUTPUT}/scores/{DAY}", f"--model={MODEL}"],
    }
    (
        logs_are_in()
        >> Job(
            task_id="sessionise",
            command="sessionise",
            arguments=["{{ var.value.krimp_spark_logs }}", f"--output={sessions}", f"--index={OUTPUT}/_index", *window],
        )
        >> model_in_use()
        >> [Job(task_id=name, command=name, arguments=[sessions, *options]) for name, options in steps.items()]
    )

with scheduled("weekly", "0 0 * * 1") as weekly:
    # The last day is kept back, so that neither model has seen the sessions that it is judged on.
    six_days = OUTPUT + "/sessions/{{ '{' }}" + ",".join(map(day_of_week, range(6))) + "}"
    candidate = f"{OUTPUT}/candidates/{day_of_week(7)}"
    judged = [f"{OUTPUT}/sessions/{day_of_week(6)}", f"--candidate={candidate}", f"--current={MODEL}"]
    (
        week_is_in()
        >> Job(task_id="refit", command="impute", arguments=[six_days, f"--output={candidate}"])
        >> model_in_use()
        >> Job(task_id="promote", command="promote", arguments=[*judged, f"--output={OUTPUT}/models/{day_of_week(7)}"])
    )
