"""What every command does around its own work: start Spark, show progress, publish, and sum up."""

import time
from collections.abc import Sequence

import click
from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from krimp_spark.commands.compress import compress
from krimp_spark.commands.display import showing_progress
from krimp_spark.commands.failures import explained
from krimp_spark.commands.impute import impute
from krimp_spark.commands.mine import mine
from krimp_spark.commands.outcome import Command, record
from krimp_spark.commands.run import run
from krimp_spark.commands.session import start_spark
from krimp_spark.commands.sessionise import sessionise
from krimp_spark.engine.files import Location, matching
from krimp_spark.engine.results import publishing
from krimp_spark.engine.tables import is_catalog_table
from krimp_spark.settings import Settings

_COMMANDS: dict[str, Command] = {command.__name__: command for command in (run, sessionise, mine, compress, impute)}


def run_job(name: str, sources: Sequence[str], output: str, settings: Settings) -> None:
    spark = start_spark(name, settings.spark)
    started = time.perf_counter()
    try:
        inputs = _inputs(spark, sources, settings.impute.model)
        with publishing(Location.of(spark, output), inputs) as staging, showing_progress(spark):
            outcome = record(_COMMANDS[name], sources, staging, settings)
    except (Py4JJavaError, PySparkException) as error:
        if settings.spark.verbose:
            raise
        raise explained(error) from None
    for line in (*outcome.summary, *(f"Note: {note}" for note in outcome.notes)):
        click.echo(line)
    click.echo(f"Wrote {output} in {time.perf_counter() - started:.1f} s.")


def _inputs(spark: SparkSession, sources: Sequence[str], model: str | None) -> list[Location]:
    paths = [source for source in sources if not is_catalog_table(spark, source)] + ([model] if model else [])
    return matching(spark, paths)
