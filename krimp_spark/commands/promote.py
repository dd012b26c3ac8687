"""`promote`: a table and two models in; the one that fills the table better out."""

from collections.abc import Sequence

from krimp_spark.commands.evaluate import score_tables
from krimp_spark.commands.outcome import Outcome
from krimp_spark.commands.reporting import table_lines
from krimp_spark.engine.files import Location
from krimp_spark.engine.krimp_models import load_model, save_model
from krimp_spark.engine.reading import read_table
from krimp_spark.errors import InputError
from krimp_spark.evaluation.trials import Experiment, averaged_by_method
from krimp_spark.evaluation.verdict import AIMS
from krimp_spark.frames.evaluation import sampled
from krimp_spark.frames.saved_models import as_method
from krimp_spark.report.content import Section
from krimp_spark.settings.schema import Settings


def promote(sources: Sequence[str], folder: Location, settings: Settings) -> Outcome:
    """Both face the same holes. They are judged on counts, or where there are no categories on numbers."""
    paths = {"candidate": settings.promote.candidate, "current": settings.promote.current}
    if not paths["candidate"]:
        raise InputError("There is no model to judge. Give --candidate the output folder of impute.")
    models = {name: load_model(Location.of(folder.spark, path)) for name, path in paths.items() if path}
    sample = sampled(read_table(folder.spark, sources[0], settings, measurements=True), settings)
    experiment = Experiment(sample.truth, sample.legend, settings)
    methods = {name: as_method(model, sample) for name, model in models.items()}
    scores = averaged_by_method(experiment.trials(methods))
    for name, why in experiment.failures.items():
        raise InputError(f"The {name} model cannot fill {sources[0]}. {why}")

    aim = next(aim for aim in AIMS if all(aim.score in own for own in scores.values()))
    winner = min(models, key=lambda name: aim.sign * scores[name][aim.score])
    save_model(models[winner], folder / "model")
    figures = "; ".join(f"the {name} model has {aim.wording.format(scores[name][aim.score])}" for name in models)
    verdict = f"{'Promoted the candidate' if winner == 'candidate' else 'Kept the current model'}: {figures}."
    tables = score_tables(scores, experiment)
    summary = [*(line for each in tables for line in (*table_lines(each.labels, each.rows, 1), "")), verdict]
    metrics = {"promoted": winner == "candidate", "scores": scores}
    return Outcome(summary, [], {}, metrics, [verdict], [Section(title="How well each model fills", exhibits=tables)])
