"""The command line. Everything heavy is imported only once a command runs."""

from collections.abc import Callable
from typing import Any

import click

from krimp_spark import __version__

Decorator = Callable[[Any], Any]


def _setting(flag: str, key: str, text: str, **kind: Any) -> Decorator:
    """An option that overrides the setting `key`, written as section__name."""
    return click.option(flag, key, help=text, default=None, **kind)


_COMMON = [
    click.option("--output", required=True, metavar="DIR", help="The result folder. An earlier result is replaced."),
    click.option("--config", metavar="FILE.toml", help="Settings; conf/settings.toml lists them all."),
    _setting("--seed", "seed", "The same seed gives the same result.  [default: 0]", type=int),
    _setting("--master", "spark__master", "A Spark master.  [default: local, on all cores]", metavar="URL"),
    _setting("--verbose", "spark__verbose", "Show Spark's own log, and tracebacks.", is_flag=True),
]
_LOGS = [
    click.argument("sources", metavar="LOG...", nargs=-1, required=True),
    _setting("--format", "logs__format", "auto, common or combined.  [default: auto]", metavar="NAME"),
]
_TABLE = [
    click.argument("sources", metavar="TABLE", callback=lambda _context, _parameter, value: (value,)),
    _setting("--id-column", "table__id_column", "[default: row_id or session_id, or a new row_id]", metavar="NAME"),
]
_SUPPORT = _setting(
    "--min-support",
    "krimp__min_support",
    "[default: the lowest that the candidate budget allows]",
    metavar="COUNT|PERCENT%",
)
_IMPUTE = [
    _setting("--method", "impute__method", "sc, kc or km.  [default: km]", metavar="NAME"),
    _SUPPORT,
    _setting("--model", "impute__model", "Apply the model in this earlier result; fit none.", metavar="DIR"),
]


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="krimp-spark")
def main() -> None:
    """Fill what big web logs and tables have lost, so that counts made on them come out right.

    LOG is a file, a folder or a glob, plain or gzipped. TABLE is Parquet, CSV, TSV, a .dat file of
    transactions, a catalog table, or the output folder of sessionise.
    """


def _command(name: str, text: str, options: list[Decorator]) -> click.Command:
    def start(sources: tuple[str, ...], output: str, config: str | None, **overrides: Any) -> None:
        from krimp_spark.commands.configuration import load_settings
        from krimp_spark.errors import InputError

        try:
            settings = load_settings(config, overrides)
            from krimp_spark.commands.job import run_job

            run_job(name, sources, output, settings)
        except InputError as error:
            raise click.ClickException(str(error)) from None

    for option in reversed([*options, *_COMMON]):
        start = option(start)
    return main.command(name, help=text)(start)


run = _command("run", "Sessionise logs, then fill what the sessions have lost.", [*_LOGS, *_IMPUTE])
sessionise = _command("sessionise", "Turn access logs into one row a session.", _LOGS)
mine = _command("mine", "Find a table's closed frequent itemsets.", [*_TABLE, _SUPPORT])
compress = _command("compress", "Select the Krimp code table that compresses a table.", [*_TABLE, _SUPPORT])
impute = _command("impute", "Fill a table's categorical and set columns.", [*_TABLE, *_IMPUTE])
