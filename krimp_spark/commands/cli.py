"""The command line. Everything heavy is imported only once a command runs."""

import json
from collections.abc import Callable
from importlib.resources import files
from pathlib import Path
from typing import Any

import click

from krimp_spark import __version__
lazy from krimp_spark.commands.job import run_job
lazy from krimp_spark.commands.status import status as schedule_status
lazy from krimp_spark.errors import InputError
lazy from krimp_spark.settings.loading import load_settings
lazy from krimp_spark.storage.filesystems import as_utf8, is_in_store, local_name
lazy from krimp_spark.storage.locations import Location

Decorator = Callable[[Any], Any]


def _setting(flag: str, key: str, text: str, **kind: Any) -> Decorator:
    """An option that overrides the setting `key`, written as section__name."""
    return click.option(flag, key, help=text, default=None, **kind)


def _repeatable(flag: str, key: str, text: str, metavar: str) -> Decorator:
    return _setting(
        flag, key, text, metavar=metavar, multiple=True, callback=lambda _context, _option, given: given or None
    )


def _imputations(section: str, default: int) -> Decorator:
    text = f"How many completed copies {section} writes.  [default: {default}]"
    return _setting("--imputations", f"{section}__imputations", text, type=int, metavar="M")


def _one(metavar: str) -> Decorator:
    return click.argument("sources", metavar=metavar, callback=lambda _context, _parameter, value: (value,))


_COMMON = [
    click.option("--config", metavar="FILE.toml", help="Settings; `krimp-spark settings` lists them all."),
    _setting("--seed", "seed", "The same seed gives the same result.  [default: 0]", type=int),
    _setting(
        "--master", "spark__master", "Run on Spark, as in local[2].  [default: on threads, with no JVM]", metavar="URL"
    ),
    _setting("--verbose", "spark__verbose", "Show Spark's own log, and tracebacks.", is_flag=True),
]
_READING = [
    _repeatable(
        "--format",
        "logs__format",
        "The text of an Apache LogFormat or an nginx log_format, or a name from the manual, such as combined, json, "
        "csv or parquet. Repeat it to mix formats.  [default: auto]",
        "NAME|STRING",
    ),
    _setting(
        "--from", "logs__since", "Give only the sessions that start at or after this day or time.", metavar="TIME"
    ),
    _setting("--until", "logs__until", "Give only those that start before this one.", metavar="TIME"),
    _setting("--time-zone", "logs__time_zone", "Of any time without an offset, as in Europe/Oslo.", metavar="ZONE"),
    _setting("--index", "logs__index", "Keep here what is learned of each file.  [default: a cache]", metavar="DIR"),
]
_LOGS = [click.argument("sources", metavar="LOG...", nargs=-1, required=True), *_READING]
_CATALOG = _setting(
    "--table-prefix",
    "table_prefix",
    "Also write the result to catalog tables, by day. With web. they are web.sessions and so on.",
    metavar="TEXT",
)
_TABLE = [
    _one("TABLE"),
    _setting("--id-column", "table__id_column", "[default: row_id or session_id, or a new row_id]", metavar="NAME"),
]
_SUPPORT = _setting(
    "--min-support",
    "krimp__min_support",
    "[default: the lowest that the candidate budget allows]",
    metavar="COUNT|PERCENT%",
)
_REFINE = _setting("--refine", "krimp__refine", "Go on to find patterns below the support, as Slim does.", is_flag=True)
_IMPUTE = [
    _setting("--method", "impute__method", "weighted, km, kc or sc.  [default: weighted]", metavar="NAME"),
    _setting(
        "--choice",
        "impute__choice",
        "balanced, likeliest or draw.  [default: balanced; draw with --model]",
        metavar="NAME",
    ),
    _setting("--probabilities", "impute__probabilities", "Write each filled value's probability.", is_flag=True),
    _SUPPORT,
    _setting("--model", "impute__model", "Apply the model in this earlier result; fit none.", metavar="DIR"),
]
_MCMC = [
    _imputations("mcmc", 5),
    _setting("--columns", "mcmc__columns", "The columns to fill.  [default: all numbers]", metavar="A,B"),
    _setting("--transform", "mcmc__transform", "auto or none, for skewed columns.  [default: auto]", metavar="NAME"),
    _setting("--chains", "mcmc__chains", "shared or per-shard.  [default: shared where that fits]", metavar="NAME"),
    _setting("--model", "mcmc__model", "Apply the model in this earlier result; fit none.", metavar="DIR"),
]
_EVALUATE = [
    _setting(
        "--methods",
        "evaluate__methods",
        "Of random, mode, mean, distribution, tree, tukey, huber, andrews, sem, sc, kc, km, weighted and mcmc.  "
        "[default: mode,mean,distribution,tree,weighted,mcmc]",
        metavar="A,B",
    ),
    _setting("--mechanism", "evaluate__mechanism", "mcar, mar or block.  [default: mcar]", metavar="NAME"),
    _setting(
        "--protocol",
        "evaluate__protocol",
        "Learn from the incomplete rows, or from undamaged ones in 10 folds.  [default: incomplete]",
        metavar="incomplete|folds",
    ),
    _setting("--columns", "evaluate__columns", "The columns to hide values in.  [default: all]", metavar="A,B"),
    _setting("--rate", "evaluate__rate", "The share to hide.  [default: one cell a row, at most 0.2]", type=float),
    _setting("--repeats", "evaluate__repeats", "[default: 3]", type=int),
    _setting("--model", "evaluate__model", "Score the model in this result of impute too.", metavar="DIR"),
    _setting("--holes", "evaluate__holes", "With --completed: TABLE with your own holes in it.", metavar="TABLE"),
    _setting("--completed", "evaluate__completed", "Score this completion, and run no method.", metavar="TABLE"),
]
_PROMOTE = [
    _setting("--candidate", "promote__candidate", "The new model: a result of impute.", metavar="DIR"),
    _setting("--current", "promote__current", "The model in use, if there is one.", metavar="DIR"),
]
_POOL = [
    _one("DIR"),
    _repeatable(
        "--mean", "pool__means", "Of a column, or of column[key].  [default: of all that were filled]", "COLUMN"
    ),
    _repeatable(
        "--proportion", "pool__proportions", "Of rows with 'age>=65', or with each value of a column.", "CONDITION"
    ),
    _repeatable("--support", "pool__supports", "Of rows with all of 'device=mobile,pages=/shop'.", "ITEMS"),
    _repeatable("--regression", "pool__regressions", "Least squares, as in 'y ~ x1 + x2'.", "FORMULA"),
    _setting("--by", "pool__by", "Estimate within each group of these columns.", metavar="A,B"),
]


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


def _add_command(name: str, text: str, options: list[Decorator], action: Callable[..., None]) -> click.Command:
    """`action` is given the sources, the folder of results, and the settings."""

    def start(sources: tuple[str, ...], folder: str | None, config: str | None, **overrides: Any) -> None:
        try:
            action(sources, folder, load_settings(config, overrides, _read_settings))
        except InputError as error:
            raise click.ClickException(str(error)) from None

    for option in reversed([*options, *_COMMON]):
        start = option(start)
    return main.command(name, cls=_Command, help=text)(start)


def _command(name: str, text: str, options: list[Decorator], needs_output: bool = True) -> click.Command:
    about = "The result folder. An earlier result is replaced."
    output = click.option("--output", "folder", required=needs_output, metavar="DIR", help=about)
    return _add_command(name, text, [*options, output], lambda *arguments: run_job(name, *arguments))


run = _command(
    "run",
    "Sessionise and repair logs, then run impute, mcmc and evaluate on them.",
    [*_LOGS, *_IMPUTE, _imputations("mcmc", 5), _CATALOG],
)
sessionise = _command("sessionise", "Turn access logs into one row a session.", [*_LOGS, _CATALOG])
repair = _command(
    "repair",
    "Put back the views and sessions that the declared gaps took, and give daily figures.",
    [
        *_LOGS,
        _setting(
            "--check-sources",
            "repair__check_sources",
            "Mark a day as suspect if a server has delivered no lines for it.",
            is_flag=True,
        ),
        _CATALOG,
    ],
)
mine = _command("mine", "Find a table's closed frequent itemsets.", [*_TABLE, _SUPPORT])
compress = _command("compress", "Select the Krimp code table that compresses a table.", [*_TABLE, _SUPPORT, _REFINE])
impute = _command(
    "impute", "Fill a table's categories, sets and numbers.", [*_TABLE, *_IMPUTE, _imputations("impute", 1), _CATALOG]
)
mcmc = _command("mcmc", "Fill a table's numbers several times over, by MCMC.", [*_TABLE, *_MCMC, _CATALOG])
evaluate = _command("evaluate", "Hide known values, and see which method refills them best.", [*_TABLE, *_EVALUATE])
pool = _command("pool", "Estimate from a multiple imputation, with intervals that allow for the holes.", _POOL, False)
promote = _command("promote", "Score two models on a table, and write the better one.", [*_TABLE, *_PROMOTE])
status = _add_command(
    "status",
    "Tell a daily schedule, as JSON, which logs it waits for and which days it must run again.",
    [
        click.argument("sources", metavar="[LOG...]", nargs=-1),
        *_READING,
        click.option("--results", "folder", metavar="DIR", help="The folder that the schedule writes to."),
    ],
    lambda *arguments: click.echo(json.dumps(schedule_status(*arguments))),
)


@main.command("settings")
def print_settings() -> None:
    """Print every setting, explained and at its default."""
    click.echo(files("krimp_spark.settings").joinpath("settings.toml").read_text(encoding="utf-8"), nl=False)
