"""spark-submit jobs/evaluate.py takes the arguments of `krimp-spark evaluate`."""

from krimp_spark.commands.cli import evaluate

if __name__ == "__main__":
    evaluate()
