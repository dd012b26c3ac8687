"""What every command does around its own work: choose an engine, show progress, publish, and print a summary."""

import time
from collections.abc import Sequence
from contextlib import nullcontext
from importlib import import_module

import click

from krimp_spark.commands.display import showing_progress
from krimp_spark.commands.engines import start_engine
from krimp_spark.commands.recording import Job, record
from krimp_spark.errors import InputError, OutputDiskFull
from krimp_spark.settings.schema import Settings
from krimp_spark.storage.catalog import catalog_table
from krimp_spark.storage.locations import Location, matching
from krimp_spark.storage.publishing import publishing
from krimp_spark.storage.results import REPORT
lazy from krimp_spark.commands.registering import check_tables, register


def run_job(name: str, sources: Sequence[str], output: str | None, settings: Settings) -> None:
    """Run the command whose module and function are called `name`. Only `pool` can do without an output."""
    module, inputs = import_module(f"krimp_spark.commands.{name}"), [*sources, *_further_inputs(name, settings)]
    engine = start_engine(name, [*inputs, *filter(None, [settings.promote.current])], output, settings)
    started, explaining = time.perf_counter(), nullcontext()
    if engine.spark and not settings.spark.verbose:
        explaining = import_module("krimp_spark.commands.failures").explaining()
    try:
        with explaining, showing_progress(engine):
            if output is None:
                outcome = module.estimate(engine, sources[0], settings)[1]
            else:
                target = Location.of(output, engine.spark)
                if settings.table_prefix:
                    check_tables(engine, name, sources, settings)
                paths = [path for path in inputs if catalog_table(engine, path) is None]
                with publishing(target, matching(paths, engine.spark, target.overlaps)) as staging:
                    job = Job(engine, sources, staging.folder, settings, staging.earlier)
                    outcome = record(name, getattr(module, name), job)
                if settings.table_prefix and (tables := register(engine, name, sources, target, settings)):
                    outcome.summary.append(f"The catalog has it as {', '.join(tables)}.")
    except OutputDiskFull:
        raise InputError(
            f"The disk of the output folder {output} is full. Free some space, or choose another."
        ) from None
    except OSError as error:
        raise InputError(f"{error.filename or 'A file'} cannot be used: {error.strerror or error}.") from None
    finally:
        if engine.spark:
            engine.spark.catalog.clearCache()
    if output is None:
        lines = [*outcome.printed_table, *(f"Note: {note}" for note in outcome.cautions)]
    else:
        lines = outcome.terminal_lines(f"{output.rstrip('/')}/{REPORT}", time.perf_counter() - started)
    click.echo("\n".join(lines))


def _further_inputs(name: str, settings: Settings) -> list[str]:
    further = {
        "impute": [settings.impute.model],
        "mcmc": [settings.mcmc.model],
        "evaluate": [settings.evaluate.holes, settings.evaluate.completed, settings.evaluate.model],
        "promote": [settings.promote.candidate],
        "run": [settings.impute.model, settings.mcmc.model, settings.evaluate.model],
    }
    return list(filter(None, further.get(name, [])))
