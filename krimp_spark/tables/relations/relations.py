"""Finding a table's relations in a sample of its rows, and imposing them on filled rows."""

from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from krimp_spark.kernels.arrays import Flags, Floats, Words
from krimp_spark.kernels.randomness import uniforms
from krimp_spark.partitions.interface import Partitions
from krimp_spark.tables.columns import with_columns
from krimp_spark.tables.numbers import Field, is_amount, read_numbers, with_numbers
from krimp_spark.tables.profile import Profile
from krimp_spark.tables.relations.equations import Equation, Numbers, find_equations
from krimp_spark.tables.relations.lookups import Lookup, find_lookups
from krimp_spark.tables.relations.orderings import Ordering, find_orderings, without_implied
from krimp_spark.tables.relations.solving import System, solve
from krimp_spark.tables.relations.unsampled import with_unsampled_keys
from krimp_spark.tables.steps import rounded, step_of
from krimp_spark.tables.times import are_local_midnights, is_moment, is_time, nearest_midnights

_FEW_VALUES = 10  # a column with no more is a rating or a flag, which stays within its observed range
_LOOKUP_STREAM = 1 << 22


class Domain(NamedTuple):
    """The values that a number may take when an equation or an ordering changes it."""

    lower: float | None
    upper: float | None
    step: float


class Relations(NamedTuple):
    equations: list[Equation]
    orderings: list[Ordering]
    lookups: list[Lookup]
    domains: dict[str, Domain]  # of the columns in the first two, in the order in which they are solved for
    midnights: list[str]  # timestamps with a zone that always stand for whole days

    @classmethod
    def none(cls) -> Relations:
        return cls([], [], [], {}, [])

    @classmethod
    def of(
        cls, sample: pa.RecordBatch, fillable: Collection[str], bounds: Mapping[str, tuple[float, float]]
    ) -> Relations:
        """Find the relations among a sample's columns that concern the `fillable` ones. Its last column is the id."""
        kinds = {field.name: field.type for field in list(sample.schema)[:-1] if not pa.types.is_nested(field.type)}
        numbers = _numbers(sample, [name for name, kind in kinds.items() if is_amount(kind) and name in fillable])
        units = np.array([(is_time(kinds[name]) + is_moment(kinds[name])) for name in numbers.names], int)
        equations, orderings = find_equations(numbers), find_orderings(numbers, units[:, None] == units)
        keys = [name for name, kind in kinds.items() if not pa.types.is_duration(kind)]
        lookups = list(find_lookups(sample.select(keys), fillable))
        used = {name for each in equations for name in each.factors} | {name for each in orderings for name in each[:2]}
        midnights = [name for name in kinds if name in fillable and are_local_midnights(sample[name])]
        return cls(equations, orderings, lookups, _domains(numbers, used, bounds), midnights)

    @classmethod
    def from_json(cls, stored: dict[str, Any] | None) -> Relations:
        """Models of format version 1 have none."""
        if stored is None:
            return cls.none()
        return cls(
            [Equation(**each) for each in stored["equations"]],
            [Ordering(**each) for each in stored["orderings"]],
            [Lookup(**each) for each in stored["lookups"]],
            {name: Domain(**each) for name, each in stored["domains"].items()},
            stored["midnights"],
        )

    def with_all_keys(self, profile: Profile, read: Callable[[list[str]], Partitions[pa.RecordBatch]]) -> Relations:
        """Extend the lookups from the profile's sample to the whole table, whose named columns `read` returns."""
        if profile.is_whole or not self.lookups:
            return self
        return self._replace(lookups=with_unsampled_keys(self.lookups, read(self._lookup_columns())))

    def _lookup_columns(self) -> list[str]:
        return [name for each in self.lookups for name in (each.key, *each.determined)]

    def as_json(self) -> dict[str, Any]:
        listed = {name: [each._asdict() for each in getattr(self, name)] for name in self._fields[:3]}
        domains = {name: each._asdict() for name, each in self.domains.items()}
        return listed | {"domains": domains, "midnights": self.midnights}

    def in_words(self) -> list[str]:
        pairs = [set(each.factors) for each in self.equations]
        lookups = [each for each in self.lookups if {each.key, *each.determined} not in pairs]
        return list(map(str, [*self.equations, *without_implied(self.orderings), *lookups]))

    def imposed(
        self, given: pa.RecordBatch, filled: pa.RecordBatch, keys: Words, is_mean: bool = False
    ) -> pa.RecordBatch:
        """Return `filled`, in which only cells that are null in `given` have changed.

        With `is_mean`, the fills are averages: they are not rounded, and are no keys to look up.
        """
        names = {*self.domains, *self.midnights, *self._lookup_columns()}
        is_open = {name: _is_null(given[name]) & ~_is_null(filled[name]) for name in names & set(given.schema.names)}
        if not any(flags.any() for flags in is_open.values()):
            return filled
        for name in self.midnights:
            if pa.types.is_timestamp(filled[name].type) and filled[name].type.tz:
                filled = _with_cells(filled, name, is_open[name], nearest_midnights(filled[name]))
        # An equation takes precedence, since it holds for keys that a lookup has never seen too.
        lookups = [each for each in self.lookups if each.key in is_open]
        in_equations = {name: is_open[name].copy() for each in self.equations for name in each.factors}
        for lookup in lookups:
            filled = _looked_up(lookup, filled, is_open)
        for place, lookup in enumerate([] if is_mean else lookups):
            filled = _with_suitable_keys(lookup, filled, is_open, uniforms(keys, _LOOKUP_STREAM + place))
            filled = _looked_up(lookup, filled, is_open)
        return self._solved(filled, is_open | in_equations, is_mean) if self.domains else filled

    def with_lookups(self, given: pa.RecordBatch, filled: pa.RecordBatch, keys: Words) -> pa.RecordBatch:
        """Impose only the lookups among categories, so that numbers can then be filled to suit them."""
        lookups = [
            each for each in self.lookups if each.key in given.schema.names and not is_amount(given[each.key].type)
        ]
        return Relations([], [], lookups, {}, []).imposed(given, filled, keys)

    def _solved(self, filled: pa.RecordBatch, is_open: dict[str, Flags], is_mean: bool) -> pa.RecordBatch:
        fields, system = [Field(name) for name in self.domains], self._system(is_mean)
        values, holes = read_numbers(filled, fields), np.column_stack([is_open[name] for name in self.domains])
        in_equation = (system.matrix[: system.n_equations, :-1] != 0).any(axis=0)
        needs_work = holes[:, in_equation].any(axis=1)
        for low, high, margin in self.orderings:
            needs_work |= values[:, fields.index(Field(low))] + margin > values[:, fields.index(Field(high))]
        rows = np.ascontiguousarray(values[needs_work])
        solve(system, rows, np.ascontiguousarray(holes[needs_work]))
        values[needs_work] = np.column_stack(list(map(rounded, rows.T, system.steps, strict=True)))
        return with_numbers(filled, fields, values, holes & needs_work[:, None])

    def _system(self, is_mean: bool) -> System:
        constraints = [(each.factors, each.constant) for each in self.equations]
        constraints += [({low: -1, high: 1}, -margin) for low, high, margin in self.orderings]
        for name, (lower, upper, _) in self.domains.items():
            constraints += [({name: sign}, -sign * end) for sign, end in ((1, lower), (-1, upper)) if end is not None]
        matrix = [[*(factors.get(name, 0) for name in self.domains), constant] for factors, constant in constraints]
        lowers, uppers, steps = np.array(list(self.domains.values()), float).T
        bounds = np.nan_to_num(lowers, nan=-np.inf), np.nan_to_num(uppers, nan=np.inf)
        return System(np.array(matrix, float), len(self.equations), *bounds, steps * (not is_mean))


def _numbers(sample: pa.RecordBatch, names: list[str]) -> Numbers:
    """Return the named columns, less those that are constant or that hold an infinity."""
    values = read_numbers(sample, [Field(name) for name in names])
    low, high = np.fmin.reduce(values, initial=np.inf), np.fmax.reduce(values, initial=-np.inf)
    is_kept = (low < high) & (np.maximum(-low, high) < 1e100)
    names, values = [name for name, kept in zip(names, is_kept, strict=True) if kept], values[:, is_kept]
    kinds = [sample[name].type for name in names]
    steps = np.array(list(map(step_of, values.T, kinds, strict=True)))
    precisions = np.array([2.0**-23 if pa.types.is_float32(kind) else 2.0**-50 for kind in kinds])
    return Numbers(names, values, steps, precisions * np.maximum(-low, high)[is_kept])


def _domains(numbers: Numbers, used: set[str], bounds: Mapping[str, tuple[float, float]]) -> dict[str, Domain]:
    """A column with a fine step and a wide spread is solved for first, since it takes up an error most easily."""
    domains = {}
    for at in np.lexsort([-np.nanstd(numbers.values, axis=0), numbers.steps]):
        if (name := numbers.names[at]) in used:
            seen = np.unique(numbers.values[~np.isnan(numbers.values[:, at]), at])
            natural = (seen[0], seen[-1]) if len(seen) <= _FEW_VALUES else (0 if seen[0] >= 0 else -np.inf, np.inf)
            lower, upper = (float(end) if np.isfinite(end) else None for end in bounds.get(name, natural))
            domains[name] = Domain(lower, upper, float(numbers.steps[at]))
    return domains


def _looked_up(lookup: Lookup, batch: pa.RecordBatch, is_open: dict[str, Flags]) -> pa.RecordBatch:
    """Set the open cells that a settled key determines, and flag them as settled in `is_open`."""
    entries = pc.if_else(is_open[lookup.key], None, lookup.entries(batch[lookup.key]))
    for name, values in lookup.determined.items():
        if is_open[name].any():
            cells = pa.array(values, pa.string()).cast(batch[name].type).take(entries)
            rows = is_open[name] & ~_is_null(cells)
            batch, is_open[name] = _with_cells(batch, name, rows, cells), is_open[name] & ~rows
    return batch


def _with_suitable_keys(
    lookup: Lookup, batch: pa.RecordBatch, is_open: dict[str, Flags], quantiles: Floats
) -> pa.RecordBatch:
    """Draw again the filled keys that contradict settled cells, and flag all keys as settled in `is_open`."""
    rows, is_open[lookup.key] = is_open[lookup.key], np.zeros(len(batch), bool)
    if not rows.any():
        return batch
    settled = {name: pc.if_else(is_open[name], None, batch[name]) for name in lookup.determined}
    entries = lookup.suiting(pc.if_else(rows, lookup.entries(batch[lookup.key]), None), settled, quantiles)
    keys = pa.array(lookup.values, pa.string()).cast(batch[lookup.key].type).take(entries)
    return _with_cells(batch, lookup.key, ~_is_null(keys), keys)


def _with_cells(batch: pa.RecordBatch, name: str, rows: Flags, cells: pa.Array) -> pa.RecordBatch:
    return with_columns(batch, {name: pc.if_else(rows, cells, batch[name])})


def _is_null(cells: pa.Array) -> Flags:
    return np.array(cells.is_null(nan_is_null=True))
