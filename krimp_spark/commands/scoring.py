"""A quick evaluation for the report of `impute`, on rows that the command has already sampled."""

from contextlib import suppress

import pyarrow as pa

from krimp_spark.errors import InputError
from krimp_spark.partitions.progress import stage, timing
from krimp_spark.report.content import Section, Topic
from krimp_spark.settings.schema import EvaluateSettings, Settings
from krimp_spark.tables.table import KEY, Table
lazy from krimp_spark.evaluation.pipeline import Experiment, averaged_by_method
lazy from krimp_spark.evaluation.sampling import draw_sample
lazy from krimp_spark.report.evaluation import scores_section

_MOST_COLUMNS = 40  # with more, even a small sample takes long
_LEAST_MULTIPLE = 5  # of the scored rows; on a smaller table the scoring would take as long as the filling
_ADVICE = "To compare more methods on more rows, run krimp-spark evaluate on the same table."


def quick_scores(sample: pa.RecordBatch | None, settings: Settings) -> Section:
    """Hide some cells of a few rows, and score the method beside two plain ones. Each learns from the rest."""
    n_rows, method = settings.evaluate.report_rows, settings.impute.method
    if sample is not None and 0 < _LEAST_MULTIPLE * n_rows <= len(sample) and sample.num_columns <= _MOST_COLUMNS:
        rows = pa.table(sample[:n_rows]).drop_columns(KEY).append_column("(row)", [range(n_rows)])
        categorical = tuple(name for name in settings.table.categorical if name in rows.column_names)
        own = settings.model_copy(
            update={
                "evaluate": EvaluateSettings(methods=(method, "mode", "distribution"), repeats=1, min_support="5%"),
                "table": settings.table.model_copy(update={"categorical": categorical}),
            }
        )
        with stage("scores"), timing(is_apart=True), suppress(InputError):  # the result stands without them
            experiment = Experiment(draw_sample(Table.of(rows, "(row)"), own), own)
            scores = averaged_by_method(experiment.trials(experiment.named_methods()))
            about = (
                f"As a test, known values were hidden in {n_rows:,} rows, and filled by methods that had only those "
                f"rows to learn from. This run used {method}, and the others are plain rules to compare it with."
            )
            return scores_section(scores, experiment, [about, _ADVICE])
    about = "They were not scored in this run. To have that done, run krimp-spark evaluate on the same table."
    return Section(topic=Topic.SCORES, title="How did the methods score?", paragraphs=[about])
