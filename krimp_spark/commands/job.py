"""What every command does around its own work: start Spark, show progress, publish, and sum up."""

import time
from collections.abc import Sequence
from functools import partial

import click
from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from krimp_spark.commands.compress import compress
from krimp_spark.commands.display import showing_progress
from krimp_spark.commands.evaluate import evaluate
from krimp_spark.commands.failures import explained
from krimp_spark.commands.impute import impute
from krimp_spark.commands.mcmc import mcmc
from krimp_spark.commands.mine import mine
from krimp_spark.commands.outcome import Command, record
from krimp_spark.commands.pool import estimated, pool
from krimp_spark.commands.promote import promote
from krimp_spark.commands.run import run
from krimp_spark.commands.session import start_spark
from krimp_spark.commands.sessionise import sessionise
from krimp_spark.engine.files import Location, matching
from krimp_spark.engine.publishing import publishing
from krimp_spark.engine.reading import is_catalog_table
from krimp_spark.errors import InputError
from krimp_spark.settings.schema import Settings

_COMMANDS: dict[str, Command] = {
    command.__name__: command for command in (sessionise, mine, compress, impute, mcmc, evaluate, pool, promote)
}


def run_job(name: str, sources: Sequence[str], output: str | None, settings: Settings) -> None:
    spark = start_spark(name, settings.spark)
    started = time.perf_counter()
    try:
        with showing_progress(spark):
            if output is None:  # only pool can do without
                outcome = estimated(spark, sources[0], settings).outcome
            else:
                with publishing(Location.of(spark, output), _inputs(spark, name, sources, settings)) as staging:
                    command = partial(run, drafts=staging.earlier) if name == "run" else _COMMANDS[name]
                    outcome = record(name, command, sources, staging.folder, settings)
    except OSError as error:
        raise InputError(f"{error.filename or 'A file'} cannot be used: {error.strerror or error}.") from None
    except (Py4JJavaError, PySparkException) as error:
        if settings.spark.verbose:
            raise
        raise explained(error) from None
    for line in (*outcome.summary, *(f"Note: {note}" for note in outcome.notes)):
        click.echo(line)
    if output:
        click.echo(f"Wrote {output} in {time.perf_counter() - started:.1f} s.")


def _inputs(spark: SparkSession, name: str, sources: Sequence[str], settings: Settings) -> list[Location]:
    further = {
        "impute": [settings.impute.model],
        "mcmc": [settings.mcmc.model],
        "evaluate": [settings.evaluate.holes, settings.evaluate.completed, settings.evaluate.model],
        "promote": [settings.promote.candidate],
        "run": [settings.impute.model, settings.mcmc.model],
    }
    given = [*sources, *filter(None, further.get(name, []))]
    return matching(spark, [path for path in given if not is_catalog_table(spark, path)])
