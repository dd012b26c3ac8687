"""`run` on real logs from which something known was removed, through the command line and spark-submit."""

import gzip
import re
import tempfile
from datetime import datetime, timedelta
from pathlib import Path

import pandas as pd
from harness import arguments, header, krimp_spark, row

TRAITS = ["device", "browser", "os", "referrer"]
SECTION = "/shuttle/"


def lines_of(file: Path) -> list[bytes]:
    return gzip.decompress(file.read_bytes()).splitlines(keepends=True)


def time_of(line: bytes) -> datetime:
    return datetime.strptime(re.search(rb"\[(.*?)\]", line)[1].decode(), "%d/%b/%Y:%H:%M:%S %z")


def section_visits(sessions: pd.DataFrame) -> int:
    return int(sessions.pages.explode().str.startswith(SECTION).sum())


def section_gaps(log: Path, work: Path, submit: bool) -> None:
    whole = krimp_spark("run", log, output=work / "whole", submit=submit)
    counts = whole.manifest["counts"]
    print({name: counts[name] for name in ("lines", "kept", "filtered", "rejected", "sessions")})
    print(f"{whole.wall_seconds:.0f} s in all.", *whole.manifest["notes"], "", sep="\n")
    true_visits = section_visits(pd.read_parquet(work / "whole/sessionise/sessions"))

    header("Hours removed", "Visits removed", "Restored", "Estimated vanished", "Both / removed", "Seconds")
    lines = lines_of(log)
    for first_hour in (12, 36):
        start = time_of(lines[0]) + timedelta(hours=first_hour)
        end = start + timedelta(hours=12)
        kept = (line for line in lines if not (f" {SECTION}".encode() in line and start <= time_of(line) < end))
        (work / "gap.log").write_bytes(b"".join(kept))
        (work / "gap.toml").write_text(f'[[gaps]]\nstart = {start}\nend = {end}\npaths = ["{SECTION}*"]\n')
        run = krimp_spark("run", work / "gap.log", "--config", work / "gap.toml", output=work / "gap", submit=submit)
        left = section_visits(pd.read_parquet(work / "gap/sessionise/sessions"))
        restored = section_visits(pd.read_parquet(work / "gap/impute/data")) - left
        removed, vanished = true_visits - left, run.manifest["metrics"]["vanished_members"]
        share = f"{(restored + vanished) / removed:.2f}"
        row(f"{first_hour} to {first_hour + 12}", removed, restored, vanished, share, f"{run.wall_seconds:.0f}")


def stripped_week(folder: Path, work: Path, submit: bool, method: str) -> None:
    """Scored on the sessions that are the same with and without agents. The others are robots', or merged."""
    krimp_spark("sessionise", folder, output=work / "truth")
    weeks = sorted(folder.iterdir())
    stripped = [re.sub(rb' "(?:[^"\\]|\\.)*" "(?:[^"\\]|\\.)*"$', b"", line) for line in lines_of(weeks[1])]
    (work / "stripped.log").write_bytes(b"".join(stripped))
    krimp_spark(
        "run", weeks[0], work / "stripped.log", *weeks[2:], "--method", method, output=work / "weeks", submit=submit
    )

    truth = pd.read_parquet(work / "truth/sessions")
    data = pd.read_parquet(work / "weeks/impute/data")
    was_filled = data.imputed.map(len) > 0
    keys = ["start", "end", "page_views", "entry_page", "exit_page"]
    both = pd.merge(*(each.drop_duplicates(keys, keep=False) for each in (data[was_filled], truth)), on=keys)
    print(f"\n{method}: {was_filled.sum()} sessions filled, {len(both)} of them scored.\n")
    header("Column", "Accuracy", "The mode's", "Error of the shares", "The mode's")
    for trait in TRAITS:
        filled, true = both[f"{trait}_x"], both[f"{trait}_y"]
        mode = pd.Series(data.loc[~was_filled, trait].mode()[0], both.index)
        errors = (each.value_counts().sub(true.value_counts(), fill_value=0).abs().sum() / 2 for each in (filled, mode))
        shares = ((filled == true).mean(), (mode == true).mean(), *(error / len(both) for error in errors))
        row(trait, *(f"{share:.1%}" for share in shares))


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--submit", action="store_true", help="go through spark-submit")
    parser.add_argument("--method", default="weighted", help="for the week without agents")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        section_gaps(options.data / "logs/nasa_jul95_first200k.log.gz", Path(scratch), options.submit)
        stripped_week(options.data / "logs/hurence", Path(scratch), options.submit, options.method)
