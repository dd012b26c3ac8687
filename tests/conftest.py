import json
import os
import sys
from typing import NamedTuple

# Kernels do not check their indexes in production. Workers inherit this, so they all do in tests.
os.environ["NUMBA_BOUNDSCHECK"] = "1"

import pytest
from click.testing import CliRunner
from pyspark.sql import SparkSession

from krimp_spark.commands.cli import main
from krimp_spark.commands.session import start_spark
from krimp_spark.settings.schema import SparkSettings


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    conf = {
        "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse")),
        "spark.sql.shuffle.partitions": 2,
        "spark.sql.execution.arrow.maxRecordsPerBatch": 700,  # so that small inputs span batches
    }
    session = start_spark("tests", SparkSettings(master="local[2]", conf=conf))
    yield session
    session.stop()


class Finished(NamedTuple):
    printed: str
    folder: object
    spark: SparkSession

    @property
    def manifest(self):
        return json.loads((self.folder / "manifest.json").read_text())

    def read(self, name):
        return self.spark.read.parquet(str(self.folder / name))


class CommandLine:
    """The real command line, in this process and on the tests' session."""

    def __init__(self, spark, folder):
        self.spark, self.folder = spark, folder

    def succeeds(self, *words, output="out", config=None):
        result = self._invoke(words, output, config)
        assert result.exit_code == 0, result.output
        return Finished(result.stdout, self.folder / output, self.spark)

    def fails(self, *words, output="out", config=None):
        """The message of a run that must fail briefly, and leave nothing new behind."""
        before = self._files()
        result = self._invoke(words, output, config)
        message = result.stderr.partition("Error: ")[2]
        assert result.exit_code == 1, result.output
        assert 0 < len(message) < 600
        assert self._files() == before
        return message

    def _files(self):
        return {p: p.is_file() and p.read_bytes() for p in self.folder.rglob("*") if p.name != "settings.toml"}

    def _invoke(self, words, output, config):
        options = ["--output", output if "://" in output else self.folder / output]
        if config is not None:
            (self.folder / "settings.toml").write_text(config)
            options += ["--config", self.folder / "settings.toml"]
        return CliRunner().invoke(main, [str(word) for word in (*words, *options)], catch_exceptions=False)


@pytest.fixture
def cli(spark, tmp_path):
    return CommandLine(spark, tmp_path)


@pytest.fixture
def fresh_environment():
    """For a process that starts its own Spark."""
    inherited = {key: value for key, value in os.environ.items() if not key.startswith("PYSPARK_")}
    return inherited | {"PATH": os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])}
