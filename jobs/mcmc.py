"""spark-submit jobs/mcmc.py takes the arguments of `krimp-spark mcmc`."""

from krimp_spark.commands.cli import mcmc

if __name__ == "__main__":
    mcmc()
