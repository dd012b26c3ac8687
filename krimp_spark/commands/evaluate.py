"""`evaluate`: a table in; how well each method refills what is hidden in it out."""

from krimp_spark.commands.recording import Job
from krimp_spark.evaluation.grid import Grid
from krimp_spark.evaluation.methods import stored_model
from krimp_spark.evaluation.pipeline import Experiment, scores_table
from krimp_spark.evaluation.sampling import draw_sample, same_rows
from krimp_spark.impute.model_files import load_model
from krimp_spark.report.evaluation import evaluate_outcome
from krimp_spark.report.outcome import Outcome
from krimp_spark.storage.writing import write_table


def evaluate(job: Job) -> Outcome:
    wanted, truth = job.settings.evaluate, draw_sample(job.table(), job.settings)
    experiment = Experiment(truth, job.settings)

    def version(source: str) -> Grid:
        return same_rows(job._replace(sources=[source]).table(), truth, job.settings, source)

    if wanted.holes and wanted.completed:
        trials = [experiment.given_trial(version(wanted.holes), version(wanted.completed))]
    else:
        stored = {"model": stored_model(load_model(job.locate(wanted.model)))} if wanted.model else {}
        trials = experiment.trials(experiment.named_methods() | stored)
    write_table(scores_table(trials), job.folder / "scores")
    return evaluate_outcome(experiment, trials)
