"""`run`: each stage in turn, into a sub-folder of its own."""

import hashlib
import json
import os
from collections.abc import Callable, Sequence
from functools import cache

from krimp_spark import __version__
from krimp_spark.commands.evaluate import evaluate
from krimp_spark.commands.impute import impute
from krimp_spark.commands.mcmc import mcmc
from krimp_spark.commands.recording import Job, record, recorded
from krimp_spark.commands.repair import repair
from krimp_spark.commands.sessionise import sessionise
from krimp_spark.errors import InputError, TooLittleData
from krimp_spark.logs import pipeline
from krimp_spark.report.outcome import Outcome
from krimp_spark.report.run import run_outcome
from krimp_spark.settings.logs import VISITOR_KEY
from krimp_spark.storage.catalog import catalog_table
from krimp_spark.storage.filesystems import is_in_store
from krimp_spark.storage.locations import Location, distinct_files, matching
from krimp_spark.storage.publishing import make_readable
from krimp_spark.storage.results import whole_result
from krimp_spark.tables.reading import TABLE_FOLDERS


def run(job: Job) -> Outcome:
    """Each stage builds on the one before, but for `evaluate`, which must score on sessions as they were logged.

    A stage that an earlier run finished from the same inputs and settings is taken over.
    """
    basis, resumed, folder, wanted = _basis(job), [], job.folder, job.settings.evaluate
    smaller = wanted.model_copy(update={"rows": wanted.run_rows, "repeats": wanted.run_repeats, "report_rows": 0})
    settings, outcomes, skipped = job.settings.model_copy(update={"evaluate": smaller}), {}, []

    def stage(name: str, command: Callable[[Job], Outcome], sources: Sequence[str]) -> Outcome:
        for draft in job.earlier_drafts:
            if basis and _rests_on(draft / name, basis):
                (draft / name).rename(folder / name)
                resumed.append(name)
                return recorded(folder / name)
        return record(name, command, Job(job.engine, sources, folder / name, settings), basis)

    def stage_if_possible(name: str, command: Callable[[Job], Outcome], sources: Sequence[str]) -> None:
        try:
            outcomes[name] = stage(name, command, sources)
        except TooLittleData as error:
            (folder / name).delete()
            skipped.append(f"The {name} stage is skipped. {error}")

    def latest() -> str:
        """Return the last stage so far that has written sessions."""
        return next(name for name in ("impute", "repair", "sessionise") if name in outcomes)

    def sessions_of(name: str) -> list[str]:
        make_readable(folder / name / TABLE_FOLDERS[name])
        return [(folder / name).uri]

    # Both stages of logs share one parse, unless repair also reads the days before a window.
    logs = cache(lambda: pipeline.sessionise(job.engine, job.sources, settings))
    outcomes["sessionise"] = logged = stage("sessionise", lambda own: sessionise(own, logs()), job.sources)
    stage_if_possible("repair", lambda own: repair(own, None if settings.logs.since else logs()), job.sources)
    logs.cache_clear()
    if not logged.counts["sessions"] and not any(outcomes[latest()].counts.get("sessions_by_origin", {}).values()):
        for name in outcomes:
            (folder / name).delete()
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in logged.counts["filtered_by_reason"].items())
        raise InputError(f"No line is a page view ({reasons}), so there is nothing to fill. Check the [logs] settings.")
    stage_if_possible("impute", impute, sessions_of(latest()))
    stage_if_possible("mcmc", mcmc, sessions_of(latest()))
    if logged.counts["sessions"]:
        stage_if_possible("evaluate", evaluate, sessions_of("sessionise"))
    return run_outcome(outcomes, skipped, resumed, f"{latest()}/{TABLE_FOLDERS[latest()]}")


def _basis(job: Job) -> str | None:
    """Return a hash of all that the result rests on, or None if that cannot be told.

    A catalog table may change without a sign, and no hash of the visitors' key may be published. In an object store no
    stage is taken over, so the inputs need not be listed.
    """
    if is_in_store(job.folder.uri):
        return None
    if os.getenv(VISITOR_KEY) or any(catalog_table(job.engine, source) is not None for source in job.sources):
        return None
    settings = job.settings
    paths = [*job.sources, *filter(None, (settings.impute.model, settings.mcmc.model, settings.evaluate.model))]
    files = [(file.location.uri, file.version) for file in distinct_files(matching(paths, job.engine.spark))]
    return hashlib.sha256(json.dumps([__version__, settings.public() | {"spark": None}, files]).encode()).hexdigest()


def _rests_on(folder: Location, basis: str) -> bool:
    try:
        return (whole_result(folder) or {}).get("basis") == basis
    except InputError:  # the run that wrote it was killed meanwhile
        return False
