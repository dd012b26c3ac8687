"""`impute`: a table with holes in; the completed table and its model out."""

from operator import attrgetter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from krimp_spark.commands.quality import check_drift
from krimp_spark.commands.recording import Job
from krimp_spark.commands.scoring import quick_scores
from krimp_spark.errors import check_row_count
from krimp_spark.impute import pipeline
from krimp_spark.impute.model_files import TableModel, load_model, save_model
from krimp_spark.partitions.progress import stage
from krimp_spark.report.imputation import impute_outcome
from krimp_spark.report.outcome import Outcome
from krimp_spark.storage.writing import Output, Tally, write_tables


def impute(job: Job) -> Outcome:
    wanted = job.settings.impute
    model = load_model(job.locate(wanted.model)) if wanted.model else None
    result = pipeline.impute(job.table(text_columns=_text_columns(model) if model else ()), job.settings, model)
    check_drift(result.drift, job.settings.quality)
    with stage("fill", "Filling and writing the rows"):
        data, tally = Output(result.schema, lambda batch: [batch.rows]), Tally(attrgetter("filled_counts"), np.add, 0)
        written = write_tables(job.engine, result.filled(), {"data": data}, job.folder, tally)
    check_row_count(written.n_rows["data"], result.table.n_rows * wanted.imputations, "rows were written")
    save_model(result.model if model else result.model_to_store(), job.folder / "model")
    outcome = impute_outcome(result, written.total / wanted.imputations, is_fitted_here=model is None)
    if outcome.counts["filled"] and job.settings.evaluate.report_rows:
        outcome.sections.append(quick_scores(result.sample, job.settings))
    return outcome


def _text_columns(model: TableModel) -> list[str]:
    """Return the columns that a CSV must keep as text, though a day's file may hold only their numeric codes."""
    vocabulary, recoding = model.items.vocabulary, model.recoding
    categories = ((at, name) for at, (name, _) in recoding.table_columns(vocabulary) if name not in recoding.bins)
    return [name for at, name in categories if not _all_whole(recoding.values_of(vocabulary, at))]


def _all_whole(texts: pa.Array) -> bool:
    return not pc.match_substring_regex(texts, r"^(0|-?[1-9]\d{0,17})$").false_count
