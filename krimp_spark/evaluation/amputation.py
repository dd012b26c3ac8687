"""Choosing the observed cells to hide."""

import numpy as np

from krimp_spark.errors import InputError
from krimp_spark.evaluation.grid import HOLE, Grid, Legend
from krimp_spark.kernels.arrays import Flags, Floats, Ints
from krimp_spark.settings.schema import EvaluateSettings

_HIGHEST_DEFAULT_RATE, _HIGHEST_CHANCE = 0.2, 0.9
_SECTIONS = _OUTAGES = 3


class Hider:
    """A map's cells are hidden one by one. A set loses a whole section of its members, as in a gap."""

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
        """[row, target]"""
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
        """By default the last categorical column, where tables keep their class, or else the last number."""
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
