"""spark-submit jobs/mine.py takes the arguments of `krimp-spark mine`."""

from krimp_spark.commands.cli import mine

if __name__ == "__main__":
    mine()
