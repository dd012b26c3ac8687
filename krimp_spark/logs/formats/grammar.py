"""Formats compiled to the tables that the one parser walks."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from krimp_spark.errors import InputError
from krimp_spark.kernels.arrays import Bytes, Flags, Ints, starts_of
from krimp_spark.logs.formats import variables as v
from krimp_spark.logs.formats.json_lines import Keys
from krimp_spark.logs.formats.known import FORMATS, chosen
from krimp_spark.logs.formats.templates import Step, Template
from krimp_spark.logs.formats.times import compiled_pattern
from krimp_spark.settings.logs import LogSettings

MAX_LINE_BYTES = 65_536

# A rejected line's outcome is a place in `Grammar.reasons`: one of these, or else FIRST_STEP plus a step.
TOO_LONG, TRAILING, NO_FORMAT, BAD_JSON, BAD_TIME, BAD_STATUS, NO_VISITOR, NO_REQUEST, FIRST_STEP = range(9)
_REASONS = [
    f"longer than {MAX_LINE_BYTES:,} bytes",
    "unexpected text after the last field",
    "in no format that was asked for",
    "no whole JSON object",
    *(f"no readable {title}" for title in ("time", "status", "client address", "request")),
]
# The columns of `Tables.formats` and of `Tables.steps`.
FIRST, FIRST_OPTIONAL, END, IS_KEYED, IS_JSON, ENDS_IN_QUOTES, HAS_PORTS, HAS_URLS, ASSUMES_UTC, NEEDS_STATUS = range(
    10
)
ROLE, IN_QUOTES, IS_LIST, MAY_BE_EMPTY, ENDS_AT_QUOTE = range(5)


class Tables(NamedTuple):
    formats: Ints  # [format, column]; its steps are those from FIRST to END
    steps: Ints  # [step, column]
    alphabets: Flags  # [step, byte]
    literal_starts: Ints  # [step]
    literals: Bytes
    pattern_starts: Ints  # [step]
    patterns: Bytes
    keys: Keys  # of the one format that is read by its JSON keys
    unwraps: bool  # whether a line may stand within syslog's or a container's


class Grammar(NamedTuple):
    tables: Tables
    reasons: list[str]
    keys: dict[int, list[str]]  # by role, the JSON keys that are looked for


def grammar(settings: LogSettings, directive: str = "") -> Grammar:
    return _grammar(settings.format, tuple(settings.fields.items()), settings.visitor, directive)


@lru_cache(maxsize=64)
def _grammar(given: tuple[str, ...], fields: tuple[tuple[str, str], ...], visitor: str, directive: str) -> Grammar:
    formats: list[tuple[int, ...]] = []
    steps: list[tuple[Step, bool]] = []
    templates, keyed = chosen(given, dict(fields), directive)
    for each in templates:
        end = len(steps) + len(each.steps)
        options = each.is_json, each.ends_in_quotes, each.has_ports, each.has_urls, each.assumes_utc
        formats.append((len(steps), end - each.n_optional, end, False, *options, False))
        steps += _steps(each, visitor)
    keys = keyed.with_visitor(visitor) if keyed else {}
    if keyed:
        formats.append((0, 0, 0, True, True, False, False, False, False, "status" in dict(fields)))
    literals = [step.literal.encode() for step, _ in steps]
    patterns = [compiled_pattern(step.variable.time_pattern) for step, _ in steps]
    alphabets = [np.bincount(list(step.variable.alphabet), minlength=256) for step, _ in steps]
    tables = Tables(
        np.array(formats, np.int64).reshape(-1, 10),
        np.array([_options(*each) for each in steps], np.int64).reshape(-1, 5),
        np.array(alphabets, bool).reshape(-1, 256),
        *_joined(literals),
        *_joined(patterns),
        Keys.of(keys),
        "auto" in given or "wrapped" in given,
    )
    return Grammar(tables, _REASONS + [f"no readable {step.variable.title}" for step, _ in steps], keys)


def _steps(template: Template, visitor: str) -> Iterator[tuple[Step, bool]]:
    """Each step with its final role, and whether it stands within quotes."""
    order, keys = list(v.VARIABLES), [name.lower() for name in v.visitor_names(visitor)]
    best_last = sorted((s for s in template.steps[::-1] if s.name in order), key=lambda step: -order.index(step.name))
    best = {step.variable.role: step for step in best_last}
    roles, n_quotes = set(), 0
    for step in template.steps:
        role = step.variable.role
        role = v.VISITOR if step.name.lower() in keys else role if role == v.TIME or best.get(role) is step else v.OTHER
        roles.add(role)
        yield step._replace(variable=step.variable._replace(role=role)), n_quotes % 2 == 1
        n_quotes += step.literal.count('"')
    needs = {
        "a time": {v.TIME},
        "a client address": {v.ADDRESS, v.FORWARDED, v.CLIENT, v.VISITOR, v.COOKIES},
        "a request or a path": {v.REQUEST, v.PATH},
    }
    if lacking := [name for name, any_of in needs.items() if not roles & any_of]:
        raise InputError(
            f"A log format has no field for {' or for '.join(lacking)}, so it gives no sessions. A format is "
            f"auto, one of {', '.join(FORMATS)}, or the text of an Apache LogFormat or an nginx log_format."
        )


def _options(step: Step, in_quotes: bool) -> tuple[int, ...]:
    role, _, alphabet, is_list, _ = step.variable
    is_quoted_text = in_quotes and alphabet == v.ANYTHING and step.literal.startswith('"')
    return role, in_quotes, is_list, alphabet in (v.ANYTHING, b""), is_quoted_text


def _joined(texts: list[bytes]) -> tuple[Ints, Bytes]:
    return starts_of(np.array([len(text) for text in texts], np.int64)), np.array(list(b"".join(texts)), np.uint8)
