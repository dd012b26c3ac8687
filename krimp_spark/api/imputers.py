"""The imputers as `pyspark.ml` estimators. They take pandas DataFrames too, and then need no JVM."""

from typing import Any, ClassVar

from pyspark.ml import Estimator, Model

from krimp_spark.api.common import Frame, derived_from, opened
from krimp_spark.api.stages import Stage, parameter
from krimp_spark.commands.impute import unfilled_notes
from krimp_spark.commands.reporting import column_notes
from krimp_spark.engine import krimp_models, mcmc_models
from krimp_spark.engine.files import Location
from krimp_spark.errors import InputError
from krimp_spark.frames.encoding import IMPUTED
from krimp_spark.frames.imputation import Imputation, count_values, impute
from krimp_spark.frames.numbers import MultipleImputation, mcmc
from krimp_spark.mcmc.model import NormalModel
from krimp_spark.partitions.progress import log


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


class KrimpImputer(_KrimpStage, Estimator["KrimpImputerModel"]):
    """Fills categories, sets and numbers, as the `impute` command does."""

    def fit_transform(self, dataset: Frame) -> Frame:
        """Fit on these rows and fill them. Unlike a model's `transform`, it balances by default."""
        return _completed(dataset, impute(*opened(dataset, self._settings())))

    def _fit(self, dataset: Frame) -> "KrimpImputerModel":
        model = KrimpImputerModel(**self._given())
        model.fitted = impute(*opened(dataset, self._settings())).model
        return model


class KrimpImputerModel(_KrimpStage, Model):
    fitted: krimp_models.TableModel

    def _transform(self, dataset: Frame) -> Any:
        return _completed(dataset, impute(*opened(dataset, self._settings()), self.fitted))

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

    def _output(self, dataset: Frame, result: MultipleImputation) -> Any:
        name = self._given().get("output") or "data"
        if name not in result.tables:
            raise InputError(f"The parameter output cannot be {name!r}. Give data, mean or median.")
        for note in column_notes({why: names for why, names in result.notes.items() if why.startswith("Left null")}):
            log.warning(note)
        changed = dict.fromkeys([*(field.column for field in result.model.layout.fields), IMPUTED])
        return derived_from(dataset, result.table, result.source, result.tables[name], changed)


class McmcImputer(_McmcStage, Estimator["McmcImputerModel"]):
    """Fills numbers several times over, as the `mcmc` command does."""

    def fit_transform(self, dataset: Frame) -> Frame:
        return self._output(dataset, mcmc(*opened(dataset, self._settings())))

    def _fit(self, dataset: Frame) -> "McmcImputerModel":
        model = McmcImputerModel(**self._given())
        model.fitted = mcmc(*opened(dataset, self._settings())).model
        return model


class McmcImputerModel(_McmcStage, Model):
    fitted: NormalModel

    def _transform(self, dataset: Frame) -> Any:
        return self._output(dataset, mcmc(*opened(dataset, self._settings()), self.fitted))

    def _save_fitted(self, folder: Location) -> None:
        mcmc_models.save_model(self.fitted, folder)

    def _load_fitted(self, folder: Location) -> None:
        self.fitted = mcmc_models.load_model(folder)


def _completed(dataset: Frame, result: Imputation) -> Frame:
    counted, n_rows = (
        [name for name in result.encoding.left_out if name in result.encoding.profiles],
        result.plan.profile.n_rows,
    )
    present = count_values(result.table, counted).tolist() if counted else []
    with_holes = (name for name, count in zip(counted, present, strict=True) if count < n_rows)
    for note in (
        *unfilled_notes(result),
        *(f"Left null ({result.encoding.left_out[name]}): {name}." for name in with_holes),
    ):
        log.warning(note)
    changed = [name for name, _ in result.plan.model.vocabulary.columns]
    return derived_from(dataset, result.table, result.source(), result.data(), changed)
