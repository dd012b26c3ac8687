"""spark-submit jobs/repair.py takes the arguments of `krimp-spark repair`."""

from krimp_spark.commands.cli import repair

if __name__ == "__main__":
    repair()
