"""A bounded sample of a table, as the grid that methods are evaluated on."""

from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from krimp_spark.engine.columns import require_columns
from krimp_spark.engine.table import Table
from krimp_spark.errors import InputError, TooLittleData
from krimp_spark.evaluation.grid import Grid, Legend
from krimp_spark.frames.encoding import IMPUTED, possibly_empty_encoding, with_companions
from krimp_spark.frames.numbers import candidates
from krimp_spark.kernels.arrays import Ints
from krimp_spark.logs.sessions.building import is_sessions
from krimp_spark.mcmc.roles import MAX_FIELDS, check_numbers, fields_of, is_too_long
from krimp_spark.partitions.progress import stage
from krimp_spark.settings.schema import Settings
from krimp_spark.tables.numbers import is_number, is_number_map
from krimp_spark.tables.profile import Profile

MOST_VALUES = 100  # of a column; the baselines' cost grows fast with more
_MOST_CELLS = 20_000_000


class Sampled(NamedTuple):
    truth: Grid
    order: Ints  # of the sample's rows in `truth`: by time for sessions, and else by id
    legend: Legend
    profile: Profile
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
    profile = _survey(
        table,
        list(dict.fromkeys(categorical + others + times)),
        settings,
        min(settings.evaluate.rows, _MOST_CELLS // width),
    )

    fields = []
    for name in others:
        cells = profile.sample[name]
        if (is_number(cells.type) or is_number_map(cells.type)) and not is_too_long(profile.extents[name]):
            check_numbers(profile, name)
            fields += fields_of(cells, name, settings.mcmc.max_keys)
    few_numbers = {name for name in categorical if is_number(profile.sample[name].type)}
    legend = Legend(encoder, fields[:MAX_FIELDS], few_numbers - set(settings.table.categorical))
    if not legend.sources:
        raise TooLittleData("The table has no categories, sets or numbers to hide.")
    left_out = [name for name in table.columns if name not in (*legend.sources, *categorical, table.id_column)]
    order = pc.sort_indices(profile.sample["start"] if times else profile.sample.columns[-1]).to_numpy()
    return Sampled(legend.grid(profile.sample, profile.keys).take(order), order, legend, profile, left_out)


def counterpart(table: Table, like: Sampled, settings: Settings, source: str) -> Grid:
    """The same rows of another version of the table."""
    require_columns(like.profile.extents, table.columns, f"the truth beside {source}")
    profile = _survey(table, list(like.profile.extents), settings, len(like.profile.keys))
    if profile.n_rows != like.profile.n_rows or not np.array_equal(profile.keys, like.profile.keys):
        raise InputError(f"{source} does not have the rows of the truth, each once and with the same id.")
    for field in like.legend.fields:
        check_numbers(profile, field.column)
    return like.legend.grid(profile.sample, profile.keys).take(like.order)


def _survey(table: Table, names: list[str], settings: Settings, n_rows: int) -> Profile:
    with stage("sample", "Sampling rows"):
        return Profile.gather(table.batches(names), settings.seed, n_rows)
