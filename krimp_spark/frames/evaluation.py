"""A bounded sample of a table, as the grid that methods are evaluated on."""

from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from krimp_spark.engine.columns import quoted, require_columns
from krimp_spark.engine.tables import Table
from krimp_spark.errors import InputError, TooLittleData
from krimp_spark.evaluation.grid import Grid, Legend
from krimp_spark.frames.encoding import IMPUTED, keyed_batches, possibly_empty_encoding, with_companions
from krimp_spark.frames.numbers import candidates
from krimp_spark.frames.sessions import is_sessions
from krimp_spark.mcmc.fields import is_number, is_number_map
from krimp_spark.mcmc.roles import MAX_FIELDS, check_numbers, fields_of
from krimp_spark.mcmc.survey import Survey
from krimp_spark.progress import stage
from krimp_spark.settings import Settings

MOST_VALUES = 100  # of a column; the baselines' cost grows fast with more
_MOST_CELLS = 20_000_000
_ORDER = "order of the rows"


class Sampled(NamedTuple):
    truth: Grid  # in the order of time for sessions, and else of the ids
    legend: Legend
    survey: Survey
    left_out: list[str]


def sampled(table: Table, settings: Settings) -> Sampled:
    frame = table.frame
    require_columns(settings.evaluate.columns, frame.columns, "--columns")
    if IMPUTED in frame.columns:
        raise InputError("The table has been imputed, and filled values are no truth to score by. Give it as it was.")
    encoder = possibly_empty_encoding(table, settings.table, MOST_VALUES).encoder
    categorical = with_companions(frame, encoder.vocabulary.columns)
    others = [name for name in candidates(table, settings)[0] if name not in categorical]
    width = len(others) + sum(MOST_VALUES if kind.startswith(("array", "map")) else 1 for _, kind in frame.dtypes)
    survey = _survey(table, categorical + others, settings, min(settings.evaluate.rows, _MOST_CELLS // width))

    fields = []
    for name in others:
        cells = survey.sample[name]
        if is_number(cells.type) or is_number_map(cells.type):
            check_numbers(survey, name)
            fields += fields_of(cells, name, settings.mcmc.max_keys)
    legend = Legend(encoder, fields[:MAX_FIELDS])
    if not legend.sources:
        raise TooLittleData("The table has no categories, sets or numbers to hide.")
    left_out = [name for name in frame.columns if name not in (*legend.sources, *categorical, table.id_column)]
    return Sampled(_grid(survey, legend), legend, survey, left_out)


def counterpart(table: Table, like: Sampled, settings: Settings, source: str) -> Grid:
    """The same rows of another version of the table."""
    names = [name for name in like.survey.extents if name != _ORDER]
    require_columns(dict.fromkeys(like.legend.sources), table.frame.columns, f"the truth beside {source}")
    survey = _survey(table, names, settings, len(like.survey.keys))
    if survey.n_rows != like.survey.n_rows or not np.array_equal(survey.keys, like.survey.keys):
        raise InputError(f"{source} does not have the rows of the truth, each once and with the same id.")
    for field in like.legend.fields:
        check_numbers(survey, field.column)
    return _grid(survey._replace(sample=survey.sample.set_column(0, _ORDER, like.survey.sample[0])), like.legend)


def _survey(table: Table, names: list[str], settings: Settings, n_rows: int) -> Survey:
    order = quoted("start" if is_sessions(table.frame) and "start" in table.frame.columns else table.id_column)
    ordered = table._replace(frame=table.frame.withColumn(_ORDER, order))
    with stage("sample", "Sampling rows"):
        return Survey.gather(keyed_batches(ordered, [_ORDER, *names]), settings.seed, n_rows)


def _grid(survey: Survey, legend: Legend) -> Grid:
    return legend.grid(survey.sample, survey.keys).take(pc.sort_indices(survey.sample[_ORDER]).to_numpy())
