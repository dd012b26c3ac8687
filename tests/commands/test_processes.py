"""The product as users start it: in a process of its own, with its own Spark or none."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from command_line import read_sorted

from krimp_spark.demo import site

PROJECT = Path(__file__).parents[2]
TABLES = "sessionise/sessions", "impute/data", "mcmc/data", "evaluate/scores"
SETTINGS = f"""
[impute]
max_iterations = 2
[[gaps]]
start = {site.GAP_START}
end = {site.GAP_END}
paths = ["/shop/*"]
"""


@pytest.fixture
def start(fresh_environment, tmp_path):
    def started(*words, **variables):
        words = [str(word) for word in words]
        place = {"env": fresh_environment | variables, "cwd": tmp_path}
        return subprocess.run(words, capture_output=True, encoding="utf-8", timeout=900, **place)

    return started


@pytest.mark.jvm
@pytest.mark.end_to_end
def test_separate_executors_and_spark_submit_give_the_local_result(cli, start, tmp_path):
    (log := tmp_path / "a.log").write_text("".join(site.logged(site.visits(1200))))
    expected = cli.succeeds("run", log, config=SETTINGS)
    launchers = {
        "cluster": ["krimp-spark", "run", "--master", "local-cluster[2,1,1024]"],
        "submitted": ["spark-submit", "--master", "local[1]", PROJECT / "jobs/run.py"],
    }
    for output, launcher in launchers.items():
        finished = start(*launcher, "a.log", "--config", "settings.toml", "--output", output)
        assert finished.returncode == 0, finished.stderr
        for table in TABLES:
            found, wanted = read_sorted(tmp_path / output / table), expected.read(table)
            names = [name for name in wanted.column_names if name != "seconds"]
            assert found.select(names).to_pylist() == wanted.select(names).to_pylist()


def test_with_no_master_neither_java_nor_pyspark_is_needed(start, tmp_path):
    (tmp_path / "a.log").write_text("".join(site.logged(site.visits(300))))
    program = "import sys; sys.modules['pyspark'] = None; from krimp_spark.commands.cli import main; main()"
    finished = start(sys.executable, "-c", program, "run", "a.log", "--output", "out", JAVA_HOME="/nowhere")
    assert finished.returncode == 0, finished.stderr
    on_spark = start("krimp-spark", "run", "a.log", "--output", "out", "--master", "local", JAVA_HOME="/nowhere")
    assert "Spark needs Java" in on_spark.stderr


@pytest.mark.parametrize("master", [[], pytest.param(["--master", "local[1]"], marks=pytest.mark.jvm)])
def test_a_locale_that_is_not_utf8_changes_nothing(cli, start, tmp_path, master):
    (tmp_path / "städte/größe=s").mkdir(parents=True)
    rows = "".join(f"{row},{town},Süd\n" for row, town in enumerate(["Köln", "東京", "ß"] * 9))
    (tmp_path / "städte/größe=s/é.csv").write_text(f"nümmer,tøwn,räum\n{rows}", encoding="utf-8")
    (tmp_path / "é.toml").write_text('table.missing = ["ß"]', encoding="utf-8")
    words = "impute", tmp_path / "städte", "--id-column", "nümmer", "--config", tmp_path / "é.toml", "--method", "km"
    expected = cli.succeeds(*words)
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    finished = start("krimp-spark", *words, "--output", "ergébnis", *master, **locale)
    assert finished.returncode == 0, finished.stderr
    assert finished.stdout.splitlines()[:-1] == expected.printed.splitlines()[:-1]
    assert read_sorted(tmp_path / "ergébnis/data").sort_by("nümmer") == expected.read("data").sort_by("nümmer")


@pytest.mark.parametrize(
    ("options", "cause"),
    [(["--master", "local"], "a.log.gz is cut short or damaged"), (["--master", "nonsense"], "Spark did not start")],
)
@pytest.mark.jvm
def test_a_failure_in_the_jvm_prints_only_the_message(start, tmp_path, options, cause):
    (tmp_path / "a.log.gz").write_bytes(b"\x1f\x8b\x08\0\0\0\0\0\0\3\xcb")
    finished = start("krimp-spark", "sessionise", "a.log.gz", "--output", "out", *options)
    lines = [line for line in finished.stderr.splitlines() if not re.search(r"\(\d+ s[,)]", line)]  # not progress
    assert finished.returncode == 1
    assert cause in lines[0]
    assert len(lines) <= 2
    assert [path.name for path in tmp_path.iterdir()] == ["a.log.gz"]
