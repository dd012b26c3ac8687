"""`sessionise` on real logs: daily runs, duplicates, top pages beside GoAccess's, and weeks without agents."""

import gzip
import json
import re
import subprocess
import tempfile
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
from harness import arguments, header, krimp_spark, ranked_counts, row

TRAITS = ["device", "browser", "os", "referrer"]
NASA = "nasa_jul95_first200k.log.gz"
OTHERS = "hurence", "elastic_apache_combined.log.gz", "zanbil_nginx_xff.log.gz"


def lines_of(file: Path) -> list[bytes]:
    return gzip.decompress(file.read_bytes()).splitlines(keepends=True)


def time_of(line: bytes) -> datetime:
    return datetime.strptime(re.search(rb"\[(.*?)\]", line)[1].decode(), "%d/%b/%Y:%H:%M:%S %z")


def daily_runs(log: Path, work: Path, submit: bool) -> None:
    krimp_spark("sessionise", log, output=work / "whole", submit=submit)
    first_day, whole, days = time_of(lines_of(log)[0]).replace(second=0), pd.read_parquet(work / "whole/sessions"), []
    for day in range(3):
        since, until = ((first_day + timedelta(days=later)).isoformat() for later in (day, day + 1))
        krimp_spark("sessionise", log, "--from", since, "--until", until, output=work / "day", submit=submit)
        days.append(pd.read_parquet(work / "day/sessions"))
    once, together = (
        each.sort_values("session_id").to_json(orient="records", date_format="iso") for each in (whole, pd.concat(days))
    )
    print(f"\nDays of {[len(day) for day in days]} sessions equal one run's {len(whole)}: {once == together}\n")


def duplicates(folder: Path, work: Path, submit: bool) -> None:
    lines, random = lines_of(folder / NASA), np.random.default_rng(0)
    (work / "overlapping").mkdir()
    (work / "overlapping/a.log").write_bytes(b"".join(lines[:113_071]))
    (work / "overlapping/b.log").write_bytes(b"".join(lines[86_503:]))
    batches = (b"".join(lines[first : first + 500]) for first in range(0, len(lines), 500))
    (work / "resent.log").write_bytes(b"".join(batch * (1 + (random.random() < 0.1)) for batch in batches))
    header("Log", "Lines", "Views", "Duplicates")
    for log in (*(folder / name for name in (NASA, *OTHERS)), work / "overlapping", work / "resent.log"):
        counts = krimp_spark("sessionise", log, output=work / "once", submit=submit).manifest["counts"]
        row(log.name, *(f"{counts[name]:,}" for name in ("lines", "kept", "duplicates")))


def top_pages(folder: Path, work: Path) -> None:
    """GoAccess is told to leave out crawlers and queries. It lists static files and errors 404 apart."""
    for log in (folder / name for name in OTHERS):
        krimp_spark("sessionise", log, output=work / "top")
        ours = ranked_counts(pd.read_parquet(work / "top/views").path)
        lines = b"".join(line for file in (sorted(log.glob("*")) or [log]) for line in lines_of(file))
        options = ["--log-format=COMBINED", "--ignore-crawlers", "--no-query-string", "--http-protocol=no"]
        report = subprocess.run(["goaccess", "-", *options, "-o", "json"], input=lines, capture_output=True, check=True)
        theirs = json.loads(report.stdout.decode(errors="replace"), strict=False)["requests"]["data"]
        print()
        header(log.name, "Views", "GoAccess", "Hits", "Our views of it")
        for (path, n_views), other in zip(ours[:20].items(), theirs, strict=False):
            request = f"{other.get('method', '')} {other['data'][:60]}"
            row(path[:60], n_views, request, other["hits"]["count"], ours.get(other["data"], 0))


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
        logs, work = options.data / "logs", Path(scratch)
        stripped_weeks(logs / "hurence", work, options.submit)
        daily_runs(logs / NASA, work, options.submit)
        duplicates(logs, work, options.submit)
        top_pages(logs, work)
