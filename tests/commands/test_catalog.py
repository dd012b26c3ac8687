"""Daily results as one data set: in Spark's catalog, and in DuckDB."""

import duckdb
import pyarrow.parquet as pq
import pytest
from chispa import assert_df_equality
from examples import pets, server_logs

SETTINGS = 'logs.time_zone = "Asia/Tokyo"\n'


@pytest.fixture
def logs(tmp_path):
    (folder := tmp_path / "logs").mkdir()
    for name, lines in server_logs(2400, 2).items():
        (folder / name.replace("/", "-")).write_bytes(lines)
    return folder


def repair(cli, logs, first, last, *options, config=SETTINGS):
    window = "--from", f"2024-05-0{first}", "--until", f"2024-05-0{last + 1}"
    name = f"days/{first}" if first == last else "whole"
    return cli.succeeds("repair", logs, *window, *options, output=name, config=config)


def test_three_days_and_a_rerun_give_each_day_once(cli, spark, logs):
    spark.sql("CREATE DATABASE web")
    whole = repair(cli, logs, 2, 4)
    for day in (2, 3, 4, 3):
        repair(cli, logs, day, day, "--table-prefix", "web.")
    for name, folder in {"traffic": "traffic", "repaired_sessions": "sessions", "repaired_views": "views"}.items():
        expected = spark.read.parquet(str(whole.folder / folder))
        found = spark.sql(f"SELECT * EXCEPT (day) FROM web.{name}")
        assert_df_equality(*(each.orderBy(each.columns[:3]) for each in (found, expected)))
        assert [row[0] for row in spark.sql(f"SHOW PARTITIONS web.{name}").collect()] == [
            f"day=2024-05-0{day}" for day in (2, 3, 4)
        ]

    emptied = SETTINGS + "logs.campaigns = true\nlogs.ignore_paths = ['*']"  # with more columns, and no sessions
    repair(cli, logs, 3, 3, "--table-prefix", "web.", config=emptied)
    assert {row.day.day for row in spark.sql("SELECT day, utm_source FROM web.repaired_sessions").collect()} == {2, 4}


def test_a_table_without_days_is_replaced_whole_and_anothers_is_refused(cli, spark, logs, tmp_path):
    pq.write_table(pets(300)[1], table := tmp_path / "pets.parquet")
    for _ in range(2):
        cli.succeeds("impute", table, "--method", "kc", "--table-prefix", "pets_")
    assert spark.table("pets_filled").count() == 300
    spark.range(1).write.saveAsTable("their_filled")
    assert "did not create the table their_filled" in cli.fails("impute", table, "--table-prefix", "their_")
    assert "no database absent" in cli.fails("impute", table, "--table-prefix", "absent.")
    assert "whole days" in cli.fails("sessionise", logs, "--from", "2024-05-02T12:00", "--table-prefix", "web_")


def test_filled_sessions_keep_their_days_and_part_of_a_day_replaces_none(cli, spark, logs):
    window = "--from", "2024-05-02", "--until", "2024-05-03"
    day = cli.succeeds("sessionise", logs, *window, "--time-zone", "Asia/Tokyo", output="day")
    cli.succeeds("impute", day.folder, "--method", "kc", "--table-prefix", "tokyo_")
    assert [row[0] for row in spark.sql("SHOW PARTITIONS tokyo_filled").collect()] == ["day=2024-05-02"]
    cli.succeeds("sessionise", logs / "*01.log", "--table-prefix", "parts_", config=SETTINGS)
    n_sessions = spark.table("parts_sessions").count()
    with pytest.raises(AssertionError, match="only part of 2024-05-02"):
        cli.succeeds("sessionise", logs / "*02.log", "--table-prefix", "parts_", config=SETTINGS)
    assert spark.table("parts_sessions").count() == n_sessions


def test_duckdb_reads_the_daily_folders_as_one_table(cli, logs, tmp_path):
    whole = repair(cli, logs, 2, 4)
    for day in (2, 3, 4, 3):
        repair(cli, logs, day, day)
    found = duckdb.sql(f"SELECT * FROM '{tmp_path}/days/*/traffic/*.parquet'").fetchall()
    assert sorted(found, key=str) == sorted(whole.rows("traffic"), key=str)
