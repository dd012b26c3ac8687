"""`python -m krimp_spark` is the command line. This file is also one that spark-submit can run."""

from krimp_spark.commands.cli import main

if __name__ == "__main__":
    main(prog_name="krimp-spark")
