"""Which columns are modelled, which serve as predictors, and why the others are neither."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from krimp_spark.errors import InputError, TooLittleData
from krimp_spark.kernels.arrays import Flags
from krimp_spark.kernels.spellings import merged_spellings
from krimp_spark.mcmc.layout import Layout, Levels, design_of
from krimp_spark.mcmc.scales import Scale, to_model, with_joint_powers
from krimp_spark.mcmc.structure import Structure
from krimp_spark.settings.schema import Settings
from krimp_spark.tables.columns import require_columns
from krimp_spark.tables.numbers import Field, by_column, entries, is_amount, is_number_map, read_numbers
from krimp_spark.tables.profile import LARGEST, Profile
from krimp_spark.tables.roles import DERIVED_FROM_PAGES, IMPUTED, Omission, Remark, is_plain_scalar, is_sessions
from krimp_spark.tables.table import Table

MAX_FIELDS = 500
FULL_COVARIANCE_FIELDS = 100
LEAST_VALUES, LEAST_OF_A_LEVEL = 3, 5
_MOST_DISTINCT, _FEW_KEYS = 50, 3
_INDICATORS, _LOW_RANK_INDICATORS = 100, 20
_NUMBER_LIKE = r"^\s*[-+]?[$€£]?(\d+([., ]\d{3})*([.,]\d*)?|\.\d+)([eE][-+]?\d+)?\s?%?\s*$"
_PLAIN_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_CATEGORY = Remark("Left null, because impute fills categories, and mcmc numbers", is_routine=True, leaves_nulls=True)

Remarks = dict[Remark, list[str]]  # each with the columns that it is about


class Roles(NamedTuple):
    layout: Layout
    structure: Structure
    categorical: list[str]
    remarks: Remarks


def candidate_columns(table: Table, settings: Settings) -> tuple[list[str], Remarks]:
    """Return the columns whose type allows them to be numbers or predictors, and why the others are left out."""
    named, names, remarks = settings.mcmc.columns, [], Remarks()
    require_columns(named, table.columns, "--columns")
    require_columns(settings.mcmc.bounds, table.columns, "mcmc.bounds")
    for name, kind in zip(table.columns, table.schema.types, strict=True):
        if name in (table.id_column, IMPUTED):
            why = Omission.ID
        elif name in settings.table.ignore:
            why = Omission.IGNORED
        elif is_sessions(table.columns) and name in DERIVED_FROM_PAGES and name not in ("dwell", *named):
            why = Omission.DERIVED
        elif is_plain_scalar(kind) or is_number_map(kind):
            names.append(name)
            continue
        else:
            why = Omission.OTHER_TYPE
        if name in named:
            raise InputError(f"--columns names '{name}', which cannot be modelled ({why.value}).")
        if why is not Omission.ID:
            remarks.setdefault(why.remark, []).append(name)
    return names, remarks


def assign_roles(profile: Profile, settings: Settings) -> Roles:
    """Decide from the profile which columns are filled and which only predict, and choose scales and a covariance."""
    remarks: Remarks = {}
    fields, categorical = _sort_columns(profile, settings, remarks)
    is_full = _have_full_covariance(fields, ~np.isnan(read_numbers(profile.sample, fields)), settings.mcmc.covariance)
    fields, n_full = [fields[at] for at in np.argsort(~is_full, kind="stable")], int(is_full.sum())
    room = min(_INDICATORS if is_full.all() else _LOW_RANK_INDICATORS, len(profile.keys) // 5)
    levels = _levels(profile.sample, categorical, room, remarks)

    design, numbers = design_of(profile.sample, levels), read_numbers(profile.sample, fields)
    scales = _scales(profile, fields, settings)
    if n_full:
        scales[:n_full] = with_joint_powers(scales[:n_full], design, numbers[:, :n_full])
    scales = [
        scale if column in settings.mcmc.bounds else scale.tamed(profile.extents[column])
        for (column, _), scale in zip(fields, scales, strict=True)
    ]
    structure = Structure.of(design, to_model(scales, numbers), n_full)
    return Roles(Layout(fields, scales, levels), structure, categorical, remarks)


def _have_full_covariance(fields: list[Field], observed: Flags, wanted: str) -> Flags:
    """Return which fields get a full covariance: all but sparse maps, unless they are too many for the rows."""
    if wanted != "auto":
        return np.full(len(fields), wanted == "full")
    is_full = np.ones(len(fields), bool)
    for _, place, keys in by_column(fields):
        is_full[place] = keys is None or len(keys) <= _FEW_KEYS or observed[:, place].mean() >= 0.5
    return is_full & (is_full.sum() <= min(FULL_COVARIANCE_FIELDS, max(len(observed) // 2, _FEW_KEYS)))


def check_numbers(profile: Profile, name: str) -> None:
    """Refuse a column that should hold numbers, if it holds anything else."""
    cells, extent = profile.sample[name], profile.extents[name]
    if is_amount(cells.type) or is_number_map(cells.type):
        if extent.size > LARGEST:
            value = extent.high if extent.high > LARGEST else extent.low
            raise InputError(
                f"Column '{name}' holds {value}, and no model can take an infinite value or one beyond {LARGEST}. "
                "Make such cells null, or list the column in table.ignore."
            )
    elif extent.n_observed:
        texts = cells.drop_null().cast(pa.string()) if pa.types.is_string(cells.type) else pa.array([], pa.string())
        odd = texts.filter(pc.invert(pc.match_substring_regex(texts, _PLAIN_NUMBER)))
        fault = f"holds text such as {odd[0].as_py()[:40]!r}" if len(odd) else f"is stored as {cells.type}"
        raise InputError(
            f"Column '{name}' should hold numbers, but {fault}. Give it plain numbers, with empty cells for the "
            "unknown. If it is no measurement, list it in table.categorical or table.ignore."
        )


def _sort_columns(profile: Profile, settings: Settings, remarks: Remarks) -> tuple[list[Field], list[str]]:
    named, fields, categorical = settings.mcmc.columns, [], []
    for name, extent in profile.extents.items():
        cells, why = profile.sample[name], None
        is_numeric = (is_amount(cells.type) or is_number_map(cells.type)) and name not in settings.table.categorical
        if name in named or (not named and name not in settings.table.categorical and _seems_numeric(cells)):
            check_numbers(profile, name)
            is_numeric = True
        if not extent.n_observed:
            why = Remark("Left null, because there is no observed value to learn from", leaves_nulls=True)
        elif is_numeric and name not in named and extent.is_too_long:
            why = Remark("Not modelled (too long for measurements)")
        elif is_numeric and named and name not in named and not (profile.is_complete(name) and extent.size < LARGEST):
            why = Remark("Not modelled (not among --columns, and not complete)")
        elif is_numeric and (found := fields_of(cells, name, settings.mcmc.max_keys)):
            fields += found
            if found[0].key is not None and len(found) < len(entries(cells)[1].unique()):
                why = Remark(f"Only the {len(found)} keys that are observed most often are filled")
        elif is_numeric:
            why = Remark("Left null, because too few values are observed", leaves_nulls=True)
        elif pa.types.is_nested(cells.type) or len(cells.drop_null().unique()) > _MOST_DISTINCT:
            why = Remark(f"Not modelled (no numbers, nor at most {_MOST_DISTINCT} categories)")
        else:
            categorical.append(name)
            why = None if profile.is_complete(name) else _CATEGORY
        if why:
            remarks.setdefault(why, []).append(name)

    if not fields:
        reasons = " ".join(f"{why.text}: {', '.join(names[:5])}." for why, names in remarks.items())
        raise TooLittleData(f"The table has no numeric column with values to learn from. {reasons}".strip())
    if len(fields) > MAX_FIELDS:
        raise InputError(
            f"The table has {len(fields):,} numeric columns and map keys, and the limit is {MAX_FIELDS}. "
            "List some in table.ignore, or lower mcmc.max_keys."
        )
    return fields, categorical


def _seems_numeric(cells: pa.Array) -> bool:
    """Whether a column is meant to hold numbers. Text is if most of it reads as numbers, but digits alone are codes."""
    if not pa.types.is_string(cells.type):
        return is_amount(cells.type) or is_number_map(cells.type)
    texts = cells.drop_null()
    are_codes = pc.match_substring_regex(texts, r"^\d+$").false_count == 0
    return not are_codes and pc.match_substring_regex(texts, _NUMBER_LIKE).true_count > len(texts) / 2


def fields_of(cells: pa.Array, name: str, max_keys: int) -> list[Field]:
    if not is_number_map(cells.type):
        return [Field(name)] if pc.is_null(cells, nan_is_null=True).false_count >= LEAST_VALUES else []
    _, keys, values = entries(cells)
    counts = keys.filter(pc.invert(pc.is_null(values, nan_is_null=True))).value_counts()
    ranked = sorted((-each["counts"], each["values"]) for each in counts.to_pylist())
    return [Field(name, key) for minus_count, key in ranked[:max_keys] if -minus_count >= LEAST_VALUES]


def _levels(sample: pa.RecordBatch, names: list[str], room: int, remarks: Remarks) -> Levels:
    """Each column's most frequent value, and then as many of the others as have room. Null is one of them."""
    levels, others = {}, []
    for name in names:
        counts = {each["values"]: each["counts"] for each in sample[name].cast(pa.string()).value_counts().to_pylist()}
        nulls = [(-counts.pop(None), name, None)] if None in counts else []
        texts = [(-count, name, text) for text, count in merged_spellings(counts).items()]
        first, *rest = sorted([*nulls, *texts], key=_by_count_and_text)
        levels[name] = [first[2]]
        others += rest
    left_out = set()
    for place, (minus_count, name, value) in enumerate(sorted(others, key=_by_count_and_text)):
        if place < room and -minus_count >= LEAST_OF_A_LEVEL:
            levels[name].append(value)
        else:
            left_out.add(name)
    if left_out:
        remarks[Remark("The rarest categories count as the most frequent one")] = sorted(left_out)
    return {name: values for name, values in levels.items() if len(values) > 1}


def _by_count_and_text(entry: tuple[Any, ...]) -> tuple[int, str]:
    return entry[0], str(entry)


def _scales(profile: Profile, fields: list[Field], settings: Settings) -> list[Scale]:
    """A map's keys share one scale, so that a rare key can learn from the others."""
    numbers, scales = read_numbers(profile.sample, fields), []
    for name in dict.fromkeys(field.column for field in fields):
        extent, bounds = profile.extents[name], settings.mcmc.bounds.get(name)
        if bounds and not bounds[0] <= extent.low <= extent.high <= bounds[1]:
            raise InputError(
                f"Column '{name}' runs from {extent.low:g} to {extent.high:g}, beyond its mcmc.bounds. "
                "Widen them, or make those cells null."
            )
        own = numbers[:, [field.column == name for field in fields]]
        kind, may_transform = profile.sample[name].type, settings.mcmc.transform == "auto"
        scales += [Scale.of(own[~np.isnan(own)], kind, extent, bounds, may_transform)] * own.shape[1]
    return scales
