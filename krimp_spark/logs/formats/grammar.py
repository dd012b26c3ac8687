"""Formats compiled to the tables that the one parser walks."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from krimp_spark.errors import InputError
from krimp_spark.kernels.arrays import Bytes, Flags, Ints, Words, starts_of
from krimp_spark.logs.formats import variables as v
from krimp_spark.logs.formats.json_lines import key_hash
from krimp_spark.logs.formats.known import FORMATS, Format, JsonKeys, chosen
from krimp_spark.logs.formats.templates import Step, Template
from krimp_spark.logs.formats.times import compiled_pattern
from krimp_spark.settings.schema import LogSettings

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
FIRST, FIRST_OPTIONAL, END, IS_KEYED, IS_JSON, ENDS_IN_QUOTES, HAS_PORTS, HAS_URLS, NEEDS_STATUS = range(9)
ROLE, IN_QUOTES, IS_LIST, MAY_BE_EMPTY, ENDS_AT_QUOTE = range(5)


class Tables(NamedTuple):
    formats: Ints  # [format, column]; its steps, or for JSON its keys, are those from FIRST to END
    steps: Ints  # [step, column]
    alphabets: Flags  # [step, byte]
    literal_starts: Ints  # [step]
    literals: Bytes
    pattern_starts: Ints  # [step]
    patterns: Bytes
    key_hashes: Words  # [key], ascending within a format
    key_roles: Ints  # [key, role or rank]


class Grammar(NamedTuple):
    tables: Tables
    reasons: list[str]


def grammar(settings: LogSettings, directive: str = "") -> Grammar:
    return _grammar(settings.format, tuple(settings.fields.items()), settings.visitor, directive)


@lru_cache(maxsize=64)
def _grammar(given: tuple[str, ...], fields: tuple[tuple[str, str], ...], visitor: str, directive: str) -> Grammar:
    formats: list[tuple[int, ...]] = []
    steps: list[tuple[Step, bool]] = []
    keys: list[tuple[int, int, int]] = []
    for each in chosen(given, dict(fields), directive):
        formats.append(_row(each, len(steps), len(keys), visitor))
        if isinstance(each, JsonKeys):
            keys += _keys(each, visitor)
        else:
            steps += _steps(each, visitor)
    literals = [step.literal.encode() for step, _ in steps]
    patterns = [compiled_pattern(step.variable.time_pattern) for step, _ in steps]
    alphabets = [np.bincount(list(step.variable.alphabet), minlength=256) for step, _ in steps]
    tables = Tables(
        np.array(formats, np.int64).reshape(-1, 9),
        np.array([_options(*each) for each in steps], np.int64).reshape(-1, 5),
        np.array(alphabets, bool).reshape(-1, 256),
        *_joined(literals),
        *_joined(patterns),
        np.array([key[0] for key in keys], np.uint64),
        np.array([key[1:] for key in keys], np.int64).reshape(-1, 2),
    )
    return Grammar(tables, _REASONS + [f"no readable {step.variable.title}" for step, _ in steps])


def _row(format: Format, n_steps: int, n_keys: int, visitor: str) -> tuple[int, ...]:
    if isinstance(format, JsonKeys):
        end = n_keys + len(_keys(format, visitor))
        return n_keys, end, end, True, True, False, False, False, format.needs_status
    end = n_steps + len(format.steps)
    options = format.is_json, format.ends_in_quotes, format.has_ports, format.has_urls
    return n_steps, end - format.n_optional, end, False, *options, False


def _keys(format: JsonKeys, visitor: str) -> list[tuple[int, int, int]]:
    return sorted(
        (key_hash(key), role, rank)
        for role, own in format.with_visitor(visitor).items()
        for rank, key in enumerate(own)
    )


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
        "a client address": {v.ADDRESS, v.FORWARDED, v.VISITOR, v.COOKIES},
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
