"""spark-submit jobs/impute.py takes the arguments of `krimp-spark impute`."""

from krimp_spark.commands.cli import impute

if __name__ == "__main__":
    impute()
