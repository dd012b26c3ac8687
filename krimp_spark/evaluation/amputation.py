"""Amputation: choosing observed cells to hide, and removing them from rows."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from krimp_spark.errors import InputError
from krimp_spark.evaluation.grid import HOLE, Grid, Legend
from krimp_spark.kernels.arrays import Flags, Floats, Ints, starts_of
from krimp_spark.settings.schema import EvaluateSettings
from krimp_spark.tables.numbers import Field, by_column, entries, hole_names

_HIGHEST_DEFAULT_RATE, _HIGHEST_CHANCE = 0.2, 0.9
_SECTIONS = _OUTAGES = 3


class Amputer:
    """Draws the cells to hide. A map's cells go one by one, and a set loses a third of its members, as in a gap.

    Under `mar`, the chances depend on one column, the anchor, which is never hidden.
    """

    def __init__(self, truth: Grid, legend: Legend, settings: EvaluateSettings) -> None:
        self.truth, self.legend, self.mechanism = truth, legend, settings.mechanism
        names = list(dict.fromkeys(legend.sources))
        for name in (*settings.columns, *filter(None, [settings.anchor])):
            if name not in names:
                raise InputError(f"Column '{name}' has no values to evaluate on. These have: {', '.join(names[:20])}.")
        self.may_hide = np.isin(legend.sources, settings.columns or names)
        self.anchor = self._anchor(settings.anchor) if self.mechanism == "mar" else None
        if self.anchor is not None:
            self.may_hide[self.anchor] = False
        if not self.may_hide.any():
            raise InputError("MAR hides a column depending on another, so it needs two. Use --mechanism mcar.")
        self.targets = list(dict.fromkeys(np.array(legend.sources)[self.may_hide].tolist()))
        self.rate = settings.rate or min(1 / len(self.targets), _HIGHEST_DEFAULT_RATE)

    def hidden(self, random: np.random.Generator) -> Flags:
        truth, sources = self.truth, np.array(self.legend.sources)
        is_member = np.pad(self.legend.is_member, (0, len(self.legend.fields)))
        hidden = np.zeros(truth.holes.shape, bool)
        for name, chances in zip(self.targets, self._chances(random).T, strict=True):
            places = np.flatnonzero((sources == name) & self.may_hide)
            if is_member[places[0]]:
                section = places[random.integers(min(_SECTIONS, len(places))) :: _SECTIONS]
                # A row with no member outside the section would have vanished whole.
                rest = np.setdiff1d(np.flatnonzero(sources == name), section)
                survives = (truth.codes[:, rest] == 1).any(axis=1)
                hidden[:, section] = ((random.random(truth.size) < chances) & survives)[:, None]
            else:
                hidden[:, places] = random.random((truth.size, len(places))) < chances[:, None]
        return hidden & ~truth.holes

    def _chances(self, random: np.random.Generator) -> Floats:
        """Return the chance that each row loses each target column."""
        n_rows, n_targets = self.truth.size, len(self.targets)
        if self.anchor is not None:  # section 6.2 of Vreeken and Siebes: a table of chances for each value of a class
            classes = self._classes(self.anchor)
            tables = random.dirichlet(np.ones(max(n_targets, 2)), classes.max() + 1)[:, :n_targets]
            chances = tables[classes] * self.rate / tables[classes].mean()
            return np.minimum(chances, max(_HIGHEST_CHANCE, self.rate))
        if self.mechanism == "block":  # each outage takes some columns together, for a stretch of consecutive rows
            length = round(self.rate * n_rows)
            firsts = random.integers(n_rows - length + 1, size=_OUTAGES)[random.permutation(n_targets) % _OUTAGES]
            since = np.arange(n_rows)[:, None] - firsts
            return ((since >= 0) & (since < length)).astype(float)
        return np.full((n_rows, n_targets), self.rate)

    def _anchor(self, name: str | None) -> int:
        """Return the anchor's column in the grid: by default the last categorical one, or else the last number."""
        legend = self.legend
        if name:
            return legend.sources.index(name)
        categories = np.flatnonzero(~legend.is_member).tolist()
        numbers = [len(legend.sizes) + at for at, field in enumerate(legend.fields) if field.key is None]
        is_free = [place for place in numbers + categories if not self.may_hide[place]]
        return (is_free or categories or numbers or [0])[-1]

    def _classes(self, place: int) -> Ints:
        if place < len(self.legend.sizes):
            return self.truth.codes[:, place] - HOLE
        values = self.truth.numbers[:, place - len(self.legend.sizes)]
        return np.searchsorted(np.nanquantile(values, [0.25, 0.5, 0.75]), values)


def without_cells(rows: pa.RecordBatch, hidden: Flags, legend: Legend) -> pa.RecordBatch:
    """Return the rows as the table would have them, had it lost the cells of their grid that are `hidden`."""
    columns, sources = dict(zip(rows.schema.names, rows.columns, strict=True)), np.array(legend.sources)
    for position, column in enumerate(legend.vocabulary.columns):
        if column.is_set and (own := hidden[:, sources == column.name]).any():
            members = legend.vocabulary.values_of(position)
            columns[column.name] = _without_members(rows[column.name], members, own)
            columns[column.companion] = _with_unknown(columns.get(column.companion), members, own)
    for name, _, keys in by_column(legend.fields):
        if keys is not None:
            columns[name] = _without_entries(rows[name], keys, hidden[:, sources == name])
    for name in set(legend.sources):
        if not pa.types.is_nested(columns[name].type):
            columns[name] = pc.if_else(hidden[:, sources == name].any(axis=1), None, columns[name])
    return pa.record_batch(columns)


def _is_hidden(owners: Ints, texts: pa.Array, names: pa.Array, hidden: Flags) -> Flags:
    """`hidden[row, i]` concerns `names[i]`. Return which of the texts, each in its owner's row, it flags."""
    places = pc.index_in(texts.cast(pa.string()), names).fill_null(-1).to_numpy()
    return (places >= 0) & hidden[owners, places]


def _without_members(sets: pa.Array, members: pa.Array, hidden: Flags) -> pa.Array:
    owners, values = np.repeat(np.arange(len(sets)), sets.value_lengths().fill_null(0)), sets.flatten()
    stays = ~_is_hidden(owners, values, members, hidden)
    starts = starts_of(np.bincount(owners[stays], minlength=len(sets)))
    return pa.ListArray.from_arrays(starts, values.filter(stays), mask=sets.is_null())


def _with_unknown(unknown: pa.Array | None, members: pa.Array, hidden: Flags) -> pa.Array:
    """Add the hidden members to each row's list of unknown ones."""
    earlier = None if unknown is None else unknown.cast(pa.list_(pa.string()))
    return hole_names([Field(name) for name in members.to_pylist()], hidden, earlier).cast(pa.list_(pa.string()))


def _without_entries(maps: pa.Array, keys: pa.Array, hidden: Flags) -> pa.Array:
    owners, their_keys, values = entries(maps)
    values = pc.if_else(_is_hidden(owners, their_keys, keys, hidden), None, values)
    return pa.MapArray.from_arrays(starts_of(np.bincount(owners, minlength=len(maps))), their_keys, values)
