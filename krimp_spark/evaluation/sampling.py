"""The bounded sample of a table that methods are evaluated on."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from krimp_spark.errors import InputError, TooLittleData
from krimp_spark.evaluation.grid import Grid, Legend
from krimp_spark.kernels.arrays import Ints
from krimp_spark.mcmc.roles import MAX_FIELDS, candidate_columns, check_numbers, fields_of
from krimp_spark.partitions.progress import stage
from krimp_spark.settings.schema import Settings
from krimp_spark.tables.columns import require_columns
from krimp_spark.tables.encoding import learn_encoding, with_companions
from krimp_spark.tables.numbers import is_number, is_number_map
from krimp_spark.tables.profile import Profile
from krimp_spark.tables.roles import IMPUTED, is_sessions
from krimp_spark.tables.table import KEY, Table

MOST_VALUES = 100  # of a column; the baselines' cost grows fast with more
_MOST_CELLS = 20_000_000


class TrueSample(NamedTuple):
    """Rows whose values are known, both as the table has them and as a grid of the cells that can be scored."""

    profile: Profile
    order: Ints  # of the profile's sample: by time for sessions, and else by id
    grid: Grid  # in that order
    legend: Legend
    left_out: list[str]

    @property
    def rows(self) -> pa.RecordBatch:
        """The grid's rows, with the table's own columns."""
        return self.profile.sample.take(self.order).drop_columns(KEY)


def draw_sample(table: Table, settings: Settings) -> TrueSample:
    require_columns(settings.evaluate.columns, table.columns, "--columns")
    if IMPUTED in table.columns:
        raise InputError("The table has been imputed, and filled values are no truth to score by. Give it as it was.")
    encoder = learn_encoding(table, settings.table, MOST_VALUES).encoder
    categorical = with_companions(table, encoder.vocabulary.columns)
    others = [name for name in candidate_columns(table, settings)[0] if name not in categorical]
    ruling = [name for condition in settings.table.applies_when.values() for name in condition]
    times = ["start"] if is_sessions(table.columns) and "start" in table.columns else []
    names = [name for name in table.columns if name in (*categorical, *others, *ruling, *times)]
    width = len(others) + sum(MOST_VALUES if pa.types.is_nested(kind) else 1 for kind in table.schema.types)
    profile = _profile(table, names, settings, min(settings.evaluate.rows, _MOST_CELLS // width))
    fields = []
    for name in others:
        cells = profile.sample[name]
        if (is_number(cells.type) or is_number_map(cells.type)) and not profile.extents[name].is_too_long:
            check_numbers(profile, name)
            fields += fields_of(cells, name, settings.mcmc.max_keys)
    legend = Legend(encoder, fields[:MAX_FIELDS])
    if not legend.sources:
        raise TooLittleData("The table has no categories, sets or numbers to hide.")
    left_out = [name for name in table.columns if name not in (*legend.sources, *categorical, table.id_column)]
    order = pc.sort_indices(profile.sample["start" if times else KEY]).to_numpy()
    return TrueSample(profile, order, legend.grid(profile.sample).take(order), legend, left_out)


def same_rows(table: Table, truth: TrueSample, settings: Settings, name: str) -> Grid:
    """Return the sampled rows as another version of the table has them. Messages call that version `name`."""
    require_columns(truth.profile.extents, table.columns, f"the truth beside {name}")
    profile = _profile(table, list(truth.profile.extents), settings, len(truth.profile.keys))
    if profile.n_rows != truth.profile.n_rows or not np.array_equal(profile.keys, truth.profile.keys):
        raise InputError(f"{name} does not have the rows of the truth, each once and with the same id.")
    for field in truth.legend.fields:
        check_numbers(profile, field.column)
    return truth.legend.grid(profile.sample).take(truth.order)


def _profile(table: Table, names: list[str], settings: Settings, n_rows: int) -> Profile:
    with stage("sample", "Sampling rows"):
        return Profile.gather(table.batches(names), settings.seed, n_rows)
