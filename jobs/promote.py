"""spark-submit jobs/promote.py takes the arguments of `krimp-spark promote`."""

from krimp_spark.commands.cli import promote

if __name__ == "__main__":
    promote()
