"""A bounded sample of a table, as the grid that methods are evaluated on."""

from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from krimp_spark.arrays import Ints
from krimp_spark.engine.columns import require_columns
from krimp_spark.engine.table import Table
from krimp_spark.errors import InputError, TooLittleData
from krimp_spark.evaluation.grid import Grid, Legend
from krimp_spark.frames.encoding import IMPUTED, possibly_empty_encoding, with_companions
from krimp_spark.frames.numbers import candidates
from krimp_spark.logs.sessions import is_sessions
from krimp_spark.mcmc.fields import is_number, is_number_map
from krimp_spark.mcmc.roles import MAX_FIELDS, check_numbers, fields_of, is_too_long
from krimp_spark.mcmc.survey import Survey
from krimp_spark.progress import stage
from krimp_spark.settings import Settings

MOST_VALUES = 100  # of a column; the baselines' cost grows fast with more
_MOST_CELLS = 20_000_000


class Sampled(NamedTuple):
    truth: Grid
    order: Ints  # of the sample's rows in `truth`: by time for sessions, and else by id
    legend: Legend
    survey: Survey
    left_out: list[str]


def sampled(table: Table, settings: Settings) -> Sampled:
    require_columns(settings.evaluate.columns, table.columns, "--columns")
    if IMPUTED in table.columns:
        raise InputError("The table has been imputed, and filled values are no truth to score by. Give it as it was.")
    encoder = possibly_empty_encoding(table, settings.table, MOST_VALUES).encoder
    categorical = with_companions(table, encoder.vocabulary.columns)
    others = [name for name in candidates(table, settings)[0] if name not in categorical]
    width = len(others) + sum(
        MOST_VALUES if each.dataType.typeName() in ("array", "map") else 1 for each in table.schema
    )
    times = ["start"] if is_sessions(table.columns) and "start" in table.columns else []
    survey = _survey(
        table,
        list(dict.fromkeys(categorical + others + times)),
        settings,
        min(settings.evaluate.rows, _MOST_CELLS // width),
    )

    fields = []
    for name in others:
        cells = survey.sample[name]
        if (is_number(cells.type) or is_number_map(cells.type)) and not is_too_long(survey.extents[name]):
            check_numbers(survey, name)
            fields += fields_of(cells, name, settings.mcmc.max_keys)
    few_numbers = {name for name in categorical if is_number(survey.sample[name].type)}
    legend = Legend(encoder, fields[:MAX_FIELDS], few_numbers - set(settings.table.categorical))
    if not legend.sources:
        raise TooLittleData("The table has no categories, sets or numbers to hide.")
    left_out = [name for name in table.columns if name not in (*legend.sources, *categorical, table.id_column)]
    order = pc.sort_indices(survey.sample["start"] if times else survey.sample.columns[-1]).to_numpy()
    return Sampled(legend.grid(survey.sample, survey.keys).take(order), order, legend, survey, left_out)


def counterpart(table: Table, like: Sampled, settings: Settings, source: str) -> Grid:
    """The same rows of another version of the table."""
    require_columns(like.survey.extents, table.columns, f"the truth beside {source}")
    survey = _survey(table, list(like.survey.extents), settings, len(like.survey.keys))
    if survey.n_rows != like.survey.n_rows or not np.array_equal(survey.keys, like.survey.keys):
        raise InputError(f"{source} does not have the rows of the truth, each once and with the same id.")
    for field in like.legend.fields:
        check_numbers(survey, field.column)
    return like.legend.grid(survey.sample, survey.keys).take(like.order)


def _survey(table: Table, names: list[str], settings: Settings, n_rows: int) -> Survey:
    with stage("sample", "Sampling rows"):
        return Survey.gather(table.batches(names), settings.seed, n_rows)
