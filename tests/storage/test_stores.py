"""Reading and publishing in object stores: a real S3 server, and the emulators of the other two."""

import gzip
import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import date, timedelta
from itertools import count
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import servers
from command_line import in_order, read_listed
from examples import pets

from krimp_spark.demo import site
from krimp_spark.errors import InputError
from krimp_spark.partitions.threads import Threads, in_memory
from krimp_spark.storage import leases
from krimp_spark.storage.model_files import opened_model, write_about
from krimp_spark.storage.publishing import publishing
from krimp_spark.storage.results import write_manifest
from krimp_spark.storage.stores import requests
from krimp_spark.storage.writing import Output, write_table, write_tables

pytestmark = pytest.mark.stores
PROJECT = Path(__file__).parents[2]
LOG = "".join(site.logged(site.visits(400))).encode()
TABLES = "sessionise/views", "repair/sessions", "impute/data", "mcmc/median"


@pytest.fixture(autouse=True)
def little_waiting(monkeypatch):
    monkeypatch.setattr(leases, "RENEWAL_SECONDS", 0.1)
    monkeypatch.setattr(requests, "FIRST_PAUSE", 0.001)


@pytest.fixture(params=["s3", "azurite", "gcs_emulator"])
def bucket(request, monkeypatch, tmp_path_factory):
    if request.param == "s3":
        yield request.getfixturevalue("s3")
    else:
        with getattr(servers, request.param)(tmp_path_factory.mktemp("server")) as server:
            yield servers.new_bucket(server, monkeypatch.setenv)


def local_run(cli):
    (cli.folder / "a.log").write_bytes(LOG)
    return list(map(cli.succeeds("run", cli.folder / "a.log").read, TABLES))


def names(place):
    return sorted(each.uri.removeprefix(f"{place}/") for each in place.objects())


def test_run_gives_the_local_result_and_a_rerun_leaves_nothing_else(cli, bucket):
    (bucket.root / "logs/é a+b%20.log.gz").write(gzip.compress(LOG))
    expected, output = local_run(cli), bucket.root / "out"
    cli.succeeds("run", f"{bucket.root}/logs/*.gz", output=str(output))
    n_objects = len(names(bucket.root))
    cli.succeeds("run", f"{bucket.root}/logs", output=str(output))
    assert [read_listed(output, name) for name in TABLES] == expected
    assert (len(names(bucket.root)), names(bucket.root / ".out.work")) == (n_objects, [])
    assert not any(servers.SECRET.encode() in each.read() or b"127.0.0.1:" in each.read() for each in output.objects())


def test_tables_settings_and_models_are_read_from_a_store(cli, bucket, tmp_path, monkeypatch):
    monkeypatch.setattr("krimp_spark.storage.stores.locations.SMALL_BYTES", 2000)  # so that ranges are read
    pets(600)[1].to_pandas().to_csv(tmp_path / "a.csv", index=False)
    (bucket.root / "a.csv").write((tmp_path / "a.csv").read_bytes())
    (bucket.root / "own.toml").write(b"impute.method = 'kc'")
    cli.succeeds("impute", bucket.root / "a.csv", "--config", bucket.root / "own.toml", output=f"{bucket.root}/fit")
    cli.succeeds("impute", tmp_path / "a.csv", "--method", "kc", output="fit")
    far = cli.succeeds("impute", tmp_path / "a.csv", "--model", bucket.root / "fit", output="far")
    assert far.rows("data") == cli.succeeds("impute", tmp_path / "a.csv", "--model", tmp_path / "fit").rows("data")
    mined = [cli.succeeds("mine", root / "fit").manifest["counts"] for root in (bucket.root, tmp_path)]
    assert mined[0] == mined[1]


@pytest.mark.parametrize("scheme", ["s3", "s3a"])
def test_spark_submit_gives_the_local_result(scheme, cli, s3, fresh_environment):
    """With s3://, executors do the work, one request in 20 fails, and every task is speculated on."""
    (s3.root / "a.log").write(LOG)
    expected, root = local_run(cli), str(s3.root).replace("s3", scheme, 1)
    conf = {"spark.master": "local[2]", **servers.s3a_options(s3)}
    if scheme == "s3":
        conf = {"spark.master": "local-cluster[2,1,1024]", "spark.speculation": "true"}
        conf |= {f"spark.speculation.{name}": 0 for name in ("quantile", "multiplier", "minTaskRuntime")}
        s3.server.failure_rate = 0.05
    options = [f"--conf={key}={value}" for key, value in (conf | {"spark.ui.enabled": "false"}).items()]
    words = ["spark-submit", *options, PROJECT / "jobs/run.py", f"{root}/a.log", f"--output={root}/out"]
    environment = fresh_environment | s3.environment | {"SPARK_LOCAL_IP": "127.0.0.1"}
    subprocess.run(words, env=environment, cwd=cli.folder, check=True, timeout=900)
    for name, table in zip(TABLES, expected, strict=True):
        files = [each for each in (s3.root / "out" / name).objects() if each.name.endswith(".parquet")]
        found = pa.concat_tables(pq.read_table(pa.BufferReader(each.read())) for each in files)
        assert in_order(found).to_pylist() == table.to_pylist()
    assert scheme == "s3a" or (s3.server.n_failed > 5 and not s3.server.n_copies)


def publish(output, text, meanwhile=lambda: None):
    with publishing(output) as (draft, _):
        for name in ("a", "b"):
            write_table(pa.table({"text": [text]}), draft / name)
        write_about(draft / "model/_model.json", {"text": text})
        (draft / "model/_items.json").write(text.encode())
        write_manifest(draft, {"command": "impute"})
        meanwhile()


def content(output):
    """The one text that the tables and the model must all have."""
    with opened_model(output, "_model.json", "impute") as (folder, about):
        texts = [about["text"], (folder / "_items.json").read().decode()]
    (text,) = {*texts, *(read_listed(output, name)["text"][0].as_py() for name in ("a", "b"))}
    return text


def test_a_writer_that_is_cut_off_at_any_write_leaves_a_whole_result(s3, monkeypatch):
    monkeypatch.setattr(leases, "_has_ended", lambda _: True)
    monkeypatch.setattr(leases, "RENEWAL_SECONDS", 0.01)
    monkeypatch.setattr(leases.Lease, "_keep_renewing", lambda _: None)
    publish(output := s3.root / "out", "old")
    n_objects, seen = len(names(s3.root)), set()
    for fatal in count():
        writes = count()
        s3.server.intercept = lambda method, *_: method != "GET" and next(writes) >= fatal and 403  # noqa: B023
        try:
            publish(output, "new")
            break
        except InputError:
            s3.server.intercept = lambda *_: None
        seen.add(content(output))
        publish(output, "old", lambda: content(output))
        assert (content(output), len(names(s3.root))) == ("old", n_objects)
    assert (seen, s3.server.n_copies) == ({"old", "new"}, 0)


def test_a_task_that_runs_twice_adds_no_rows_and_no_part_shows_early(bucket):
    class Twice(type(in_memory([]))):
        def partial_results(self, merge):
            super().partial_results(merge)
            return super().partial_results(merge)

    rows, output = pa.record_batch({"row_id": [1, 2]}), bucket.root / "out"
    with publishing(output) as (draft, _):
        write_tables(Threads(), Twice([[rows]], iter), {"a": Output(rows.schema, lambda batch: [batch])}, draft)
        write_manifest(draft, {"command": "impute"})
        assert output.exists() == (bucket.server.scheme == "gs")
    assert len([name for name in names(output) if name.endswith(".parquet")]) == 1
    assert read_listed(output, "a").to_batches() == [rows]


@pytest.mark.parametrize("has_conditional_writes", [True, False])
def test_of_writers_that_start_at_once_one_goes_ahead(s3, has_conditional_writes):
    s3.server.intercept = lambda _method, _path, headers: (
        "If-None-Match" in headers and not has_conditional_writes and 501
    )
    start, refusals = threading.Barrier(3), threading.Semaphore(0)

    def contend(text):
        start.wait()
        try:
            publish(s3.root / "out", text, lambda: [refusals.acquire(timeout=20) for _ in range(2)])
            return text
        except InputError as error:
            refusals.release()
            return str(error).partition(" s3:")[0]

    with ThreadPoolExecutor(3) as pool:
        assert sorted(pool.map(contend, "xyz")) == [*["Another run is writing"] * 2, content(s3.root / "out")]


def test_a_holder_whose_lease_was_taken_over_harms_nothing(s3, monkeypatch):
    monkeypatch.setattr(leases, "EXPIRY_SECONDS", 0.2)
    monkeypatch.setattr(leases.Lease, "_keep_renewing", lambda _: None)
    with pytest.raises(InputError, match="another took over"):
        publish(s3.root / "out", "sleeper", lambda: publish(s3.root / "out", "successor"))
    assert content(s3.root / "out") == "successor"


@pytest.mark.parametrize("name", ["part-00000.parquet", "a/mine.csv"])
def test_anothers_objects_are_never_deleted(s3, name):
    if name.startswith("a/"):
        publish(s3.root / "out", "old")
    (s3.root / "out" / name).write(b"mine")
    with pytest.raises(InputError, match="did not write"):
        publish(s3.root / "out", "new")


def by_day(days):
    """The log's lines, moved to each of some days."""
    lines = [line for line in LOG.decode().splitlines(keepends=True) if "02/May/2024" in line]
    return {day: "".join(lines).replace("02/May/2024", f"{day:%d/%b/%Y}").encode() for day in days}


@pytest.mark.parametrize(
    "layout", ["%Y/%m/%d/a.log", "web1/dt=%Y-%m-%d/a.log", "year=%Y/month=%m/day=%d/a.log", "E2X.%Y-%m-%d-23.ab12.log"]
)
def test_a_window_opens_only_the_objects_near_it(cli, s3, layout):
    for day, lines in by_day(date(2024, 4, 20) + timedelta(n) for n in range(20)).items():
        (s3.root / "backup/2025-01-01" / day.strftime(layout)).write(lines)
        (cli.folder / "logs").mkdir(exist_ok=True)
        (cli.folder / f"logs/{day}.log").write_bytes(lines)
    window = "--from", "2024-05-01", "--until", "2024-05-02"
    expected = cli.succeeds("sessionise", cli.folder / "logs", *window).rows("sessions")
    for source in ("backup/2025-01-01", "backup/2025-01-01/" + "/".join("*" * len(layout.split("/")))):
        s3.server.requests.clear()
        assert cli.succeeds("sessionise", s3.root / source, *window).rows("sessions") == expected != []
        assert len([path for _, path in s3.server.requests if path.endswith(".log")]) == 5


def test_folders_that_are_named_after_an_export_are_all_read(cli, s3):
    logs = by_day([date(2024, 4, 1), date(2024, 5, 1)])
    (s3.root / "logs/2024-05-01/a.log").write(logs[date(2024, 4, 1)])
    (s3.root / "logs/2024-06-01//a.log").write(logs[date(2024, 5, 1)])
    result = cli.succeeds("sessionise", s3.root / "logs", "--from", "2024-05-01", "--until", "2024-05-02")
    assert result.manifest["counts"]["sessions"] == 100


def test_listing_goes_on_past_a_page(s3):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda number: (s3.root / f"logs/{number}").write(b""), range(1100)))
    assert len(list((s3.root / "logs").files())) == 1100


def test_a_missing_bucket_is_named(cli, bucket):
    assert "does not exist" in cli.fails("sessionise", f"{bucket.server.scheme}://absent/logs")


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"AWS_SECRET_ACCESS_KEY": "wrong"}, "refused the credentials"),
        ({"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}, "no credentials were found"),
        ({"AWS_ENDPOINT_URL_S3": "http://127.0.0.1:{closed}"}, "cannot be reached"),
    ],
)
def test_a_store_that_cannot_be_used_is_explained(cli, s3, monkeypatch, variables, cause):
    (s3.root / "a.log").write(LOG)
    for name, value in variables.items():
        monkeypatch.setenv(name, value.format(closed=servers.free_ports(1)[0]))
    servers.forget_clients()
    message = cli.fails("sessionise", s3.root / "a.log")
    assert cause in message
    assert "127.0.0.1" not in message


@pytest.mark.parametrize("change", [b"other", None])
def test_an_object_that_changes_after_it_is_listed_fails_the_run_and_loses_nothing(cli, s3, change):
    log, output = s3.root / "logs/a.log.gz", s3.root / "out"
    log.write(gzip.compress(LOG))
    cli.succeeds("sessionise", log.parent, output=str(output))
    before = (output / "manifest.json").read(), names(output)

    def tamper(method, path, _headers):
        if method == "GET" and path.endswith(".gz"):
            log.write(change) if change else log.delete()

    s3.server.intercept = tamper
    assert "changed or disappeared" in cli.fails("sessionise", log.parent, output=str(output))
    assert ((output / "manifest.json").read(), names(output)) == before
    assert json.loads(before[0])["files"]


def test_a_library_that_is_not_installed_is_named(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "krimp_spark.storage.stores.s3", None)
    requests._store_class.cache_clear()
    assert "with its extra [s3]" in cli.fails("sessionise", "s3://logs/a.log")
