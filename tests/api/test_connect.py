"""The DataFrame interface over Spark Connect, which needs a process of its own."""

import subprocess
import sys

import pyarrow.parquet as pq
from chispa import assert_df_equality
from examples import free_port, pets

import krimp_spark
from krimp_spark.demo import site

SERVER = "org.apache.spark.sql.connect.service.SparkConnectServer"
CLIENT = """
import sys
from pyspark.sql import SparkSession
import krimp_spark

spark = SparkSession.builder.remote(f"sc://127.0.0.1:{sys.argv[1]}").getOrCreate()
assert "connect" in type(spark).__module__
table = spark.read.parquet("pets.parquet")
krimp_spark.KrimpImputer().fit(table).save("model")
krimp_spark.KrimpImputerModel.load("model").transform(table).write.parquet("filled")
krimp_spark.closed_itemsets(table, "5%").write.parquet("itemsets")
sessions = krimp_spark.sessionise(spark, "a.log")
sessions.write.parquet("sessions")
draws = krimp_spark.McmcImputer(imputations=2).fit_transform(sessions)
assert krimp_spark.pool(draws, lambda rows: (rows.count(), 1)).estimate == sessions.count()
assert len(krimp_spark.evaluate(table, ["mode"])) == 3
spark.stop()
"""


def test_connect_gives_what_a_classic_session_does(spark, fresh_environment, tmp_path):
    pq.write_table(pets(600, missing=0.1)[1], tmp_path / "pets.parquet")
    (tmp_path / "a.log").write_text("".join(site.logged(site.visits(300))))
    port = free_port()
    options = {"connect.grpc.binding.address": "127.0.0.1", "connect.grpc.binding.port": port, "ui.enabled": "false"}
    options |= {"sql.shuffle.partitions": 2, "log.level": "OFF"}
    command = [
        "spark-submit",
        "--master",
        "local[2]",
        *(f"--conf=spark.{key}={value}" for key, value in options.items()),
    ]
    place = {"env": fresh_environment | {"SPARK_LOCAL_IP": "127.0.0.1"}, "cwd": tmp_path}
    with subprocess.Popen([*command, "--class", SERVER], **place) as server:
        try:
            client = subprocess.run(
                [sys.executable, "-c", CLIENT, str(port)], capture_output=True, timeout=400, **place
            )
        finally:
            server.kill()
    assert client.returncode == 0, client.stderr.decode()[-3000:]

    table = spark.read.parquet(str(tmp_path / "pets.parquet"))
    expected = {
        "filled": krimp_spark.KrimpImputer().fit(table).transform(table),
        "itemsets": krimp_spark.closed_itemsets(table, "5%"),
        "sessions": krimp_spark.sessionise(spark, tmp_path / "a.log"),
    }
    for name, frame in expected.items():
        order = frame.columns[0]
        assert_df_equality(
            spark.read.parquet(str(tmp_path / name)).orderBy(order), frame.orderBy(order), ignore_nullable=True
        )
