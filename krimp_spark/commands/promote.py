"""`promote`: a table and two models in; the one that fills the table better out."""

from krimp_spark.commands.recording import Job
from krimp_spark.errors import InputError
from krimp_spark.evaluation.methods import stored_model
from krimp_spark.evaluation.pipeline import Experiment, averaged_by_method
from krimp_spark.evaluation.sampling import draw_sample
from krimp_spark.evaluation.verdict import AIMS
from krimp_spark.impute.model_files import load_model, save_model
from krimp_spark.report.evaluation import promote_outcome
from krimp_spark.report.outcome import Outcome


def promote(job: Job) -> Outcome:
    """Both models face the same holes. They are judged on counts, or where there are no categories on numbers."""
    paths = job.settings.promote.model_dump()
    if not paths["candidate"]:
        raise InputError("There is no model to judge. Give --candidate the output folder of impute.")
    models = {name: load_model(job.locate(path)) for name, path in paths.items() if path}
    experiment = Experiment(draw_sample(job.table(), job.settings), job.settings)
    scores = averaged_by_method(experiment.trials({name: stored_model(model) for name, model in models.items()}))
    for name, why in experiment.failures.items():
        raise InputError(f"The {name} model cannot fill {job.sources[0]}. {why}")
    aim = next(aim for aim in AIMS if all(aim.score in own for own in scores.values()))
    winner = min(models, key=lambda name: aim.sign * scores[name][aim.score])
    save_model(models[winner], job.folder / "model")
    return promote_outcome(experiment, scores, aim, is_promoted=winner == "candidate")
