"""spark-submit jobs/pool.py takes the arguments of `krimp-spark pool`."""

from krimp_spark.commands.cli import pool

if __name__ == "__main__":
    pool()
