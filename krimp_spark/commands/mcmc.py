"""`mcmc`: a table with holes in its numbers in; M completed copies, their mean and median, and the model out."""

from krimp_spark.commands.recording import Job
from krimp_spark.errors import check_row_count
from krimp_spark.mcmc import pipeline
from krimp_spark.mcmc.model_files import load_model, save_model
from krimp_spark.partitions.progress import stage
from krimp_spark.report.numbers import mcmc_outcome
from krimp_spark.report.outcome import Outcome
from krimp_spark.storage.writing import write_tables


def mcmc(job: Job) -> Outcome:
    wanted = job.settings.mcmc
    model = load_model(job.locate(wanted.model)) if wanted.model else None
    result = pipeline.mcmc(job.table(model.categorical if model else ()), job.settings, model)
    with stage("fill", "Filling and writing the rows"):
        written = write_tables(job.engine, result.pieces(), result.outputs(), job.folder)
    for name, n_copies in {"data": wanted.imputations, "mean": 1, "median": 1}.items():
        check_row_count(written.n_rows[name], result.table.n_rows * n_copies, f"rows were written to {name}/")
    save_model(result.model, job.folder / "model")
    return mcmc_outcome(result, pipeline.imputed_earlier(result.table), is_fitted_here=model is None)
