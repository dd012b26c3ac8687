"""spark-submit jobs/sessionise.py takes the arguments of `krimp-spark sessionise`."""

from krimp_spark.commands.cli import sessionise

if __name__ == "__main__":
    sessionise()
