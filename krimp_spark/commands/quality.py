"""The thresholds under [quality]. A result that misses one is not published."""

from collections.abc import Iterator, Mapping
from typing import Any

from krimp_spark.errors import InputError
from krimp_spark.impute.drift import Drift
from krimp_spark.settings.schema import QualitySettings

_SCORES = {"min_accuracy": "accuracy", "max_support_error": "support_error", "max_relative_mse": "relative_mse"}


def check_quality(command: str, counts: Mapping[str, Any], metrics: Mapping[str, Any], wanted: QualitySettings) -> None:
    misses = [
        f"quality.{name} is {limit:g}, and {command} found {found:.4g}"
        for name, found in _figures(command, counts, metrics)
        if (limit := getattr(wanted, name)) is not None and (found < limit if name.startswith("min") else found > limit)
    ]
    if misses:
        raise InputError(f"{'; '.join(misses)}. Nothing was published. Check the input, or change the threshold.")


def check_drift(drift: Drift | None, wanted: QualitySettings) -> None:
    if drift and wanted.max_drift_percent is not None and drift.percent > wanted.max_drift_percent:
        raise InputError(
            f"quality.max_drift_percent is {wanted.max_drift_percent:g}, and the rows take {drift.percent:,.1f}% "
            f"more bits than the model's own, because these columns have changed: {', '.join(drift.columns[:10])}. "
            "Nothing was filled. Check the input, or fit a new model."
        )


def _figures(command: str, counts: Mapping[str, Any], metrics: Mapping[str, Any]) -> Iterator[tuple[str, float]]:
    if command == "sessionise":
        yield "min_sessions", counts["sessions"]
        yield "max_rejected_percent", 100 * counts["rejected"] / max(counts["lines"], 1)
        yield "max_outages", len(metrics["outages"])
    if command == "repair":
        yield "max_outages", len(metrics["outages"])
    if command == "evaluate":
        for name, score in _SCORES.items():
            own = ["mcmc"] * (score == "relative_mse") + ["given", "model", "weighted", "km", "kc", "sc"]
            scores = [metrics["scores"][method][score] for method in own if score in metrics["scores"].get(method, ())]
            yield from ((name, found) for found in scores[:1])
