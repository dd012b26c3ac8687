"""What the product is measured against. Each forest imputer takes and gives a pandas DataFrame."""

import os
import subprocess
import warnings
from pathlib import Path

import duckdb
import miceforest
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
from pyspark.sql import SparkSession
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

ROUNDS, TREES = 3, 100
NORM = """
suppressMessages(library(norm))
x <- matrix(readBin(commandArgs(TRUE)[1], "double", 1e9), ncol = 7, byrow = TRUE)
x[is.nan(x)] <- NA
took <- system.time({
  prepared <- prelim.norm(x)
  rngseed(1)
  theta <- da.norm(prepared, em.norm(prepared, showits = FALSE), steps = 100)
  for (imputation in 1:5) {
    theta <- da.norm(prepared, theta, steps = 100)
    filled <- imp.norm(prepared, theta, x)
  }
})
cat(took[["elapsed"]], took[["user.self"]])
"""
# The simpler job: no agent is classified, no dwell measured, and no reject kept.
LINE = r'^(\S+) \S+ \S+ \[([^\]]+)\] "(\S+) ([^ ?"]+)[^"]*" (\d+) \S+ "[^"]*" "([^"]*)"'
FIELDS = "address", "logged", "method", "page", "status", "agent"
SESSIONS = """
with views as (
    select address, agent, page, {seconds} as time from requests
    where method in ('GET', 'POST') and status < '400' and not ({is_asset})
), marked as (
    select *, case when time - lag(time) over (partition by address, agent order by time) <= 1800 then 0 else 1 end
    as is_first from views
), numbered as (select *, sum(is_first) over (partition by address, agent order by time) as number from marked)
select min(time) as first, max(time) as last, count(*) as views, {pages} as pages
from numbered group by address, agent, number
"""
ASSET = "[.](js|css|png)$"


def missforest(holes: pd.DataFrame, seed: int) -> pd.DataFrame:
    """Stekhoven and Bühlmann's method on scikit-learn's forests, with categories as their codes."""
    values = {name: pd.factorize(holes[name], sort=True) for name in holes.select_dtypes(exclude="number")}
    table = holes.assign(**{name: np.where(codes < 0, np.nan, codes) for name, (codes, _) in values.items()})
    table = table.astype(float).fillna(
        {name: table[name].mode()[0] if name in values else table[name].mean() for name in table}
    )
    for name in list(holes.isna().sum().loc[lambda count: count > 0].sort_values().index) * ROUNDS:
        kind, lacks = RandomForestClassifier if name in values else RandomForestRegressor, holes[name].isna()
        forest, others = kind(TREES, max_features="sqrt", n_jobs=-1, random_state=seed), table.drop(columns=name)
        table.loc[lacks, name] = forest.fit(others[~lacks], table[name][~lacks]).predict(others[lacks])
    return table.assign(**{name: texts[table[name].astype(int)] for name, (_, texts) in values.items()})


def mice(holes: pd.DataFrame, seed: int, strategy: str = "normal") -> pd.DataFrame:
    texts = list(holes.select_dtypes(exclude="number"))
    with warnings.catch_warnings(action="ignore"):
        kernel = miceforest.ImputationKernel(
            holes.astype(dict.fromkeys(texts, "category")), mean_match_strategy=strategy, random_state=seed
        )
        kernel.mice(ROUNDS, num_threads=os.cpu_count())
        return kernel.complete_data().astype(dict.fromkeys(texts, object))


def fast_mice(holes: pd.DataFrame, seed: int) -> pd.DataFrame:
    """Draws categories from their predicted chances. Matching on them, the default, fails where a value is rare."""
    return mice(holes, seed, "fast")


def norm_seconds(rscript: str, table: Path, scratch: Path) -> list[float]:
    """R's norm, from data in memory to data in memory: wall and user seconds."""
    np.ascontiguousarray(pq.read_table(table).drop_columns("row_id").to_pandas()).tofile(scratch / "values")
    return [float(word) for word in subprocess.check_output([rscript, "-e", NORM, scratch / "values"]).split()]


def spark_sessions(spark: SparkSession, logs: Path, output: Path) -> None:
    fields = (f"regexp_extract(value, r'{LINE}', {at}) as {name}" for at, name in enumerate(FIELDS, 1))
    spark.read.text(str(logs)).selectExpr(*fields).createOrReplaceTempView("requests")
    seconds = "unix_timestamp(logged, 'dd/MMM/yyyy:HH:mm:ss Z')"
    query = SESSIONS.format(seconds=seconds, is_asset=f"page rlike '{ASSET}'", pages="collect_set(page)")
    spark.sql(query).write.mode("overwrite").parquet(str(output))


def duckdb_sessions(logs: Path, output: Path) -> None:
    lines = f"read_csv('{logs}/*', columns = {{'line': 'text'}}, delim = '\x01', quote = '', auto_detect = false)"
    seconds = "epoch(strptime(logged, '%d/%b/%Y:%H:%M:%S %z'))"
    query = SESSIONS.format(seconds=seconds, is_asset=f"regexp_matches(page, '{ASSET}')", pages="list(distinct page)")
    with duckdb.connect() as database:
        database.sql("set enable_progress_bar = false")
        database.sql(
            f"create view requests as select unnest(regexp_extract(line, '{LINE}', {list(FIELDS)})) from {lines}"
        )
        database.sql(query).write_parquet(str(output))
