"""spark-submit jobs/compress.py takes the arguments of `krimp-spark compress`."""

from krimp_spark.commands.cli import compress

if __name__ == "__main__":
    compress()
