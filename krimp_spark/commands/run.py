"""`run`: each stage in turn, into a sub-folder of its own."""

import hashlib
import json
import os
from collections.abc import Callable, Sequence

from krimp_spark import __version__
from krimp_spark.commands.evaluate import evaluate
from krimp_spark.commands.impute import impute
from krimp_spark.commands.mcmc import mcmc
from krimp_spark.commands.recording import Job, record, recorded
from krimp_spark.commands.sessionise import sessionise
from krimp_spark.errors import InputError, TooLittleData
from krimp_spark.report.outcome import Outcome
from krimp_spark.settings.schema import VISITOR_KEY
from krimp_spark.storage.catalog import catalog_table
from krimp_spark.storage.locations import Location, distinct_files, matching
from krimp_spark.storage.results import whole_result


def run(job: Job) -> Outcome:
    """Each later stage reads the sessions as they were logged, so none takes another's guesses for facts.

    A stage that an earlier run finished from the same inputs and settings is taken over.
    """
    basis, resumed, folder, wanted = _basis(job), [], job.folder, job.settings.evaluate
    smaller = wanted.model_copy(update={"rows": wanted.run_rows, "repeats": wanted.run_repeats})
    settings = job.settings.model_copy(update={"evaluate": smaller})

    def stage(command: Callable[[Job], Outcome], sources: Sequence[str]) -> Outcome:
        name = command.__name__
        for draft in job.earlier_drafts:
            if basis and _rests_on(draft / name, basis):
                (draft / name).rename(folder / name)
                resumed.append(name)
                return recorded(folder / name)
        return record(name, command, Job(job.engine, sources, folder / name, settings), basis)

    whole = stage(sessionise, job.sources)
    if not whole.counts["sessions"]:
        (folder / "sessionise").delete()
        raise InputError(f"{whole.summary[0]} With no page view there is nothing to fill. Check the [logs] settings.")
    for command in (impute, mcmc, evaluate):
        name = command.__name__
        try:
            outcome = stage(command, [(folder / "sessionise").uri])
        except TooLittleData as error:
            (folder / name).delete()
            whole.cautions.append(f"The {name} stage is skipped. {error}")
            continue
        whole.summary += ["", *outcome.summary]
        whole.findings += outcome.findings
        whole.sections += outcome.sections
        whole.cautions += [note for note in outcome.cautions if note not in whole.cautions]
        # The names of impute's figures are the top level's; those of the later stages would clash with them.
        whole.counts |= outcome.counts if command is impute else {name: outcome.counts}
        whole.metrics |= outcome.metrics if command is impute else {name: outcome.metrics}
    whole.metrics["resumed"] = resumed
    whole.summary += [f"Took over from an earlier run: {', '.join(resumed)}."] if resumed else []
    return whole


def _basis(job: Job) -> str | None:
    """Return a hash of all that the result rests on, or None if that cannot be told.

    A catalog table may change without a sign, and no hash of the visitors' key may be published.
    """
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
