"""`sessionise`: logs in; sessions and rejected lines out."""

from collections.abc import Sequence
from typing import Any
from urllib.parse import unquote

from pyspark.sql import Observation, SparkSession
from pyspark.sql import functions as F

from krimp_spark.commands.outcome import Outcome
from krimp_spark.engine.files import Location, matching
from krimp_spark.engine.log_files import read_lines, why_unreadable
from krimp_spark.errors import InputError
from krimp_spark.frames import sessions as frames
from krimp_spark.logs.referrers import holds_address
from krimp_spark.progress import stage
from krimp_spark.settings import Settings


def sessionise(sources: Sequence[str], folder: Location, settings: Settings) -> Outcome:
    result = checked_sessions(folder.spark, sources, settings)
    tally, n_lines = result.census.tally, result.census.lines.total()
    written = Observation()
    figures = {
        "sessions": F.count("*"),
        "in_gaps": F.count_if(F.size("pages_unknown") > 0),
        "without_agent": F.count_if(F.col("device").isNull()),
    }
    with stage("sessions", "Building sessions"):
        sessions = result.sessions.observe(written, *(figure.alias(name) for name, figure in figures.items()))
        sessions.write.parquet((folder / "sessions").uri)
        rejects = result.rejects if result.census.rejected.total() else result.rejects.limit(0)
        rejects.write.parquet((folder / "rejects").uri)

    counts = {
        "lines": n_lines,
        "kept": tally.kept,
        "filtered": tally.filtered.total(),
        "rejected": result.census.rejected.total(),
        **written.get,
        "filtered_by_reason": dict(sorted((+tally.filtered).items())),
    }
    site_hosts = [host for host in result.site_hosts if not holds_address(host)]
    return Outcome(_summary(counts), _notes(counts, result, settings), counts, {"site_hosts": site_hosts})


def checked_sessions(spark: SparkSession, sources: Sequence[str], settings: Settings) -> frames.Sessionised:
    lines = read_lines(spark, matching(spark, sources))
    no_lines = InputError(f"There are no log lines in {', '.join(sources)}. Give a log that is not empty.")
    if lines.isEmpty():
        raise no_lines
    result = frames.sessionise(lines, settings.logs, settings.gaps)
    if not result.census.not_blank.total():
        raise no_lines
    _refuse_other_files(spark, result, settings.logs.format)
    return result


def _refuse_other_files(spark: SparkSession, result: frames.Sessionised, format: str) -> None:
    """Refuse a file in which most lines are rejected. Beside real logs, one line may just be half written."""
    census = result.census
    for url, n_rejected in sorted(census.rejected.items()):
        if 2 * n_rejected <= census.not_blank[url]:
            continue
        file = Location.reported(spark, url)
        if cause := why_unreadable(file):
            raise InputError(cause)
        if n_rejected > 1 or census.rejected.total() == census.not_blank.total():
            first = result.rejects.where(F.col("file") == unquote(url)).orderBy("line").take(1)[0]
            raise InputError(
                f"{file} is not an access log in {'common or combined' if format == 'auto' else format} format: "
                f"{n_rejected:,} of its {census.not_blank[url]:,} lines do not match "
                f"(line {first.line}: {first.reason}). Leave it out of the input."
            )


def _summary(counts: dict[str, Any]) -> list[str]:
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in counts["filtered_by_reason"].items())
    in_gaps = f", {counts['in_gaps']:,} of them in a declared gap" if counts["in_gaps"] else ""
    return [
        f"Read {counts['lines']:,} lines: {counts['kept']:,} kept, {counts['filtered']:,} filtered"
        f"{f' ({reasons})' if reasons else ''}, {counts['rejected']:,} rejected.",
        f"Built {counts['sessions']:,} sessions{in_gaps}.",
    ]


def _notes(counts: dict[str, Any], result: frames.Sessionised, settings: Settings) -> list[str]:
    notes, tally = [], result.census.tally
    if counts["without_agent"]:
        notes.append(
            f"{counts['without_agent']:,} sessions come from lines with no agent or referrer field. Their device, "
            "browser, os and referrer are unknown, and robots among them could not be filtered."
        )
    if counts["sessions"] > counts["without_agent"] and not result.site_hosts:
        notes.append("No asset request has a referrer, so no referrer is known as internal. Set logs.site_hosts.")
    for gap in settings.gaps:
        if gap.end.timestamp() <= tally.first_time or gap.start.timestamp() > tally.last_time:
            notes.append(f"The gap that starts at {gap.start.isoformat()} lies outside these logs.")
    return notes
