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
    smaller = wanted.model_copy(update={"rows": wanted.run_rows, "repeats": wanted.run_repeats})
    settings = job.settings.model_copy(update={"evaluate": smaller})

    def stage(name: str, command: Callable[[Job], Outcome], sources: Sequence[str]) -> Outcome:
        for draft in job.earlier_drafts:
            if basis and _rests_on(draft / name, basis):
                (draft / name).rename(folder / name)
                resumed.append(name)
                return recorded(folder / name)
        return record(name, command, Job(job.engine, sources, folder / name, settings), basis)

    def later_stage(name: str, command: Callable[[Job], Outcome], sources: Sequence[str]) -> bool:
        """Add a stage's outcome to the whole. Returns whether the data allowed the stage."""
        try:
            _add(whole, name, stage(name, command, sources))
            return True
        except TooLittleData as error:
            (folder / name).delete()
            whole.cautions.append(f"The {name} stage is skipped. {error}")
            return False

    def sessions_of(name: str) -> list[str]:
        """Return the sources for a stage that reads the sessions of an earlier one."""
        make_readable(folder / name / TABLE_FOLDERS[name])
        return [(folder / name).uri]

    # Both stages of logs share one parse, unless repair also reads the days before a window.
    logs = cache(lambda: pipeline.sessionise(job.engine, job.sources, settings))
    whole = stage("sessionise", lambda own: sessionise(own, logs()), job.sources)
    is_repaired = later_stage("repair", lambda own: repair(own, None if settings.logs.since else logs()), job.sources)
    logs.cache_clear()
    table = "repair" if is_repaired else "sessionise"
    if not whole.counts["sessions"] and not any(whole.counts.get("repair", {}).get("sessions_by_origin", {}).values()):
        for name in ("sessionise", "repair"):
            (folder / name).delete()
        raise InputError(f"{whole.summary[0]} With no page view there is nothing to fill. Check the [logs] settings.")
    if later_stage("impute", impute, sessions_of(table)):
        table = "impute"
    later_stage("mcmc", mcmc, sessions_of(table))
    if whole.counts["sessions"]:
        later_stage("evaluate", evaluate, sessions_of("sessionise"))
    whole.metrics["resumed"] = resumed
    whole.summary += [f"Took over from an earlier run: {', '.join(resumed)}."] if resumed else []
    sessions = f"{table}/{TABLE_FOLDERS[table]}"
    whole.summary += [
        "",
        f"The sessions to use are in {sessions}{', and the daily figures in repair/traffic' * is_repaired}.",
    ]
    return whole


def _add(whole: Outcome, name: str, outcome: Outcome) -> None:
    whole.summary += ["", *outcome.summary]
    whole.findings += outcome.findings
    whole.sections += outcome.sections
    whole.cautions += [note for note in outcome.cautions if note not in whole.cautions]
    # The names of impute's figures are the top level's; those of the other stages would clash with them.
    whole.counts |= outcome.counts if name == "impute" else {name: outcome.counts}
    whole.metrics |= outcome.metrics if name == "impute" else {name: outcome.metrics}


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
