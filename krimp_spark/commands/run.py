"""`run`: each stage in turn, into a sub-folder of its own."""

import hashlib
import json
from collections.abc import Sequence

from krimp_spark import __version__
from krimp_spark.commands.evaluate import evaluate
from krimp_spark.commands.impute import impute
from krimp_spark.commands.mcmc import mcmc
from krimp_spark.commands.outcome import ROUTINE, Command, Outcome, record, recorded
from krimp_spark.commands.sessionise import sessionise
from krimp_spark.engine.files import Location, distinct_files, matching
from krimp_spark.engine.reading import is_catalog_table
from krimp_spark.engine.results import whole_result
from krimp_spark.errors import InputError, TooLittleData
from krimp_spark.settings.schema import Settings


def run(sources: Sequence[str], folder: Location, settings: Settings, drafts: Sequence[Location] = ()) -> Outcome:
    """Each later stage reads the sessions as they were logged, so none takes another's guesses for facts.

    A stage that one of the `drafts` finished from the same inputs and settings is taken over.
    """
    basis, resumed = _basis(sources, folder, settings), []
    own = {"rows": settings.evaluate.run_rows, "repeats": settings.evaluate.run_repeats}
    settings = settings.model_copy(update={"evaluate": settings.evaluate.model_copy(update=own)})

    def stage(command: Command, inputs: Sequence[str]) -> Outcome:
        name = command.__name__
        if not (finished := next((draft / name for draft in drafts if basis and _rests_on(draft / name, basis)), None)):
            return record(name, command, inputs, folder / name, settings, basis)
        finished.rename(folder / name)
        resumed.append(name)
        return recorded(folder / name)

    whole = stage(sessionise, sources)
    if not whole.counts["sessions"]:
        (folder / "sessionise").delete()
        raise InputError(f"{whole.summary[0]} With no page view there is nothing to fill. Check the [logs] settings.")
    for command in (impute, mcmc, evaluate):
        name = command.__name__
        try:
            outcome = stage(command, [(folder / "sessionise").uri])
        except TooLittleData as error:
            (folder / name).delete()
            whole.notes.append(f"The {name} stage is skipped. {error}")
            continue
        whole.summary += ["", *outcome.summary]
        whole.findings += outcome.findings
        whole.sections += outcome.sections
        whole.notes += [note for note in outcome.notes if note not in whole.notes and not note.startswith(ROUTINE)]
        # The names of impute's figures are the top level's; those of the later stages would clash with them.
        whole.counts |= outcome.counts if command is impute else {name: outcome.counts}
        whole.metrics |= outcome.metrics if command is impute else {name: outcome.metrics}
    whole.metrics["resumed"] = resumed
    whole.summary += [f"Took over from an earlier run: {', '.join(resumed)}."] if resumed else []
    return whole


def _basis(sources: Sequence[str], folder: Location, settings: Settings) -> str | None:
    """A digest of all that the result rests on. None for a catalog table, which may change without a sign."""
    if any(is_catalog_table(folder.spark, source) for source in sources):
        return None
    paths = [*sources, *filter(None, (settings.impute.model, settings.mcmc.model, settings.evaluate.model))]
    files = [(file.uri, *file.status()) for file in distinct_files(matching(folder.spark, paths))]
    return hashlib.sha256(json.dumps([__version__, settings.public() | {"spark": None}, files]).encode()).hexdigest()


def _rests_on(folder: Location, basis: str) -> bool:
    try:
        return (whole_result(folder) or {}).get("basis") == basis
    except InputError:  # the run that wrote it was killed meanwhile
        return False
