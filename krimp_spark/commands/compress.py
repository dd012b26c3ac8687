"""`compress`: a table in; its code table out."""

from krimp_spark.commands.recording import Job
from krimp_spark.impute.model_files import save_model
from krimp_spark.impute.pipeline import code_table_model
from krimp_spark.report.outcome import Outcome
from krimp_spark.report.patterns import compress_outcome


def compress(job: Job) -> Outcome:
    model, encoding = code_table_model(job.table(), job.settings)
    save_model(model, job.folder / "model")
    return compress_outcome(model, encoding)
