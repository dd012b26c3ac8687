"""`repair`: logs and their gaps in; views, sessions and daily figures out, with what was lost put back."""

from functools import partial
from operator import attrgetter

from krimp_spark.commands.recording import Job
from krimp_spark.commands.status import record_inputs
from krimp_spark.errors import check_row_count
from krimp_spark.logs.pipeline import Sessionised, sessionise
from krimp_spark.logs.repair import pipeline
from krimp_spark.logs.sessions.counts import SessionCounts
from krimp_spark.logs.sessions.reasons import Reason
from krimp_spark.logs.traffic.table import TRAFFIC, headlines, merged_headlines, traffic
from krimp_spark.partitions.progress import stage
from krimp_spark.report.logs import input_notes
from krimp_spark.report.outcome import Outcome
from krimp_spark.report.repair import repair_outcome
from krimp_spark.storage.writing import Output, Tally, write_tables

_LEADING_PAGES = 2_000  # by their logged views; the report ranks these


def repair(job: Job, logs: Sessionised | None = None) -> Outcome:
    """`logs` spares parsing them again, where `run` has done that."""
    logs = logs or sessionise(job.engine, job.sources, job.settings, job.settings.repair.history_days)
    record_inputs(logs, job.folder)
    result = pipeline.repair(logs, job.settings)
    with stage("write", "Writing the views, the sessions and the traffic"):
        n_logged = result.blocks.map(attrgetter("n_logged")).reduce(int.__add__, 0)
        tally = Tally(SessionCounts.of, SessionCounts.merge, SessionCounts())
        tables = write_tables(job.engine, result.batches, result.outputs, job.folder, tally)
        leading = [page for page, _ in result.timeline.volumes.pages.most_common(_LEADING_PAGES)]
        tally = Tally(partial(headlines, leading), merged_headlines, TRAFFIC.empty_table())
        figures = write_tables(
            job.engine, traffic(result), {"traffic": Output(TRAFFIC, lambda rows: [rows])}, job.folder, tally
        )
    check_row_count(n_logged, result.n_logged, "logged views are in the repaired streams")
    check_row_count(tables.n_rows["views"], tables.total.views_by_reason[Reason.NONE], "views were written")
    check_row_count(tables.n_rows["sessions"], tables.total.by_reason[Reason.NONE], "sessions were written")
    return repair_outcome(result, tables.total, figures.total, input_notes(logs.parsed, job.settings))
