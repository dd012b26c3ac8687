"""`run`: each stage in turn, into a sub-folder of its own."""

from collections.abc import Sequence

from krimp_spark.commands.evaluate import evaluate
from krimp_spark.commands.impute import impute
from krimp_spark.commands.mcmc import mcmc
from krimp_spark.commands.outcome import Outcome, record
from krimp_spark.commands.sessionise import sessionise
from krimp_spark.engine.files import Location
from krimp_spark.errors import InputError, TooLittleData
from krimp_spark.settings import Settings

# What one stage leaves to another needs no note here. The stages' own manifests keep them all.
_ROUTINE = ("Not modelled (derived", "Not modelled (neither", "Left null, because impute", "Not evaluated")


def run(sources: Sequence[str], folder: Location, settings: Settings) -> Outcome:
    """Each later stage reads the sessions as they were logged, so none takes another's guesses for facts."""
    whole = record(sessionise, sources, folder / "sessionise", settings)
    if not whole.counts["sessions"]:
        raise InputError(f"{whole.summary[0]} With no page view there is nothing to fill. Check the [logs] settings.")
    sessions = [(folder / "sessionise").uri]
    wanted = settings.evaluate
    brief = wanted.model_copy(update={"rows": wanted.run_rows, "repeats": wanted.run_repeats})
    for command in (impute, mcmc, evaluate):
        name = command.__name__
        try:
            outcome = record(command, sessions, folder / name, settings.model_copy(update={"evaluate": brief}))
        except TooLittleData as error:
            whole.notes.append(f"The {name} stage is skipped. {error}")
            continue
        whole.summary += ["", *outcome.summary]
        whole.notes += [note for note in outcome.notes if note not in whole.notes and not note.startswith(_ROUTINE)]
        # The names of impute's figures are the top level's; those of the later stages would clash with them.
        whole.counts |= outcome.counts if command is impute else {name: outcome.counts}
        whole.metrics |= outcome.metrics if command is impute else {name: outcome.metrics}
    return whole
