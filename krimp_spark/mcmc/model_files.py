"""Models of numbers on disk. Readers of the Parquet folder see each column's scale."""

import numpy as np
import pyarrow as pa

from krimp_spark.mcmc.chains import Posterior
from krimp_spark.mcmc.donors import Donors
from krimp_spark.mcmc.layout import Layout
from krimp_spark.mcmc.mixture.files import load_mixture, save_mixture
from krimp_spark.mcmc.model import NumberModel
from krimp_spark.mcmc.normal import Parameters
from krimp_spark.mcmc.scales import Scale
from krimp_spark.storage.locations import Location
from krimp_spark.storage.model_files import VISIBLE, opened_model, read_part, write_about
from krimp_spark.storage.writing import write_part
from krimp_spark.tables.numbers import Field
from krimp_spark.tables.relations.relations import Relations

_ABOUT, _PARAMETERS, _DONORS = "_mcmc.json", "_parameters.parquet", "_donors.parquet"
_FIELD = [("column", pa.string()), ("key", pa.string())]
_SCALE = [(name, pa.from_numpy_dtype(kind)) for name, kind in Scale.__annotations__.items()]
_NUMBERS = pa.list_(pa.float64())


def save_model(model: NumberModel, folder: Location) -> None:
    layout, posterior = model.layout, model.posterior
    scales = [field._asdict() | scale._asdict() for field, scale in zip(layout.fields, layout.scales, strict=True)]
    write_part(folder / VISIBLE, pa.Table.from_pylist(scales, pa.schema(_FIELD + _SCALE)))
    parameters = [
        {name: part.ravel() for name, part in each._asdict().items()} for each in (posterior.mean, *posterior.draws)
    ]
    write_part(folder / _PARAMETERS, pa.Table.from_pylist(parameters))
    donors = [{"field": place, **each._asdict()} for place, each in model.donors.items()]
    schema = pa.schema([("field", pa.int64()), *((name, _NUMBERS) for name in Donors._fields)])
    write_part(folder / _DONORS, pa.Table.from_pylist(donors, schema))
    convergence = {"rhat": posterior.rhat, "effective_draws": posterior.effective_draws, "steps": posterior.steps}
    about = {"levels": layout.levels, "rank": model.rank, "shards": model.n_shards, "convergence": convergence}
    about |= {"mixture": save_mixture(model.mixture, folder), "relations": model.relations.as_json()}
    write_about(folder / _ABOUT, about | {"page_naming": model.page_naming})


def load_model(place: Location) -> NumberModel:
    with opened_model(place, _ABOUT, "mcmc") as (folder, about):
        rows = read_part(folder / VISIBLE).to_pylist()
        fields = [Field(row.pop("column"), row.pop("key")) for row in rows]
        layout = Layout(fields, [Scale(**row) for row in rows], about["levels"])
        stored, width = read_part(folder / _PARAMETERS), len(fields)
        mean, *draws = (
            Parameters(coefficients.reshape(layout.n_predictors, width), covariance.reshape(width, width))
            for coefficients, covariance in zip(*(stored[name].to_numpy() for name in Parameters._fields), strict=True)
        )
        donors = {
            row["field"]: Donors(*(np.array(row[name]) for name in Donors._fields))
            for row in read_part(folder / _DONORS).to_pylist()
        }
        if list(donors) != [place for place, scale in enumerate(layout.scales) if scale.from_donors]:
            raise ValueError("its files do not belong together")
        posterior = Posterior(mean, draws, **about["convergence"], traces={})
        mixture, relations = load_mixture(about.get("mixture"), folder), Relations.from_json(about.get("relations"))
        return NumberModel(
            layout, posterior, donors, about["rank"], about["shards"], mixture, relations, about.get("page_naming", 1)
        )
