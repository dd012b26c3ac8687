import os
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pyarrow.parquet as pq
import pytest
from command_line import read_sorted
from examples import pets

from krimp_spark.demo import site
from krimp_spark.errors import InputError
from krimp_spark.storage import leases
from krimp_spark.storage.locations import Location
from krimp_spark.storage.publishing import publishing
from krimp_spark.storage.results import whole_result, write_manifest


@pytest.fixture(autouse=True)
def quick_leases(monkeypatch):
    monkeypatch.setattr(leases, "RENEWAL_SECONDS", 0.02)


def publish(output, text, meanwhile=lambda: None):
    with publishing(output) as (draft, _):
        for name in ("a/part-0", "a/part-1", "b/part-0"):
            (draft / name).write(text)
        write_manifest(draft, {"command": "impute"})
        meanwhile()


def content(output):
    """None where a reader finds no result."""
    if not (output / "manifest.json").exists():
        return None
    assert whole_result(output)
    (text,) = {(output / name).read() for name in ("a/part-0", "a/part-1", "b/part-0")}
    return text


class Killed(BaseException):
    pass


@pytest.mark.parametrize("kind", ["exchange", "two renames", pytest.param("object store", marks=pytest.mark.jvm)])
def test_a_writer_that_dies_at_any_step_leaves_nothing_partial(kind, request, tmp_path, monkeypatch):
    output, seen = Location.of(f"{tmp_path}/out"), []
    if kind == "object store":
        output = Location.of(f"{request.getfixturevalue('store')}/out", request.getfixturevalue("spark"))
    if kind == "two renames":
        monkeypatch.setattr(type(output), "exchange", lambda *_: False)
    monkeypatch.setattr(leases, "_has_ended", lambda _: True)
    publish(output, b"old")
    for fatal in count():
        steps = count()

        def mortal(action, steps=steps, fatal=fatal):
            def act(*arguments, **options):
                if threading.current_thread() is threading.main_thread() and next(steps) >= fatal:
                    raise Killed
                return action(*arguments, **options)

            return act

        with monkeypatch.context() as patch:
            for name in ("write", "rename", "exchange", "delete"):
                patch.setattr(type(output), name, mortal(getattr(type(output), name)))
            try:
                publish(output, b"newer")
                break
            except Killed:
                pass
        seen.append(content(output))
        publish(output, b"old", lambda: seen.append(content(output) or pytest.fail("the rerun did not finish the job")))
        assert (content(output), os.listdir(tmp_path)) == (b"old", ["out"])
    assert set(seen) == {b"old", b"newer"} | (set() if kind == "exchange" else {None})


def test_of_writers_that_start_at_once_one_goes_ahead(tmp_path):
    output, start, refusals = Location.of(f"{tmp_path}/out"), threading.Barrier(4), threading.Semaphore(0)

    def contend(number):
        start.wait()
        try:
            publish(output, b"%d" % number, lambda: [refusals.acquire(timeout=20) for _ in range(3)])
        except InputError as error:
            refusals.release()
            return str(error)

    with ThreadPoolExecutor(4) as pool:
        messages = list(pool.map(contend, range(4)))
    assert content(output) == b"%d" % messages.index(None)
    assert sum("Another run is writing" in str(message) for message in messages) == 3


def test_a_lease_expires_and_its_holder_may_then_not_publish(tmp_path, monkeypatch):
    monkeypatch.setattr(leases, "EXPIRY_SECONDS", 0.2)
    monkeypatch.setattr(leases.Lease, "_keep_renewing", lambda _: None)
    output = Location.of(f"{tmp_path}/out")
    with pytest.raises(InputError, match="another took over"):
        publish(output, b"sleeper", lambda: publish(output, b"successor"))
    assert content(output) == b"successor"


@pytest.mark.parametrize("ansi", ["true", "false"])
def test_another_file_system_gives_the_local_result_with_ansi_on_or_off(ansi, cli, spark, store, tmp_path):
    (tmp_path / "a.log").write_text("".join(site.logged(site.visits(400))))
    expected, before = cli.succeeds("run", tmp_path / "a.log"), spark.conf.get("spark.sql.ansi.enabled")
    spark.conf.set("spark.sql.ansi.enabled", ansi)
    try:
        cli.succeeds("run", f"{store}/a.log", output=f"{store}/far")
    finally:
        spark.conf.set("spark.sql.ansi.enabled", before)
    for table in ("impute/data", "mcmc/median"):
        assert read_sorted(tmp_path / "far" / table).to_pylist() == expected.read(table).to_pylist()


def test_run_resumes_after_its_last_finished_stage_unless_something_changed(cli, tmp_path, monkeypatch):
    (log := tmp_path / "a.log").write_text("".join(site.logged(site.visits(400))))
    expected = cli.succeeds("run", log, output="expected")

    def interrupted():
        with monkeypatch.context() as patch:
            patch.setattr("krimp_spark.mcmc.pipeline.mcmc", lambda *_: 1 / 0)
            with pytest.raises(ZeroDivisionError):
                cli.succeeds("run", log)

    interrupted()
    resumed = cli.succeeds("run", log)
    assert resumed.manifest["metrics"]["resumed"] == ["sessionise", "repair", "impute"]
    assert resumed.manifest["counts"] == expected.manifest["counts"]
    assert resumed.rows("impute/data") == expected.rows("impute/data")
    assert "Which pages go together?" in (resumed.folder / "report.html").read_text()
    interrupted()
    assert cli.succeeds("run", log, "--seed", 1).manifest["metrics"]["resumed"] == []
    interrupted()
    os.utime(log, (0, 0))
    assert cli.succeeds("run", log).manifest["metrics"]["resumed"] == []
    assert sorted(os.listdir(tmp_path)) == ["a.log", "expected", "out"]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda result: next(result.glob("sessions/part-*")).unlink(), "sessions is damaged"),
        (lambda result: os.truncate(result / "manifest.json", 90), "manifest.json is damaged"),
        (lambda result: (result / "manifest.json").unlink(), "no whole result"),
    ],
)
def test_a_damaged_result_is_refused_by_name(cli, tmp_path, damage, cause):
    (log := tmp_path / "a.log").write_text("".join(site.logged(site.visits(50))))
    damage(cli.succeeds("sessionise", log, output="sessions").folder)
    assert cause in cli.fails("impute", tmp_path / "sessions")


@pytest.mark.parametrize("name", ["report.html.pdf", "_notes.txt", "a/mine.csv"])
def test_a_users_file_in_a_result_is_never_deleted(tmp_path, name):
    publish(output := Location.of(f"{tmp_path}/out"), b"old")
    (output / name).write(b"mine")
    with pytest.raises(InputError, match="did not write"):
        publish(output, b"new")


def test_a_missed_threshold_fails_and_leaves_the_earlier_result(cli, tmp_path):
    pq.write_table(pets(600, missing=0.1)[1], table := tmp_path / "pets.parquet")
    options = "evaluate", table, "--methods", "weighted", "--repeats", 1
    accuracy = cli.succeeds(*options, config="quality.min_accuracy = 30").manifest["metrics"]["scores"]["weighted"][
        "accuracy"
    ]
    assert f"quality.min_accuracy is 99, and evaluate found {accuracy:.4g}" in cli.fails(
        *options, config="quality.min_accuracy = 99"
    )


def test_the_model_that_fills_better_is_promoted(cli, tmp_path):
    truth = pets(1500, missing=0)[0]
    shuffled = truth.to_pandas().apply(lambda cells: cells.sample(frac=1).to_numpy())
    pq.write_table(truth, table := tmp_path / "pets.parquet")
    shuffled.to_parquet(tmp_path / "shuffled.parquet")
    good, bad = (
        cli.succeeds("impute", tmp_path / f"{name}.parquet", output=name).folder for name in ("pets", "shuffled")
    )
    for candidate, current, is_promoted in ((good, bad, True), (bad, good, False), (good, good, True)):
        result = cli.succeeds("promote", table, "--candidate", candidate, "--current", current)
        assert result.manifest["metrics"]["promoted"] == is_promoted
        assert result.read("model") == read_sorted(good / "model")
    scores = cli.succeeds("evaluate", table, "--methods", "distribution", "--model", result.folder, output="scores")
    assert scores.manifest["metrics"]["best"]["cells"] == "model"


def test_tables_on_another_file_system_are_read_as_local_ones_are(cli, store, tmp_path):
    holes = pets(600)[1].drop_columns("row_id")
    holes.to_pandas().to_csv(tmp_path / "a.csv", index=False)
    for code, part in {"007": holes[:250], "012": holes[250:]}.items():
        (tmp_path / f"parts/zip={code}").mkdir(parents=True)
        pq.write_table(part, tmp_path / f"parts/zip={code}/a.parquet")
    for name in ("a.csv", "parts"):
        near = cli.succeeds("impute", tmp_path / name, "--method", "kc", output="near")
        assert cli.succeeds("impute", f"{store}/{name}", "--method", "kc").rows("data") == near.rows("data")
