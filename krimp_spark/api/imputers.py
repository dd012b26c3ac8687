"""The imputers as `pyspark.ml` estimators. They take pandas, Polars and Arrow too, and then need no JVM."""

from typing import Any, ClassVar

from pyspark.ml import Estimator, Model

from krimp_spark.api.common import Frame, opened
from krimp_spark.api.filling import filled_by_impute, filled_by_mcmc
from krimp_spark.api.stages import Stage, parameter
from krimp_spark.errors import InputError
from krimp_spark.impute import model_files as krimp_models
from krimp_spark.impute.pipeline import impute
from krimp_spark.mcmc import model_files as mcmc_models
from krimp_spark.mcmc.model import NumberModel
from krimp_spark.mcmc.pipeline import mcmc
from krimp_spark.storage.locations import Location


class _KrimpStage(Stage):
    method = parameter("method", "weighted, km, kc or sc.")
    choice = parameter("choice", "balanced, likeliest or draw.")
    imputations = parameter("imputations", "How many completed copies of each row to give.")
    probabilities = parameter("probabilities", "Whether to add each filled value's probability.")
    minSupport = parameter("minSupport", "A number of rows, or a share such as '0.5%'.")

    _SETTING_OF: ClassVar[dict[str, str]] = Stage._SETTING_OF | {
        **{name: f"impute__{name}" for name in ("method", "choice", "imputations", "probabilities")},
        "minSupport": "krimp__min_support",
    }

    def _fill(self, dataset: Frame, model: krimp_models.TableModel | None) -> Any:
        with opened(dataset, self._settings()) as given:
            return filled_by_impute(given, model)


class KrimpImputer(_KrimpStage, Estimator["KrimpImputerModel"]):
    """Fills categories, sets and numbers, as the `impute` command does."""

    def fit_transform(self, dataset: Frame) -> Frame:
        """Fit on these rows and fill them. Unlike a model's `transform`, it balances by default."""
        return self._fill(dataset, None)

    def _fit(self, dataset: Frame) -> KrimpImputerModel:
        model = KrimpImputerModel(**self._given())
        with opened(dataset, self._settings()) as given:
            model.fitted = impute(given.table, given.settings).model_to_store()
        return model


class KrimpImputerModel(_KrimpStage, Model):
    fitted: krimp_models.TableModel

    def _transform(self, dataset: Frame) -> Any:
        return self._fill(dataset, self.fitted)

    def _save_fitted(self, folder: Location) -> None:
        krimp_models.save_model(self.fitted, folder)

    def _load_fitted(self, folder: Location) -> None:
        self.fitted = krimp_models.load_model(folder)


class _McmcStage(Stage):
    inputCols = parameter("inputCols", "The columns to fill.")
    imputations = parameter("imputations", "How many completed copies of each row to give.")
    transforms = parameter("transforms", "auto or none, for skewed columns.")
    chains = parameter("chains", "auto, shared or per-shard.")
    output = parameter("output", "data for draws; or mean or median, for one row each.")

    _SETTING_OF: ClassVar[dict[str, str]] = Stage._SETTING_OF | {
        "inputCols": "mcmc__columns",
        "imputations": "mcmc__imputations",
        "transforms": "mcmc__transform",
        "chains": "mcmc__chains",
    }

    def _fill(self, dataset: Frame, model: NumberModel | None) -> Any:
        name = self._given().get("output") or "data"
        if name not in ("data", "mean", "median"):
            raise InputError(f"The parameter output cannot be {name!r}. Give data, mean or median.")
        with opened(dataset, self._settings()) as given:
            return filled_by_mcmc(given, model, name)


class McmcImputer(_McmcStage, Estimator["McmcImputerModel"]):
    """Fills numbers several times over, as the `mcmc` command does."""

    def fit_transform(self, dataset: Frame) -> Frame:
        return self._fill(dataset, None)

    def _fit(self, dataset: Frame) -> McmcImputerModel:
        model = McmcImputerModel(**self._given())
        with opened(dataset, self._settings()) as given:
            model.fitted = mcmc(given.table, given.settings).model
        return model


class McmcImputerModel(_McmcStage, Model):
    fitted: NumberModel

    def _transform(self, dataset: Frame) -> Any:
        return self._fill(dataset, self.fitted)

    def _save_fitted(self, folder: Location) -> None:
        mcmc_models.save_model(self.fitted, folder)

    def _load_fitted(self, folder: Location) -> None:
        self.fitted = mcmc_models.load_model(folder)
