"""`mcmc` on abalone beside Jun, Lee and Oh (2004), on simulated MAR data, and on real dwell times."""

import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from grids import filling_of, read_truth
from harness import arguments, header, krimp_spark, row

from krimp_spark import rubins_rules
from krimp_spark.evaluation.pipeline import Experiment, averaged_by_method
from krimp_spark.evaluation.task import Answer
from krimp_spark.settings.schema import Settings
from krimp_spark.tables.numbers import Field, as_floats, entries, read_numbers

MEASUREMENTS = ["length", "diameter", "height", "whole_weight", "shucked_weight", "viscera_weight", "shell_weight"]
PAPER_MSE = {0.05: 0.0010, 0.1: 0.0013, 0.2: 0.0018, 0.3: 0.0020, 0.4: 0.0029, 0.5: 0.0047, 0.6: 0.0048}
PAPER_AT_A_TENTH = {
    "mcmc": (0.0013, 0.0213),
    "tree": (0.0068, 0.0460),
    "huber": (0.0540, 0.1452),
    "andrews": (0.0585, 0.1452),
    "distribution": (0.1459, 0.2255),
}
REPEATS, SIMULATIONS = 10, 1000


def abalone(data: Path, rate: float, **more: object) -> Experiment:
    truth = read_truth(data / "tables/abalone.csv", [*MEASUREMENTS, "rings"])
    return Experiment(truth, Settings(evaluate={"columns": MEASUREMENTS, "rate": rate, **more}))


def abalone_errors(data: Path, rate: float, repeat: int) -> tuple[float, float, float]:
    """The MSE of the mean of 10 plain draws, that of the default posterior mean, and the lowest filled value."""
    experiment = abalone(data, rate)
    (fold,) = experiment.folds(repeat)
    columns = dict(zip(MEASUREMENTS, fold.task.target.numbers.T, strict=True))
    columns["sex"] = fold.task.target.codes[:, 0].astype(str)
    columns["rings"] = fold.task.target_rows["rings"]
    plain, default = filling_of(columns, repeat, transform="none", imputations=10), filling_of(columns, repeat)
    guesses = np.mean([plain.draw(number) for number in range(10)], axis=0), default.mean()
    lowest = min(each[default.holes].min() for each in (default.mean(), *map(default.draw, range(5))))
    return *(fold.scorer.scores(Answer(numbers=guess[:, :-1]), fold.hidden)["mse"] for guess in guesses), lowest


def report_abalone(data: Path, pool: ProcessPoolExecutor) -> None:
    header("Missing", "Paper", "Mean of 10 draws, no transform", "Ratio", "`mean/`, defaults", "Ratio", "Lowest value")
    for rate, paper in PAPER_MSE.items():
        plain, default, lowest = np.array(list(pool.map(partial(abalone_errors, data, rate), range(1, REPEATS + 1)))).T
        figures = [text for mse in (plain.mean(), default.mean()) for text in (f"{mse:.5f}", f"{mse / paper:.2f}")]
        row(f"{rate:.0%}", f"{paper:.4f}", *figures, f"{lowest.min():.2g}")
    print()
    header("Method", "MSE", "Paper's", "MAD", "Paper's")
    methods = [*PAPER_AT_A_TENTH, "tukey", "mean", "random"]
    experiment = abalone(data, 0.1, methods=methods, repeats=REPEATS)
    scores = averaged_by_method(experiment.trials(experiment.named_methods()))
    for name in sorted(scores, key=lambda name: scores[name]["mse"]):
        mse, mad = PAPER_AT_A_TENTH.get(name, "--")
        row(name, f"{scores[name]['mse']:.4f}", mse, f"{scores[name]['mad']:.4f}", mad)


def simulation(chains: str, seed: int) -> list[float]:
    """Whether the intervals hold the true mean and slope, whether a naive one holds the mean, and the shards."""
    random, n_rows = np.random.default_rng([1, seed]), 1000
    z = random.standard_normal(n_rows)
    x = 0.6 * z + 0.8 * random.standard_normal(n_rows)
    y = 1 + 0.8 * x + 0.5 * (z - 0.6 * x) + 0.6 * random.standard_normal(n_rows)
    x[random.random(n_rows) < 1 / (1 + np.exp(1.5 + z))] = np.nan
    y[random.random(n_rows) < 1 / (1 + np.exp(0.7 - 1.5 * z))] = np.nan
    filling = filling_of({"x": x, "y": y, "z": z}, seed, chains=chains)

    means, slopes = [], []
    for number in range(5):
        own_x, own_y, _ = np.where(filling.holes, filling.draw(number), np.c_[x, y, z]).T
        line, errors = np.polyfit(own_x, own_y, 1, cov=True)
        means.append((own_y.mean(), own_y.var(ddof=1) / n_rows))
        slopes.append((line[0], errors[0, 0]))
    mean, slope = (rubins_rules(*zip(*each, strict=True), n_rows - 2) for each in (means, slopes))
    naive = abs(np.nanmean(y) - 1) < 1.96 * np.nanstd(y) / np.sqrt(np.isfinite(y).sum())
    return [mean.lower < 1 < mean.upper, slope.lower < 0.8 < slope.upper, naive, filling.model.n_shards]


def report_coverage(pool: ProcessPoolExecutor) -> None:
    header("Chains", "Shards", "Mean covered", "Slope covered", "Mean of the observed values covered")
    for chains in ("shared", "per-shard"):
        *covered, shards = np.mean(list(pool.map(partial(simulation, chains), range(SIMULATIONS))), axis=0)
        row(chains, f"{shards:.0f}", *(f"{share:.1%}" for share in covered))


def report_dwell(log: Path, work: Path) -> None:
    """Through the command line. The intervals are the range of 39 imputations, which holds 95% of further draws."""
    krimp_spark("sessionise", log, output=work / "whole")
    sessions = pq.read_table(work / "whole/sessions").sort_by("session_id").combine_chunks().to_batches()[0]
    _, keys, seconds = entries(sessions["dwell"])
    header("Seed", "Hidden cells", "R-hat", "RMSE / page mean's", "Covered", "Seconds")
    for seed in range(3):
        hide = np.random.default_rng(seed).random(len(keys)) < 0.1
        left = pa.array(np.where(hide, np.nan, as_floats(seconds)), from_pandas=True)
        dwell = pa.MapArray.from_arrays(sessions["dwell"].offsets, keys, left)
        holes = sessions.set_column(sessions.schema.get_field_index("dwell"), "dwell", dwell)
        pq.write_table(pa.table(holes), work / "holes.parquet")
        run = krimp_spark("mcmc", work / "holes.parquet", "--imputations", 39, "--seed", seed, output=work / "out")

        fields = [Field("dwell", key) for key in pq.read_table(work / "out/model")["key"].to_pylist()]
        truth, shown = (np.log1p(read_numbers(batch, fields)) for batch in (sessions, holes))
        hidden = np.isnan(shown) & ~np.isnan(truth)

        def filled(name: str, filters: list | None = None, fields=fields, hidden=hidden) -> np.ndarray:
            table = pq.read_table(work / "out" / name, columns=["session_id", "dwell"], filters=filters)
            return np.log1p(read_numbers(table.sort_by("session_id").combine_chunks().to_batches()[0], fields)[hidden])

        draws = np.array([filled("data", [("imputation", "=", number)]) for number in range(1, 40)])
        covered = np.mean((draws.min(axis=0) <= truth[hidden]) & (truth[hidden] <= draws.max(axis=0)))
        errors = filled("median") - truth[hidden], (np.nanmean(shown, axis=0) - truth)[hidden]
        ratio = np.linalg.norm(errors[0]) / np.linalg.norm(errors[1])
        figures = run.manifest["metrics"]["rhat"], f"{ratio:.3f}", f"{covered:.1%}"
        row(seed, hidden.sum(), *figures, f"{run.manifest['seconds']['total']:.0f}")


if __name__ == "__main__":
    data = arguments(__doc__).parse_args().data
    with ProcessPoolExecutor() as pool:
        report_abalone(data, pool)
        print()
        report_coverage(pool)
    print()
    with tempfile.TemporaryDirectory() as scratch:
        report_dwell(data / "logs/nasa_jul95_first200k.log.gz", Path(scratch))
