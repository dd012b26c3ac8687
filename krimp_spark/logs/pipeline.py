"""`sessionise`: parse the lines, bring each visitor's requests together, and cut their views into sessions."""

import os
from collections.abc import Sequence
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

import pyarrow as pa

from krimp_spark.errors import TooLittleData
from krimp_spark.logs import window
from krimp_spark.logs.blocks import ParsedBlock
from krimp_spark.logs.listing import Listing
from krimp_spark.logs.parsing import MisleadingDates, ParsedLogs, parse_logs
from krimp_spark.logs.profiles import LogProfile
from krimp_spark.logs.series import file_series
from krimp_spark.logs.sessions import tables
from krimp_spark.logs.sessions.building import SessionRules, with_sessions
from krimp_spark.logs.sessions.channels import is_known_elsewhere
from krimp_spark.logs.sessions.hosts import Site
from krimp_spark.logs.sessions.streams import Batches, visitor_streams
from krimp_spark.logs.sources import open_logs
from krimp_spark.partitions.interface import Engine, Partitions
from krimp_spark.partitions.progress import stage
from krimp_spark.settings.logs import VISITOR_KEY
from krimp_spark.settings.schema import Settings
from krimp_spark.tables.columns import with_columns
lazy from krimp_spark.logs.sessions.robots import robot_marker  # it brings in all of `impute`

_TRAINING_VIEWS = 300_000  # of each kind, with agents and without, to learn robots from


class Sessionised(NamedTuple):
    parsed: ParsedLogs
    site: Site
    rules: SessionRules
    streams: Batches  # each visitor's rows, with the sessions marked
    why_robots_stay: str | None  # why robots could not be told among the sessions without an agent, if they could not

    @property
    def batches(self) -> Partitions[tables.SessionBatch]:
        return tables.session_batches(self.streams, self.parsed.summary.counts.kept, self.rules)

    @property
    def schema(self) -> pa.Schema:
        return tables.sessions_schema(self.parsed.logs.settings.campaigns, bool(self.rules.visitor_key))


def sessionise(engine: Engine, sources: Sequence[Any], settings: Settings, history_days: int = 0) -> Sessionised:
    """Turn logs into sessions. The parsed lines stay cached, and the sessions are built whenever they are read."""
    with stage("parse", "Parsing the logs"):
        sections = tuple(
            path for gap in settings.gaps if not gap.whole_site for path in gap.named_as_pages(False).paths
        )

        def parse(needed: window.Span) -> ParsedLogs:
            logs = open_logs(engine, sources, settings.logs, needed)
            return parse_logs(logs._replace(history_days=history_days, sections=sections))

        try:
            parsed = parse(window.needed(settings.logs, history_days))
        except MisleadingDates:
            parsed = parse(window.ALWAYS)
    whole = parsed.whole
    site = Site.of(settings.logs, whole, is_known_elsewhere)
    gaps = tuple(gap.named_as_pages(2 * whole.n_ignoring_case > whole.n_views) for gap in settings.gaps)
    rules = SessionRules.of(settings.logs, gaps, whole.span, os.fsencode(os.getenv(VISITOR_KEY, "")))
    streams = _streams(parsed, site, rules)
    if not whole.is_mixed or not any(file.profile.n_without_agent for file in parsed.summary.files.values()):
        return Sessionised(parsed, site, rules, streams, "too few lines have an agent to learn from")
    try:
        with stage("robots", "Telling robots where there are no agents"):
            marker = robot_marker(_training_streams(parsed, site, rules) or streams, settings.seed)
        return Sessionised(parsed, site, rules, streams.map(marker), None)
    except TooLittleData as why:
        return Sessionised(parsed, site, rules, streams, str(why))


def _streams(parsed: ParsedLogs, site: Site, rules: SessionRules) -> Batches:
    series = file_series({uri: own.span for uri, own in parsed.profiles.items() if own.n_views})

    def rows(block: ParsedBlock) -> pa.RecordBatch:
        own = block.classified.rows
        if len(set(series.values())) > 1:
            names = [series.get(run.split[0], "") for run in block.runs]
            return with_columns(own, {"server": pa.DictionaryArray.from_arrays(own["run"], names)})
        return own

    with stage("sessions", "Bringing each visitor's requests together"):
        streams = visitor_streams(parsed.blocks.map(rows), parsed.summary.counts, site, parsed.logs.settings)
    return streams.map(partial(with_sessions, rules=rules))


def _training_streams(parsed: ParsedLogs, site: Site, rules: SessionRules) -> Batches | None:
    """Sessionise the files that robots are learned from, or return None if those are just what was read.

    They are the earliest files without agents and the nearest ones with agents, whatever the window.
    """
    logs, profiles = parsed.logs, parsed.profiles
    start = LogProfile.of_all(own for own in profiles.values() if own.n_without_agent).span.start
    nearest, chosen = sorted(profiles, key=lambda name: (abs(profiles[name].span.start - start), name)), set()
    for kind in ("n_with_agent", "n_without_agent"):
        sizes = {name: getattr(own, kind) for name, own in profiles.items()}
        totals = accumulate((sizes[name] for name in nearest), initial=0)
        chosen |= {
            name for name, total in zip(nearest, totals, strict=False) if sizes[name] and total < _TRAINING_VIEWS
        }
    if rules.wanted == window.ALWAYS and all(name in chosen for name, own in profiles.items() if own.n_views):
        return None
    listing = Listing({uri: file for uri, file in logs.listing.files.items() if uri in chosen}, logs.listing.root)
    part = logs._replace(settings=logs.settings.model_copy(update={"since": None, "until": None}), listing=listing)
    return _streams(parse_logs(part, parsed.whole), site, rules)
