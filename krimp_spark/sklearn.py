"""The imputers as scikit-learn transformers. They need no JVM, and add no row and no column."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, Self

import pandas as pd
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from krimp_spark.api.common import Opened, is_frame, opened, settings_of
from krimp_spark.api.filling import filled_by_impute, filled_by_mcmc
from krimp_spark.errors import InputError
from krimp_spark.impute.pipeline import impute
from krimp_spark.mcmc.pipeline import mcmc
from krimp_spark.mcmc.roles import LEAST_VALUES
from krimp_spark.settings.schema import Settings

__all__ = ["KrimpImputer", "McmcImputer"]

Columns = Sequence[str | int] | None


class _Imputer(OneToOneFeatureMixin, TransformerMixin, BaseEstimator, ABC):
    """A DataFrame comes back as the same kind with its own types, and anything else as an array."""

    categorical: Columns
    ignore: Columns
    random_state: int
    settings: Mapping[str, Any] | None
    _LEAST_ROWS = 1  # to fit on

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn from the rows of `X`. `y` is ignored."""
        with opened(self._as_frame(X, reset=True), self._settings(), by_content=True) as given:
            self.model_ = self._fitted(given)
        return self

    def transform(self, X: Any) -> Any:
        """Return `X` with its holes filled. A row's result depends on that row alone."""
        check_is_fitted(self)
        with opened(self._as_frame(X, reset=False), self._settings(), by_content=True) as given:
            filled = self._filled(given)
        return filled if is_frame(X) else filled.to_numpy()

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _as_frame(self, X: Any, reset: bool) -> Any:
        """Columns are matched by position, so an array may follow a DataFrame, as it may in any transformer."""
        if is_frame(X):
            validate_data(self, X, reset=reset, skip_check_array=True)
            if reset:
                self._names = list(map(str, X.column_names if hasattr(X, "column_names") else X.columns))
            if not isinstance(X, pd.DataFrame) or list(map(str, X.columns)) == self._names:
                return X
            return X.set_axis(self._names, axis=1)
        cells = validate_data(
            self,
            X,
            reset=reset,
            dtype=None,
            ensure_all_finite="allow-nan",
            ensure_min_samples=self._LEAST_ROWS if reset else 1,
        )
        if reset:
            self._names = [f"x{place}" for place in range(cells.shape[1])]
        return pd.DataFrame(cells, columns=self._names).infer_objects()

    def _settings(self) -> Settings:
        def named(columns: Columns) -> list[str] | None:
            return (
                None if columns is None else [each if isinstance(each, str) else self._names[each] for each in columns]
            )

        overrides = {
            "seed": self.random_state,
            "table__categorical": named(self.categorical),
            "table__ignore": named(self.ignore),
        }
        return settings_of(self.settings, overrides | self._own_settings())

    @abstractmethod
    def _own_settings(self) -> dict[str, Any]: ...

    @abstractmethod
    def _fitted(self, given: Opened) -> Any: ...

    @abstractmethod
    def _filled(self, given: Opened) -> Any: ...


class KrimpImputer(_Imputer):
    """Fills categories, sets, numbers and dates, as the `impute` command does.

    `choice` is "likeliest", which gets the most cells right, or "draw", which keeps their spread. `categorical` and
    `ignore` list columns by name or position. `settings` is a dict in the shape of the TOML file.
    """

    def __init__(
        self,
        *,
        choice: str = "likeliest",
        categorical: Columns = None,
        ignore: Columns = None,
        random_state: int = 0,
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        self.choice, self.categorical, self.ignore = choice, categorical, ignore
        self.random_state, self.settings = random_state, settings

    def _own_settings(self) -> dict[str, Any]:
        if self.choice not in ("likeliest", "draw"):
            raise InputError(f"The parameter choice cannot be {self.choice!r}. Give likeliest or draw.")
        return {"impute__choice": self.choice, "impute__imputations": 1, "impute__probabilities": False}

    def _fitted(self, given: Opened) -> Any:
        return impute(given.table, given.settings).model

    def _filled(self, given: Opened) -> Any:
        return filled_by_impute(given, self.model_, adds_columns=False)


class McmcImputer(_Imputer):
    """Fills numbers and dates, as the `mcmc` command does. Categories inform them, and are passed through.

    `output` is "mean", which has the least squared error, "median", or "draw". The other parameters are those of
    `KrimpImputer`.
    """

    _LEAST_ROWS = LEAST_VALUES

    def __init__(
        self,
        *,
        output: str = "mean",
        categorical: Columns = None,
        ignore: Columns = None,
        random_state: int = 0,
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        self.output, self.categorical, self.ignore = output, categorical, ignore
        self.random_state, self.settings = random_state, settings

    def _own_settings(self) -> dict[str, Any]:
        if self.output not in ("mean", "median", "draw"):
            raise InputError(f"The parameter output cannot be {self.output!r}. Give mean, median or draw.")
        return {"mcmc__imputations": 1}

    def _fitted(self, given: Opened) -> Any:
        return mcmc(given.table, given.settings).model

    def _filled(self, given: Opened) -> Any:
        return filled_by_mcmc(given, self.model_, "data" if self.output == "draw" else self.output, adds_columns=False)
