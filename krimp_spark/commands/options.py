"""The options of the command line, with their help. Most override a setting."""

from collections.abc import Callable, Mapping
from typing import Any

import click

Decorator = Callable[[Any], Any]


def _setting(flag: str, key: str, text: str, **kind: Any) -> Decorator:
    """An option that overrides the setting `key`, which is written as section__name."""
    return click.option(flag, key, help=text, default=None, **kind)


def _repeatable(flag: str, key: str, text: str, metavar: str) -> Decorator:
    return _setting(
        flag, key, text, metavar=metavar, multiple=True, callback=lambda _context, _option, given: given or None
    )


def _choice(flag: str, key: str, text: str, choices: Mapping[str, str]) -> Decorator:
    """An option whose help has a paragraph for each choice."""
    return _setting(
        flag, key, "\n\n".join([text, *(f"{name}: {why}" for name, why in choices.items())]), metavar="NAME"
    )


def _one(metavar: str) -> Decorator:
    return click.argument("sources", metavar=metavar, callback=lambda _context, _parameter, value: (value,))


def imputations(section: str, default: int) -> Decorator:
    text = f"How many completed copies {section} writes. The command pool needs several.  [default: {default}]"
    return _setting("--imputations", f"{section}__imputations", text, type=int, metavar="M")


COMMON = [
    click.option("--config", metavar="FILE.toml", help="A file of settings. `krimp-spark settings` lists them all."),
    _setting("--seed", "seed", "The same seed gives the same result.  [default: 0]", type=int),
    _setting(
        "--master", "spark__master", "Run on Spark, as in local[2].  [default: on threads, with no JVM]", metavar="URL"
    ),
    _setting("--verbose", "spark__verbose", "Show Spark's own log, and tracebacks.", is_flag=True),
]
READING = [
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
    _setting(
        "--time-zone",
        "logs__time_zone",
        "The zone of the days, and of any time without an offset, as in Europe/Oslo.  [default: UTC]",
        metavar="ZONE",
    ),
    _setting(
        "--index",
        "logs__index",
        "Keep here the times that each file covers, so that a later window can skip it.  [default: your cache folder]",
        metavar="DIR",
    ),
]
LOGS = [click.argument("sources", metavar="LOG...", nargs=-1, required=True), *READING]
CHECK_SOURCES = _setting(
    "--check-sources",
    "repair__check_sources",
    "Mark a day of the window as suspect if a server has delivered no lines for it.",
    is_flag=True,
)
CATALOG = _setting(
    "--table-prefix",
    "table_prefix",
    "Also write the result to catalog tables, by day. With web. they are web.sessions and so on.",
    metavar="TEXT",
)
TABLE = [
    _one("TABLE"),
    _setting(
        "--id-column",
        "table__id_column",
        "The column that tells rows apart.  [default: row_id or session_id, or else a new row_id]",
        metavar="NAME",
    ),
]
SUPPORT = _setting(
    "--min-support",
    "krimp__min_support",
    "In how many rows a pattern must occur. Lower finds more, and takes longer.  [default: chosen from the data]",
    metavar="COUNT|PERCENT%",
)
REFINE = _setting("--refine", "krimp__refine", "Go on to find patterns below the support, as Slim does.", is_flag=True)
IMPUTE = [
    _choice(
        "--method",
        "impute__method",
        "How the table is modelled.  [default: weighted]",
        {
            "weighted": "A neural network that starts from the code table. It is the most accurate, and fills numbers.",
            "km": "The paper's Krimp Minimisation. Choose it to fill from a code table that you can read.",
            "kc": "One draw from the code table of the complete rows. It is quick, if most rows are complete.",
            "sc": "As kc, but it takes the shortest completion. More cells are right, and counts are worse.",
        },
    ),
    _choice(
        "--choice",
        "impute__choice",
        "How each value is picked.  [default: balanced; draw with --model]",
        {
            "balanced": "Likely values that make the counts come out right. Choose it for reports.",
            "likeliest": "The likeliest value. The most cells are right, but counts are skewed.",
            "draw": "A random value by its chance. A row's result does not depend on other rows.",
        },
    ),
    _setting("--probabilities", "impute__probabilities", "Write each filled value's probability.", is_flag=True),
    SUPPORT,
    _setting("--model", "impute__model", "Apply the model in this earlier result, and fit none.", metavar="DIR"),
]
MCMC = [
    imputations("mcmc", 5),
    _setting("--columns", "mcmc__columns", "The columns to fill.  [default: all numbers]", metavar="A,B"),
    _choice(
        "--transform",
        "mcmc__transform",
        "What is done about skewed columns.  [default: auto]",
        {"auto": "Each is modelled as the logarithm or power that fits best.", "none": "All are modelled as they are."},
    ),
    _choice(
        "--chains",
        "mcmc__chains",
        "Where the chains run.  [default: shared, if that fits in memory]",
        {
            "shared": "On the driver, from sums over all rows. This is exact, and fast if holes have few patterns.",
            "per-shard": "On each shard of the rows, with the draws averaged. This suits very many patterns.",
        },
    ),
    _setting("--model", "mcmc__model", "Apply the model in this earlier result, and fit none.", metavar="DIR"),
]
EVALUATE = [
    _setting(
        "--methods",
        "evaluate__methods",
        "The methods to compare. Ours are weighted, km, kc, sc and mcmc. The plain ones are random, mode, mean, "
        "distribution, tree, tukey, huber, andrews and sem.  [default: mode,mean,distribution,tree,weighted,mcmc]",
        metavar="A,B",
    ),
    _choice(
        "--mechanism",
        "evaluate__mechanism",
        "Which cells are hidden. Choose what resembles your own holes.  [default: mcar]",
        {
            "mcar": "Any cell, with equal chance.",
            "mar": "With chances that depend on another column.",
            "block": "Some columns over consecutive rows, as in an outage.",
        },
    ),
    _choice(
        "--protocol",
        "evaluate__protocol",
        "What the methods learn from.  [default: incomplete]",
        {
            "incomplete": "The damaged table itself, as in real use.",
            "folds": "Undamaged rows, in 10 folds, as for a stored model.",
        },
    ),
    _setting("--columns", "evaluate__columns", "The columns to hide values in.  [default: all]", metavar="A,B"),
    _setting("--rate", "evaluate__rate", "The share to hide.  [default: one cell a row, at most 0.2]", type=float),
    _setting("--repeats", "evaluate__repeats", "How often to hide other cells and try again.  [default: 3]", type=int),
    _setting("--model", "evaluate__model", "Score the model in this result of impute too.", metavar="DIR"),
    _setting("--holes", "evaluate__holes", "With --completed: TABLE with your own holes in it.", metavar="TABLE"),
    _setting("--completed", "evaluate__completed", "Score this completion, and run no method.", metavar="TABLE"),
]
PROMOTE = [
    _setting("--candidate", "promote__candidate", "The new model, which is a result of impute.", metavar="DIR"),
    _setting("--current", "promote__current", "The model in use, if there is one.", metavar="DIR"),
]
POOL = [
    _one("DIR"),
    _repeatable(
        "--mean",
        "pool__means",
        "Estimate the mean of a column, or of column[key].  [default: of all that were filled]",
        "COLUMN",
    ),
    _repeatable(
        "--proportion",
        "pool__proportions",
        "Estimate the share of rows with 'age>=65', or with each value of a column.",
        "CONDITION",
    ),
    _repeatable(
        "--support", "pool__supports", "Estimate the share of rows with all of 'device=mobile,pages=/shop'.", "ITEMS"
    ),
    _repeatable("--regression", "pool__regressions", "Fit by least squares, as in 'y ~ x1 + x2'.", "FORMULA"),
    _setting("--by", "pool__by", "Estimate within each group of these columns.", metavar="A,B"),
]
STATUS = [
    click.argument("sources", metavar="[LOG...]", nargs=-1),
    *READING,
    click.option("--results", "folder", metavar="DIR", help="The folder that the schedule writes to."),
]
