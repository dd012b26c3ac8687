"""Spark may give a DataFrame's rows in other partitions, and in another order, each time that it is evaluated."""

import pytest
from chispa import assert_df_equality
from pyspark.sql import Window
from pyspark.sql import functions as F

from krimp_spark import KrimpImputer, McmcImputer

N_ROWS = 1500
SHAPES = {
    "repartition": lambda rows: rows.repartition("k"),
    "groupBy": lambda rows: rows.groupBy("serial").agg(*(F.first(name).alias(name) for name in rows.columns[1:])),
    "merge join": lambda rows: rows.drop("x").join(rows.select("serial", "x").hint("merge"), "serial"),
    "window": lambda rows: rows.withColumn("rank", F.rank().over(Window.partitionBy("k").orderBy("serial"))),
    "union": lambda rows: rows.where("k < 3").repartition(3).union(rows.where("k >= 3").distinct()),
}
IMPUTERS = {"krimp": KrimpImputer(method="kc"), "mcmc": McmcImputer(output="median")}


@pytest.fixture
def rows(spark):
    return spark.range(N_ROWS).selectExpr(
        "concat('row ', id) as serial",
        "id % 7 as k",
        "if(id % 5 = 0, null, concat('kind ', id % 3)) as kind",
        "if(id % 4 = 0, null, sin(id)) as x",
        "repeat(sha2(string(id), 256), 8) as wide",
    )


@pytest.fixture(params=["true", "false"], ids=["adaptive", "fixed"])
def adaptive(request, spark):
    """Adaptive execution joins partitions by their bytes, so it cuts a narrow selection otherwise than a wide one."""
    conf = {
        "enabled": request.param,
        "coalescePartitions.minPartitionSize": "1k",
        "advisoryPartitionSizeInBytes": "64k",
    }
    for key, value in conf.items():
        spark.conf.set(f"spark.sql.adaptive.{key}", value)
    spark.conf.set("spark.sql.shuffle.partitions", 4)
    yield
    spark.conf.set("spark.sql.shuffle.partitions", 2)
    for key in conf:
        spark.conf.unset(f"spark.sql.adaptive.{key}")


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("imputer", IMPUTERS)
def test_every_row_comes_back_once(rows, adaptive, shape, imputer):
    filled = IMPUTERS[imputer].fit_transform(SHAPES[shape](rows)).toPandas()
    assert sorted(filled.serial) == sorted(f"row {number}" for number in range(N_ROWS))
    assert filled["kind" if imputer == "krimp" else "x"].notna().all()


@pytest.mark.end_to_end
def test_the_result_rests_on_the_rows_and_not_on_their_partitions(rows):
    twice = rows.union(rows)
    one, other = (KrimpImputer().fit_transform(frame) for frame in (twice, twice.repartition(3, "k")))
    assert_df_equality(*(each.orderBy(each.columns) for each in (one, other)))
    assert one.count() == 2 * N_ROWS
