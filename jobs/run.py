"""spark-submit jobs/run.py takes the arguments of `krimp-spark run`."""

from krimp_spark.commands.cli import run

if __name__ == "__main__":
    run()
