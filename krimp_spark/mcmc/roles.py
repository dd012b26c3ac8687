"""Which columns are modelled, which serve as predictors, and why the others are neither."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from krimp_spark.arrays import Flags
from krimp_spark.errors import InputError, TooLittleData
from krimp_spark.mcmc.condensed import triangular_factor
from krimp_spark.mcmc.fields import Field, entries, is_number, is_number_map, read_numbers
from krimp_spark.mcmc.layout import Layout, Levels, design_of
from krimp_spark.mcmc.scales import Scale, with_joint_powers
from krimp_spark.mcmc.survey import Survey
from krimp_spark.settings import Settings

MAX_FIELDS = 500
FULL_COVARIANCE_FIELDS = 60
LEAST_VALUES, LEAST_OF_A_LEVEL = 3, 10
LARGEST = 1e150  # squares must not overflow
_MOST_DISTINCT = 50
_INDICATORS, _LOW_RANK_INDICATORS = 100, 20
_NUMBER_LIKE = r"^\s*[-+]?[$€£]?(\d+([., ]\d{3})*([.,]\d*)?|\.\d+)([eE][-+]?\d+)?\s?%?\s*$"
_PLAIN_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"


class Roles(NamedTuple):
    layout: Layout
    rank: int  # 0 for a full covariance
    evidence: int  # the fewest sampled rows that any parameter rests on
    notes: dict[str, list[str]]  # what was done, and to which columns


def assign_roles(survey: Survey, settings: Settings) -> Roles:
    notes: dict[str, list[str]] = {}
    fields, categorical = _sort_columns(survey, settings, notes)
    numbers = read_numbers(survey.sample, fields)
    observed = ~np.isnan(numbers)
    least_together = int((observed.T.astype(float) @ observed).min())

    # A full covariance needs every pair of columns seen together, in more rows than a regression has terms.
    identified = least_together > len(fields) + 2
    is_narrow = len(fields) <= FULL_COVARIANCE_FIELDS and all(field.key is None for field in fields)
    if settings.mcmc.covariance == "full" and not identified:
        raise InputError(
            f"Column '{fields[observed.sum(axis=0).argmin()]}' and the others are observed together in too few rows "
            f'for a full covariance of {len(fields)} columns. Set mcmc.covariance to "auto".'
        )
    if settings.mcmc.covariance == "full" or (settings.mcmc.covariance == "auto" and identified and is_narrow):
        room = min(_INDICATORS, (least_together - len(fields)) // 5)
        levels = _levels(survey.sample, categorical, observed, room, notes)
        scales = _scales(survey, fields, settings)
        scales = with_joint_powers(scales, design_of(survey.sample, levels), numbers)
        return Roles(Layout(fields, scales, levels), 0, least_together, notes)

    levels = _levels(survey.sample, categorical, np.c_[observed.any(axis=1)], _LOW_RANK_INDICATORS, notes)
    cells_per_row = observed.sum() / observed.any(axis=1).sum()
    rank = int(np.clip(cells_per_row // 3, 1, 15))
    layout = Layout(fields, _scales(survey, fields, settings), levels)
    return Roles(layout, rank, int(observed.sum(axis=0).min()), notes)


def check_numbers(survey: Survey, name: str) -> None:
    """Refuse a column that should hold numbers, if it holds anything else."""
    cells, extent = survey.sample[name], survey.extents[name]
    if is_number(cells.type) or is_number_map(cells.type):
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


def _sort_columns(survey: Survey, settings: Settings, notes: dict[str, list[str]]) -> tuple[list[Field], list[str]]:
    named, fields, categorical = settings.mcmc.columns, [], []
    for name, extent in survey.extents.items():
        cells, why = survey.sample[name], ""
        is_numeric = (is_number(cells.type) or is_number_map(cells.type)) and name not in settings.table.categorical
        if name in named or (not named and name not in settings.table.categorical and _seems_numeric(cells)):
            check_numbers(survey, name)
            is_numeric = True
        if not extent.n_observed:
            why = "Left null, because there is no observed value to learn from"
        elif is_numeric and name not in named and extent.whole and 2**53 < extent.size <= LARGEST:
            why = "Not modelled (too long for measurements)"
        elif is_numeric and named and name not in named and not (survey.is_complete(name) and extent.size < LARGEST):
            why = "Not modelled (not among --columns, and not complete)"
        elif is_numeric and (found := fields_of(cells, name, settings.mcmc.max_keys)):
            fields += found
            if found[0].key is not None and len(found) < len(entries(cells)[1].unique()):
                why = f"Only the {len(found)} keys that are observed most often are filled"
        elif is_numeric:
            why = "Left null, because too few values are observed"
        elif pa.types.is_nested(cells.type) or len(cells.drop_null().unique()) > _MOST_DISTINCT:
            why = f"Not modelled (no numbers, nor at most {_MOST_DISTINCT} categories)"
        else:
            categorical.append(name)
            why = "" if survey.is_complete(name) else "Left null, because impute fills categories, and mcmc numbers"
        if why:
            notes.setdefault(why, []).append(name)

    if not fields:
        reasons = " ".join(f"{why}: {', '.join(names[:5])}." for why, names in notes.items())
        raise TooLittleData(f"The table has no numeric column with values to learn from. {reasons}".strip())
    if len(fields) > MAX_FIELDS:
        raise InputError(
            f"The table has {len(fields):,} numeric columns and map keys, and the limit is {MAX_FIELDS}. "
            "List some in table.ignore, or lower mcmc.max_keys."
        )
    return fields, categorical


def _seems_numeric(cells: pa.Array) -> bool:
    """Text does if most of it reads as numbers. Digits alone, throughout, are taken for codes."""
    if not pa.types.is_string(cells.type):
        return is_number(cells.type) or is_number_map(cells.type)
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


def _levels(
    sample: pa.RecordBatch, names: list[str], observed: Flags, room: int, notes: dict[str, list[str]]
) -> Levels:
    """The most frequent values in whose rows every column is seen often enough, less those that others imply.

    Null is a value like any other.
    """
    usable, references, left_out = [], {}, set()
    for name in names:
        counts = sample[name].cast(pa.string()).value_counts().to_pylist()
        ranked = sorted(((-each["counts"], each["values"]) for each in counts), key=_by_count_and_text)
        references[name] = ranked[0][1]
        seen = design_of(sample, {name: [value for _, value in ranked]})[:, 1:].T @ observed
        for (minus_count, value), least_seen in zip(ranked[1:], seen.min(axis=1), strict=True):
            if least_seen >= LEAST_OF_A_LEVEL:
                usable.append((minus_count, name, value))
            else:
                left_out.add(name)
    usable.sort(key=_by_count_and_text)
    left_out.update(name for _, name, _ in usable[room:])
    if left_out:
        notes["Categories with too little data count as the most frequent"] = sorted(left_out)

    levels = {name: [references[name], *(v for _, owner, v in usable[:room] if owner == name)] for name in names}
    design = design_of(sample, levels)
    is_new = iter(triangular_factor(design.T @ design).diagonal()[1:] > 0)
    levels = {name: [first, *(value for value in rest if next(is_new))] for name, (first, *rest) in levels.items()}
    return {name: values for name, values in levels.items() if len(values) > 1}


def _by_count_and_text(entry: tuple[Any, ...]) -> tuple[int, str]:
    return entry[0], str(entry)


def _scales(survey: Survey, fields: list[Field], settings: Settings) -> list[Scale]:
    """A map's keys share one scale, so that a rare key can learn from the others."""
    numbers, scales = read_numbers(survey.sample, fields), []
    for name in dict.fromkeys(field.column for field in fields):
        extent, bounds = survey.extents[name], settings.mcmc.bounds.get(name)
        if bounds and not bounds[0] <= extent.low <= extent.high <= bounds[1]:
            raise InputError(
                f"Column '{name}' runs from {extent.low:g} to {extent.high:g}, beyond its mcmc.bounds. "
                "Widen them, or make those cells null."
            )
        own = numbers[:, [field.column == name for field in fields]]
        scales += [Scale.of(own[~np.isnan(own)], extent, bounds, settings.mcmc.transform == "auto")] * own.shape[1]
    return scales
