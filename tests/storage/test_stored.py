"""What each released format version stored must open, and behave as it did."""

import json
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from chispa import assert_approx_df_equality
from command_line import read_sorted
from pyspark.ml import PipelineModel

from krimp_spark import KrimpImputerModel, McmcImputerModel
from krimp_spark.storage.locations import Location
from krimp_spark.storage.results import FORMAT_VERSION, whole_result


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def stored(request, tmp_path):
    return shutil.copytree(Path(__file__).parents[1] / f"stored/{request.param}", tmp_path / str(request.param))


def rounded(table):
    return json.loads(table.to_pandas().to_json(orient="records", double_precision=6))


@pytest.mark.parametrize(("command", "kind"), [("impute", KrimpImputerModel), ("mcmc", McmcImputerModel)])
def test_a_result_opens_and_its_model_fills_as_it_did(cli, stored, command, kind):
    again = cli.succeeds(command, stored / "table.parquet", "--model", stored / command)
    assert rounded(again.read("data")) == rounded(read_sorted(stored / command / "data"))
    assert whole_result(Location.of(str(stored / command)))["format_version"] == int(stored.name)
    assert kind.load(str(stored / command)).fitted


def test_sessions_are_filled_and_their_log_still_gives_them(cli, stored):
    then = read_sorted(stored / "sessionise/sessions")
    now = cli.succeeds("sessionise", stored / "access.log", "--config", stored / "gaps.toml", output="now")
    assert now.read("sessions").select(then.column_names).to_pylist() == then.to_pylist()
    filled = cli.succeeds("impute", stored / "sessionise")
    assert filled.column("data", "session_id") == then["session_id"].to_pylist()
    assert filled.manifest["counts"]["filled"] > 0


@pytest.mark.end_to_end
def test_a_saved_pipeline_fills_as_it_did(spark, stored):
    filled = PipelineModel.load(str(stored / "pipeline")).transform(spark.read.parquet(str(stored / "table.parquet")))
    assert filled.columns == pq.read_schema(stored / "pipeline-output.parquet").names
    then = spark.read.parquet(str(stored / "pipeline-output.parquet"))
    assert_approx_df_equality(filled.orderBy("row_id"), then.orderBy("row_id"), 1e-6, ignore_nullable=True)
