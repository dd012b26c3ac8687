"""The commands of the command line. Everything heavy is imported only once a command runs."""

import json
from collections.abc import Callable
from importlib.resources import files
from pathlib import Path
from typing import Any

import click

from krimp_spark import __version__
from krimp_spark.commands import options
from krimp_spark.commands.options import Decorator
lazy from krimp_spark.commands.job import run_job
lazy from krimp_spark.commands.status import status as schedule_status
lazy from krimp_spark.errors import InputError
lazy from krimp_spark.settings.loading import load_settings
lazy from krimp_spark.storage.filesystems import as_utf8, is_in_store, local_name
lazy from krimp_spark.storage.locations import Location


def _read_settings(file: str) -> bytes:
    """The file may lie in a store, where a driver in cluster mode can reach it."""
    return Location.of(file).read() if is_in_store(file) else Path(local_name(file)).read_bytes()


class _Command(click.Command):
    def parse_args(self, context: click.Context, arguments: list[str]) -> list[str]:
        return super().parse_args(context, list(map(as_utf8, arguments)))


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="krimp-spark")
def main() -> None:
    """Fill what big web logs and tables have lost, so that counts made on them come out right.

    LOG is a file, a folder or a glob, plain or compressed, or events in Parquet, CSV or a catalog table. TABLE is
    Parquet, CSV, TSV, a .dat file of transactions, a catalog table, or the output folder of sessionise.

    \b
    krimp-spark run /var/log/nginx --output result
    krimp-spark impute customers.csv --output filled

    Each output folder has a report.html that tells what was done.
    """


def _add_command(
    name: str, text: str, example: str, own: list[Decorator], action: Callable[..., None]
) -> click.Command:
    """`action` is given the sources, the folder of results, and the settings."""

    def start(sources: tuple[str, ...], folder: str | None, config: str | None, **overrides: Any) -> None:
        try:
            action(sources, folder, load_settings(config, overrides, _read_settings))
        except InputError as error:
            raise click.ClickException(str(error)) from None

    for option in reversed([*own, *options.COMMON]):
        start = option(start)
    return main.command(
        name, cls=_Command, help=f"{text}\n\n\b\nExample: krimp-spark {name} {example}", short_help=text
    )(start)


def _command(name: str, text: str, example: str, own: list[Decorator], needs_output: bool = True) -> click.Command:
    about = "The result folder. An earlier result there is replaced."
    output = click.option("--output", "folder", required=needs_output, metavar="DIR", help=about)
    return _add_command(name, text, example, [output, *own], lambda *arguments: run_job(name, *arguments))


run = _command(
    "run",
    "Sessionise and repair logs, then run impute, mcmc and evaluate on them.",
    "/var/log/nginx --config gaps.toml --output result",
    [*options.LOGS, *options.IMPUTE, options.imputations("mcmc", 5), options.CATALOG],
)
sessionise = _command(
    "sessionise",
    "Turn access logs into tables of views and sessions.",
    "access.log access.log.1.gz --output sessions",
    [*options.LOGS, options.CATALOG],
)
repair = _command(
    "repair",
    "Put back the views and sessions that the declared gaps took, and give daily figures.",
    "logs --from 2026-05-03 --until 2026-05-04 --config gaps.toml --output day",
    [*options.LOGS, options.CHECK_SOURCES, options.CATALOG],
)
mine = _command(
    "mine",
    "Find a table's closed frequent itemsets.",
    "baskets.dat --min-support 1% --output itemsets",
    [*options.TABLE, options.SUPPORT],
)
compress = _command(
    "compress",
    "Select the Krimp code table that compresses a table.",
    "baskets.dat --output patterns",
    [*options.TABLE, options.SUPPORT, options.REFINE],
)
impute = _command(
    "impute",
    "Fill a table's categories, sets, numbers and dates.",
    "customers.csv --output filled",
    [*options.TABLE, *options.IMPUTE, options.imputations("impute", 1), options.CATALOG],
)
mcmc = _command(
    "mcmc",
    "Fill a table's numbers several times over, by MCMC.",
    "survey.csv --imputations 20 --output numbers",
    [*options.TABLE, *options.MCMC, options.CATALOG],
)
evaluate = _command(
    "evaluate",
    "Hide known values, and see which method refills them best.",
    "customers.csv --mechanism block --output scores",
    [*options.TABLE, *options.EVALUATE],
)
pool = _command(
    "pool",
    "Estimate from a multiple imputation, with intervals that allow for the holes.",
    "numbers --mean income --regression 'income ~ age'",
    options.POOL,
    needs_output=False,
)
promote = _command(
    "promote",
    "Score two models on a table, and write the better one.",
    "today.csv --candidate refitted --current model --output next-model",
    [*options.TABLE, *options.PROMOTE],
)
status = _add_command(
    "status",
    "Tell a daily schedule, as JSON, which logs it waits for and which days it must run again.",
    "s3://logs/web --from 2026-05-03 --until 2026-05-04",
    options.STATUS,
    lambda *arguments: click.echo(json.dumps(schedule_status(*arguments))),
)


@main.command("settings")
def print_settings() -> None:
    """Print every setting, explained and at its default."""
    click.echo(files("krimp_spark.settings").joinpath("settings.toml").read_text(encoding="utf-8"), nl=False)
