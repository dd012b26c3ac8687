"""What the estimators and their models share: parameters, and saving in the layout that a Pipeline expects."""

import json
import time
from typing import Any, ClassVar, Self

import pyspark
from pyspark.ml import Model
from pyspark.ml.param import Param, Params
from pyspark.ml.util import MLReadable, MLReader, MLWritable, MLWriter
from pyspark.sql import SparkSession

from krimp_spark.api.common import settings_of
from krimp_spark.errors import InputError
from krimp_spark.settings.schema import Settings
from krimp_spark.storage.locations import Location
from krimp_spark.storage.publishing import publishing

_METADATA = "metadata/part-00000"


def parameter(name: str, about: str) -> Param[Any]:
    return Param(Params._dummy(), name, about)


class Stage(Params, MLWritable, MLReadable[Any]):
    """An estimator or a model. Each parameter overrides one setting, unless it is None."""

    idCol = parameter("idCol", "The column that tells rows apart.")
    seed = parameter("seed", "The same seed gives the same result.")
    categorical = parameter("categorical", "Columns to treat as categories.")
    ignore = parameter("ignore", "Columns to pass through.")
    missing = parameter("missing", "Values that stand for unknown.")
    settings = parameter("settings", "Any other settings, as a dict in the shape of the TOML file.")

    _SETTING_OF: ClassVar[dict[str, str]] = {
        "idCol": "table__id_column",
        "seed": "seed",
        "categorical": "table__categorical",
        "ignore": "table__ignore",
        "missing": "table__missing",
    }

    def __init__(self, **parameters: Any) -> None:
        super().__init__()
        self.setParams(**parameters)

    def setParams(self, **parameters: Any) -> Self:
        for name in parameters:
            if not isinstance(getattr(self, name, None), Param):
                known = ", ".join(each.name for each in self.params)
                raise TypeError(f"{type(self).__name__} has no parameter '{name}'. It has: {known}.")
        self._set(**parameters)
        self._settings()
        return self

    def write(self) -> MLWriter:
        return _Writer(self)

    @classmethod
    def read(cls) -> MLReader[Self]:
        return _Reader(cls)

    def _given(self) -> dict[str, Any]:
        return {each.name: value for each, value in self.extractParamMap().items()}

    def _settings(self) -> Settings:
        given = self._given()
        return settings_of(given.get("settings"), {key: given.get(name) for name, key in self._SETTING_OF.items()})

    def _save_fitted(self, folder: Location) -> None:
        """An estimator has nothing but its parameters."""

    def _load_fitted(self, folder: Location) -> None:
        """An estimator has nothing but its parameters."""


class _Writer(MLWriter):
    def __init__(self, stage: Stage) -> None:
        super().__init__()
        self.stage = stage

    def save(self, path: str) -> None:
        stage, folder = self.stage, _folder(path, self._sparkSession)
        metadata = {
            "class": f"krimp_spark.{type(stage).__name__}",
            "timestamp": round(1000 * time.time()),
            "sparkVersion": pyspark.__version__,
            "uid": stage.uid,
            "paramMap": stage._given(),
            "defaultParamMap": {},
        }
        content = json.dumps(metadata, default=str).encode()

        def check(place: Location) -> None:
            if place.exists() and not (self.shouldOverwrite and (place / _METADATA).exists()):
                raise InputError(
                    f"{place} exists. Choose a new path, or replace a model by write().overwrite().save()."
                )

        with publishing(folder, check=check) as (draft, _):
            stage._save_fitted(draft / "model")
            (draft / _METADATA).write(content)


class _Reader(MLReader[Any]):
    def __init__(self, kind: type[Stage]) -> None:
        super().__init__()
        self.kind = kind

    def load(self, path: str) -> Stage:
        """A model may also come from the output folder of its command."""
        folder, stage = _folder(path, self._sparkSession), self.kind()
        if (folder / _METADATA).exists() or not isinstance(stage, Model):
            metadata = json.loads((folder / _METADATA).read())
            if metadata["class"] != f"krimp_spark.{self.kind.__name__}":
                raise InputError(f"{folder} holds a {metadata['class']}. Load it with that class.")
            stage._resetUid(metadata["uid"])
            stage.setParams(**metadata["paramMap"])
        stage._load_fitted(folder)
        return stage


def _folder(path: str, session: SparkSession | None) -> Location:
    return Location.of(str(path), session or SparkSession.getActiveSession())
