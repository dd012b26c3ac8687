"""Real logs from which something known was removed, through the command line or spark-submit."""

import gzip
import re
import tempfile
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
from harness import arguments, header, krimp_spark, row
from sklearn.preprocessing import MultiLabelBinarizer

TRAITS = ["device", "browser", "os", "referrer"]
SECTION = "/shuttle/"
TOP_PAGES = 100


def lines_of(file: Path) -> list[bytes]:
    return gzip.decompress(file.read_bytes()).splitlines(keepends=True)


def time_of(line: bytes) -> datetime:
    return datetime.strptime(re.search(rb"\[(.*?)\]", line)[1].decode(), "%d/%b/%Y:%H:%M:%S %z")


def section_visits(sessions: pd.DataFrame) -> int:
    return int(sessions.pages.explode().str.startswith(SECTION).sum())


def daily_runs(log: Path, whole: pd.DataFrame, work: Path, submit: bool) -> None:
    first_day, days = time_of(lines_of(log)[0]).replace(second=0), []
    for day in range(3):
        since, until = ((first_day + timedelta(days=later)).isoformat() for later in (day, day + 1))
        krimp_spark("sessionise", log, "--from", since, "--until", until, output=work / "day", submit=submit)
        days.append(pd.read_parquet(work / "day/sessions"))
    once, together = (each.sort_values("session_id").to_json(orient="records") for each in (whole, pd.concat(days)))
    print(f"Days of {[len(day) for day in days]} sessions equal one run's {len(whole)}: {once == together}\n")


def pair_errors(truth: pd.DataFrame, logged: pd.DataFrame, filled: pd.DataFrame, gaps: list) -> list[float]:
    """Of the filled pages, and of pages drawn at their own rates. The pairs are those with a page in the section.

    The truth is the sessions in the gaps that have a page outside the section, since the others vanish.
    """
    top = truth.pages.explode().value_counts().index[:TOP_PAGES]
    is_hidden = np.asarray(top.str.startswith(SECTION))

    def flags(sessions: pd.DataFrame) -> np.ndarray:
        return MultiLabelBinarizer(classes=top).fit_transform(sessions.pages.map(set(top).intersection)).astype(float)

    survives = truth.pages.map(lambda pages: not all(page.startswith(SECTION) for page in pages))
    overlaps = np.logical_or.reduce([(truth.start < end) & (truth.end >= start) for start, end in gaps])
    in_gap = logged.pages_unknown.map(len) > 0
    rates = flags(truth[survives & ~overlaps]).mean(axis=0) * is_hidden
    drawn = np.maximum(flags(logged[in_gap]), np.random.default_rng(0).random((in_gap.sum(), len(top))) < rates)
    pairs = np.triu(np.logical_or.outer(is_hidden, is_hidden), 1)
    true, *guesses = (
        (each.T @ each)[pairs]
        for each in (flags(truth[survives & overlaps]), flags(filled[filled.pages_unknown.map(len) > 0]), drawn)
    )
    return [np.abs(guess - true).sum() / true.sum() for guess in guesses]


def section_gaps(log: Path, work: Path, submit: bool) -> None:
    """Each run fills the gaps that sessionise found, as a user would who pastes them."""
    whole = krimp_spark("run", log, output=work / "whole", submit=submit)
    print(f"Untouched: {whole.wall_seconds:.0f} s, outages {whole.manifest['metrics']['outages']}")
    truth = pd.read_parquet(work / "whole/sessionise/sessions")
    daily_runs(log, truth, work, submit)

    figures = "Visits removed", "Restored", "Estimated vanished", "Both / removed", "Pair error", "At own rates"
    header("Hours removed", "Found, in minutes from the truth", *figures)
    lines = lines_of(log)
    times = [time_of(line) for line in lines]
    for first_hours in ([12], [36], [12, 36]):
        gaps = [(times[0] + timedelta(hours=hour), times[0] + timedelta(hours=hour + 12)) for hour in first_hours]
        is_lost = (any(start <= time < end for start, end in gaps) for time in times)
        kept = (
            line for line, lost in zip(lines, is_lost, strict=True) if not (lost and f" {SECTION}".encode() in line)
        )
        (work / "gap.log").write_bytes(b"".join(kept))
        found = krimp_spark("sessionise", work / "gap.log", output=work / "found", submit=submit).manifest
        note = found["notes"][-1]
        (work / "gap.toml").write_text(note[note.index("[[gaps]]") :])
        misses = [
            round((datetime.fromisoformat(outage[side]) - time).total_seconds() / 60)
            for outage, gap in zip(found["metrics"]["outages"], gaps, strict=True)
            for side, time in zip(("start", "end"), gap, strict=True)
        ]
        run = krimp_spark("run", work / "gap.log", "--config", work / "gap.toml", output=work / "gap", submit=submit)
        logged, filled = (pd.read_parquet(work / "gap" / name) for name in ("sessionise/sessions", "impute/data"))
        removed, restored = (section_visits(each) - section_visits(logged) for each in (truth, filled))
        vanished, errors = run.manifest["metrics"]["vanished_members"], pair_errors(truth, logged, filled, gaps)
        hours = " and ".join(f"{hour} to {hour + 12}" for hour in first_hours)
        shares = (f"{share:.2f}" for share in ((restored + vanished) / removed, *errors))
        row(hours, misses, removed, restored, vanished, *shares)


def stripped_weeks(folder: Path, work: Path, submit: bool) -> None:
    """Traits are scored on the sessions that are the same with and without agents."""
    krimp_spark("sessionise", folder, output=work / "truth")
    truth, weeks = pd.read_parquet(work / "truth/sessions"), sorted(folder.iterdir())
    print()
    header("Stripped", "With agents", "Repaired", "Unrepaired", *(f"{name}: error of shares" for name in TRAITS))
    for week in weeks:
        lines = lines_of(week)
        stripped = [re.sub(rb' "(?:[^"\\]|\\.)*" "(?:[^"\\]|\\.)*"$', b"", line) for line in lines]
        (work / "stripped.log").write_bytes(b"".join(stripped))
        others = [other for other in weeks if other != week]
        run = krimp_spark("run", work / "stripped.log", *others, output=work / "weeks", submit=submit)
        data = pd.read_parquet(work / "weeks/impute/data")
        true, repaired = (each[each.start.between(time_of(lines[0]), time_of(lines[-1]))] for each in (truth, data))
        keys = ["start", "end", "page_views", "entry_page", "exit_page"]
        both = pd.merge(*(each.drop_duplicates(keys, keep=False) for each in (repaired, true)), on=keys)
        errors = (
            both[f"{name}_x"].value_counts().sub(both[f"{name}_y"].value_counts(), fill_value=0) for name in TRAITS
        )
        counts = len(true), len(repaired), len(repaired) + run.manifest["counts"]["robots_imputed"]
        row(week.name, *counts, *(f"{error.abs().sum() / 2 / len(both):.1%}" for error in errors))


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--submit", action="store_true", help="go through spark-submit")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        stripped_weeks(options.data / "logs/hurence", Path(scratch), options.submit)
        section_gaps(options.data / "logs/nasa_jul95_first200k.log.gz", Path(scratch), options.submit)
