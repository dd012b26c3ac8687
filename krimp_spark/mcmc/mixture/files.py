"""A mixture on disk: its description for the model's JSON file, and its draws in a Parquet file, a row for each."""

from typing import Any

import numpy as np
import pyarrow as pa

from krimp_spark.mcmc.mixture.categories import Category, level_starts
from krimp_spark.mcmc.mixture.matching import Matching
from krimp_spark.mcmc.mixture.model import Mixture
from krimp_spark.mcmc.mixture.parameters import BY_LEVEL, CurveTerms, Draw, Regressions
from krimp_spark.mcmc.scales import Scale
from krimp_spark.storage.locations import Location
from krimp_spark.storage.model_files import read_part
from krimp_spark.storage.writing import write_part
from krimp_spark.tables.numbers import Field

_FIELDS, _DRAWS, _FITS = "_scales.parquet", "_mixture.parquet", ("straight", "curved")


def save_mixture(mixture: Mixture | None, folder: Location) -> dict[str, Any] | None:
    """Write the files, and return the description."""
    if mixture is None:
        return None
    unmatched = Matching(np.zeros(0), np.zeros(0))
    fields = [
        field._asdict() | scale._asdict() | mixture.matchings.get(place, unmatched)._asdict()
        for place, (field, scale) in enumerate(zip(mixture.fields, mixture.scales, strict=True))
    ]
    write_part(folder / _FIELDS, pa.Table.from_pylist(fields))
    draws = [
        {"log_weights": draw.log_weights, "log_factors": draw.log_factors.ravel(), "proposals": [draw.n_proposals]}
        | {f"{fit}_{name}": part.ravel() for fit in _FITS for name, part in getattr(draw, fit)._asdict().items()}
        for draw in mixture.draws
    ]
    write_part(folder / _DRAWS, pa.Table.from_pylist(draws))
    return {
        "categories": [each._asdict() for each in mixture.categories],
        "terms": {name: part.tolist() for name, part in mixture.terms._asdict().items()},
        "averaged": mixture.n_averaged,
    }


def load_mixture(about: dict[str, Any] | None, folder: Location) -> Mixture | None:
    if about is None:
        return None
    rows, categories = read_part(folder / _FIELDS).to_pylist(), [Category(**each) for each in about["categories"]]
    fields = [Field(row["column"], row["key"]) for row in rows]
    scales = [Scale(*(row[name] for name in Scale._fields)) for row in rows]
    matchings = {
        at: Matching(np.array(row["cuts"]), np.array(row["values"])) for at, row in enumerate(rows) if row["cuts"]
    }
    terms = CurveTerms(*map(np.array, about["terms"].values(), (int, int, int, float, float), strict=True))
    width, n_levels, stored = len(fields), level_starts(categories)[-1], read_part(folder / _DRAWS)
    draws = [
        _draw({name: np.array(stored[name][at].values) for name in stored.column_names}, width, n_levels)
        for at in range(len(stored))
    ]
    # The kernels trust these numbers.
    columns = np.append(terms.firsts, terms.seconds[terms.kinds != BY_LEVEL])
    places = np.concatenate([each.curved.predictors.ravel() for each in draws])
    if not (np.isin(columns, range(width)).all() and np.isin(places, range(1 + width + len(terms.kinds))).all()):
        raise ValueError("its files do not belong together")
    return Mixture(fields, scales, categories, terms, draws, about["averaged"], matchings)


def _draw(parts: dict[str, Any], width: int, n_levels: int) -> Draw:
    n_components = len(parts["log_weights"])
    shapes = (width, -1), (width,), (width, -1, n_components), (width, n_components), (n_levels, width)
    straight, curved = (
        Regressions(
            *(parts[f"{fit}_{name}"].reshape(shape) for name, shape in zip(Regressions._fields, shapes, strict=True))
        )
        for fit in _FITS
    )
    return Draw(
        parts["log_weights"],
        parts["log_factors"].reshape(n_levels, n_components),
        straight,
        curved,
        max(int(parts["proposals"][0]), 1),
    )
