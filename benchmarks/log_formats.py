"""The parser beside others: Filebeat's expected fields, and GoAccess's counts of requests."""

import gzip
import json
import re
import subprocess
import tempfile
from datetime import datetime
from pathlib import Path

import pyarrow as pa
from harness import arguments, header, row

import krimp_spark
from krimp_spark.commands.session import start_spark
from krimp_spark.logs.formats.grammar import grammar
from krimp_spark.logs.formats.keys import ROLES
from krimp_spark.logs.formats.parser import READ, parse
from krimp_spark.logs.sessions.agents import spelt_out
from krimp_spark.settings.logs import LogSettings
from krimp_spark.settings.schema import SparkSettings

# What a user passes on being refused.
REMEDIES = {
    "--format": {"format": '%t %h %{SSL_PROTOCOL}x %{SSL_CIPHER}x "%r" %b'},  # Apache's stock ssl_request_log
    "--time-zone": {"time_zone": "UTC"},
}
NUMBERS, TEXTS = ("time", "status"), ("address", "forwarded_for", "host", "path", "referrer", "agent")
REAL_LOGS = {
    "nasa_jul95_first200k.log.gz": "COMMON",
    "hurence/*": "COMBINED",
    "elastic_apache_combined.log.gz": "COMBINED",
    "zanbil_nginx_xff.log.gz": "COMBINED",
}


def requests_of(file: Path, settings: dict) -> list[dict]:
    found, directive = [], ""
    for line in file.read_bytes().splitlines():
        directive = line[8:].decode().strip() if line.startswith(b"#Fields:") else directive
        requests = parse(pa.array([line]), grammar(LogSettings(**settings), directive).tables)
        if requests.outcome[0] == READ:
            texts = {name: requests.text(role)[0].as_py() for name, role in ROLES.items() if name in TEXTS}
            found.append(texts | {name: getattr(requests, name)[0] for name in NUMBERS})
    return found


def comparisons(ours: dict, theirs: dict) -> dict[str, tuple]:
    def text(name: str) -> str:
        return (ours[name] or b"").decode()

    def host(url: str) -> str:
        return re.sub(r"^-$|^\w+://([^/]*).*", r"\1", url)

    hops = re.findall(r"[^\s,]+", f"{text('forwarded_for').strip('-')} {text('address')}")
    pairs = {
        "@timestamp": (ours["time"] / 1000, lambda time: datetime.fromisoformat(time).timestamp()),
        "http.response.status_code": (ours["status"], int),
        "url.original": (text("path"), lambda url: url.partition("?")[0]),
        "url.path": (text("path"), str),
        "http.request.referrer": (text("referrer"), host),
        "user_agent.original": (spelt_out(ours["agent"] or b""), lambda agent: spelt_out(agent.encode())),
        "destination.domain": (text("host").partition(":")[0], str),
        "nginx.access.remote_ip_list": (hops, list),
        "source.address": (True, hops.__contains__),
    }
    return {name: (own, read(theirs[name])) for name, (own, read) in pairs.items() if name in theirs}


def samples(folder: Path) -> None:
    spark = start_spark("formats", SparkSettings())
    header("File", "Needs", "Sessions", "Fields compared", "That differ")
    for file in sorted(folder.rglob("*.log")):
        option, settings = "", {}
        try:
            sessions = krimp_spark.sessionise(spark, file)
        except Exception as refusal:
            option, settings = next(remedy for remedy in REMEDIES.items() if remedy[0] in str(refusal))
            sessions = krimp_spark.sessionise(spark, file, settings={"logs": settings})
        expected, pairs = Path(f"{file}-expected.json"), []
        if expected.exists():
            for both in zip(requests_of(file, settings), json.loads(expected.read_text()), strict=True):
                pairs += comparisons(*both).items()
        differing = [f"{name}: {own!r}, not {other!r}" for name, (own, other) in pairs if own != other]
        row(file.relative_to(folder), option, sessions.count(), len(pairs) or "", "; ".join(differing))


def counts(folder: Path) -> None:
    header("Log", "Lines", "Read", "GoAccess's valid requests", "Only read here", "Only valid there")
    for pattern, format in REAL_LOGS.items():
        lines = b"".join(gzip.decompress(file.read_bytes()) for file in sorted(folder.glob(pattern))).splitlines()
        is_read = parse(pa.array(lines), grammar(LogSettings()).tables).outcome == READ
        with tempfile.NamedTemporaryFile() as invalid:
            options = [f"--log-format={format}", "--no-ip-validation", f"--invalid-requests={invalid.name}"]
            report = subprocess.run(
                ["goaccess", "-", *options, "-o", "json"],
                input=b"\n".join([*lines, b""]),
                capture_output=True,
                check=True,
            )
            theirs = set(Path(invalid.name).read_bytes().splitlines())
        ours = {line for line, read in zip(lines, is_read, strict=True) if not read}
        valid = json.loads(report.stdout.decode(errors="replace"), strict=False)["general"]["valid_requests"]
        row(pattern, len(lines), is_read.sum(), valid, *(sorted(only)[:5] for only in (theirs - ours, ours - theirs)))


if __name__ == "__main__":
    data = arguments(__doc__).parse_args().data
    counts(data / "logs")
    samples(data / "logs/formats")
