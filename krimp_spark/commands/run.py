"""`run`: each stage in turn, into a sub-folder of its own."""

from collections.abc import Sequence

from krimp_spark.commands.impute import impute
from krimp_spark.commands.outcome import Outcome, record
from krimp_spark.commands.sessionise import sessionise
from krimp_spark.engine.files import Location
from krimp_spark.errors import InputError
from krimp_spark.settings import Settings


def run(sources: Sequence[str], folder: Location, settings: Settings) -> Outcome:
    sessions = record(sessionise, sources, folder / "sessionise", settings)
    if not sessions.counts["sessions"]:
        raise InputError(
            f"{sessions.summary[0]} With no page view there is nothing to fill. Check the [logs] settings."
        )
    filled = record(impute, [(folder / "sessionise").uri], folder / "impute", settings)
    return Outcome(
        sessions.summary + filled.summary,
        sessions.notes + filled.notes,
        sessions.counts | filled.counts,
        sessions.metrics | filled.metrics,
    )
