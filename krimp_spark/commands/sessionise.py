"""`sessionise`: logs in; sessions, views and rejected lines out."""

from krimp_spark.commands.recording import Job
from krimp_spark.commands.status import record_inputs
from krimp_spark.errors import check_row_count
from krimp_spark.logs import pipeline
from krimp_spark.logs.repair.inspection import findings_in, timeline_of, volume_counter
from krimp_spark.logs.repair.volumes import Volumes
from krimp_spark.logs.sessions.counts import SessionCounts
from krimp_spark.logs.sessions.reasons import Reason
from krimp_spark.logs.sessions.tables import sessions_table, views_table
from krimp_spark.partitions.progress import stage
from krimp_spark.partitions.threads import in_memory
from krimp_spark.report.logs import sessionise_outcome
from krimp_spark.report.outcome import Outcome
from krimp_spark.storage.writing import Tally, write_tables


def sessionise(job: Job, logs: pipeline.Sessionised | None = None) -> Outcome:
    """`logs` spares parsing them again, where `run` has done that."""
    result = logs or pipeline.sessionise(job.engine, job.sources, job.settings)
    parsed, outputs = result.parsed, {"sessions": sessions_table(result.schema), "views": views_table()}
    if not result.why_robots_stay:
        outputs["robots"] = sessions_table(result.schema, Reason.IMPUTED_ROBOT)
    with stage("write", "Writing the sessions"):
        volumes_of = volume_counter(result)
        tally = Tally(
            lambda batch: (SessionCounts.of(batch), volumes_of(batch.views)),
            lambda one, other: (one[0].merge(other[0]), one[1].merge(other[1])),
            (SessionCounts(), Volumes.none()),
        )
        written = write_tables(job.engine, result.batches, outputs, job.folder, tally)
        with_rejects = parsed.blocks if parsed.n_rejected else in_memory([])
        rejects = write_tables(job.engine, with_rejects, {"rejects": parsed.rejects()}, job.folder)
    counts, volumes = written.total
    check_row_count(counts.views_by_reason.total(), parsed.summary.counts.kept, "views are accounted for")
    check_row_count(written.n_rows["sessions"], counts.by_reason[Reason.NONE], "sessions were written")
    check_row_count(written.n_rows["views"], counts.views_by_reason[Reason.NONE], "views were written")
    check_row_count(rejects.n_rows["rejects"], parsed.n_rejected, "rejected lines were written")
    if not written.n_rows["robots"]:
        (job.folder / "robots").delete()
    record_inputs(result, job.folder)
    timeline = timeline_of(result, volumes)
    return sessionise_outcome(result, counts, timeline, findings_in(result, timeline, result.rules.gaps), job.settings)
