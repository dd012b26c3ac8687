"""`KrimpImputer` through pandas, beside missForest and miceforest in the same run."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from grids import read_truth
from harness import arguments, header, row
from paper_tables import SUPPORTS
from peers import fast_mice, mice, missforest
from scipy.stats import gmean, ks_2samp

from krimp_spark import KrimpImputer
from krimp_spark.evaluation.amputation import Amputer
from krimp_spark.settings.schema import EvaluateSettings

Imputer = Callable[[pd.DataFrame, int], pd.DataFrame]
PEERS = {"missForest": missforest, "miceforest": mice}


def ours(choice: str) -> Imputer:
    return lambda holes, seed: KrimpImputer(choice=choice, seed=seed).fit_transform(holes).drop(columns="imputed")


def timed(imputer: Imputer, holes: pd.DataFrame, seed: int) -> tuple[pd.DataFrame | None, float]:
    started = time.perf_counter()
    try:
        return imputer(holes, seed), time.perf_counter() - started
    except (ValueError, AssertionError, IndexError, KeyError) as error:
        if imputer not in PEERS.values():
            raise
        print(f"({imputer.__name__} failed: {str(error)[:80]})", file=sys.stderr)
        return None, np.nan


def scored(
    scorer: Path, name: str, truth: pd.DataFrame, holes: pd.DataFrame, filled: pd.DataFrame | None
) -> list[float]:
    """Accuracy and support error, by the independent script."""
    if filled is None:
        return [np.nan, np.nan]
    with tempfile.TemporaryDirectory() as scratch:
        files = [Path(scratch, f"{each}.csv") for each in (name, "holes", "filled")]
        for file, table in zip(files, (truth, holes[truth.columns], filled[truth.columns]), strict=True):
            table.to_csv(file, index=table is not truth, index_label="row_id")
        score = json.loads(subprocess.check_output([sys.executable, scorer, "score", *files]))
    return [score["accuracy"], score["support_error"]]


def hidden(file: Path, shape: tuple[int, int], kind: str, seed: int) -> np.ndarray:
    """`one` is what the scoring script's `hide` does."""
    random = np.random.default_rng(seed)
    if kind == "mar":
        settings = EvaluateSettings(mechanism="mar", anchor="BP" if file.stem == "alarm" else None)
        truth = read_truth(file)
        return Amputer(truth.grid, truth.legend, settings).hidden(random)
    return random.random(shape) < {"one": 1, "four": 4}[kind] / shape[1]


def report_tables(data: Path, scorer: Path, kind: str, imputers: dict[str, Imputer]) -> None:
    print(f"\nHoles: {kind}. Accuracy / support error (seconds).\n")
    header("Table", *imputers)
    results = []
    for name in SUPPORTS:
        file = data / f"tables/{name}.csv"
        truth, runs = pd.read_csv(file, dtype=str, keep_default_na=False), []
        for seed in range(5 if len(truth) < 5_000 and kind == "one" else 1):
            holes = truth.mask(hidden(file, truth.shape, kind, seed))
            fills = [timed(imputer, holes, seed) for imputer in imputers.values()]
            runs.append([[*scored(scorer, name, truth, holes, filled), seconds] for filled, seconds in fills])
        results.append(np.mean(runs, axis=0))
        row(
            name,
            *(
                "fails" if np.isnan(right) else f"{right:.1f} / {error:.3f} ({took:.1f})"
                for right, error, took in results[-1]
            ),
        )
    accuracy, errors, _ = np.transpose(results, (2, 1, 0))
    row("Mean accuracy", *(f"{own.mean():.1f}" for own in accuracy))
    if PEERS.keys() <= imputers.keys():
        ratios = errors[0] / np.nanmin(errors[-2:], axis=0)
        print(f"\nSupport error over the better peer's: {ratios.round(2)}, geometric mean {gmean(ratios):.3f}")


def report_mixed(data: Path, scorer: Path) -> None:
    header("Table", "Imputer", "Accuracy", "Support error", "KS distance", "Pearson error", "Spearman error", "Seconds")
    for name in ("adult", "online_shoppers_intention"):
        truth = pd.read_csv(data / f"tables/{name}.csv", keep_default_na=False)
        numbers = [column for column in truth.select_dtypes("number") if truth[column].nunique() > 50]
        truth = truth.astype({column: str for column in truth if column not in numbers})
        for label, imputer in {"impute": ours("balanced"), "miceforest": fast_mice}.items():
            runs = [mixed_scores(scorer, name, truth, numbers, imputer, seed) for seed in range(3)]
            *scores, seconds = np.mean(runs, axis=0)
            row(name, label, f"{scores[0]:.1f}", *(f"{figure:.4f}" for figure in scores[1:]), f"{seconds:.1f}")


def mixed_scores(
    scorer: Path, name: str, truth: pd.DataFrame, numbers: list[str], imputer: Imputer, seed: int
) -> list[float]:
    holes, pairs = truth.mask(np.random.default_rng(seed).random(truth.shape) < 0.1), np.triu_indices(len(numbers), 1)
    filled, seconds = timed(imputer, holes, seed)
    distance = np.mean([ks_2samp(truth[each], filled[each], method="asymp").statistic for each in numbers])
    errors = (
        (filled[numbers].corr(method) - truth[numbers].corr(method)).abs().to_numpy()[pairs].mean()
        for method in ("pearson", "spearman")
    )
    return [*scored(scorer, name, truth.drop(columns=numbers), holes, filled), distance, *errors, seconds]


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("scorer", type=Path, help="the scoring script that docs/benchmarks.md describes")
    parser.add_argument("--parts", nargs="+", default=["one", "mar", "four", "mixed"])
    options = parser.parse_args()
    own = {choice: ours(choice) for choice in ("balanced", "likeliest")}
    own["balanced"](pd.DataFrame({"a": ["x", "y", None] * 99, "b": ["x", "y", "x"] * 99}), 0)  # loads the kernels
    for part in options.parts:
        if part == "mixed":
            report_mixed(options.data, options.scorer)
        else:
            report_tables(options.data, options.scorer, part, own | PEERS if part == "one" else own)
