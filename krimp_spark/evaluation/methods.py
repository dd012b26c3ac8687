"""Every method by name, with the product's own imputers behind the baselines' signature."""

from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from krimp_spark.evaluation import baselines
from krimp_spark.evaluation.grid import HOLE, Grid, Legend
from krimp_spark.evaluation.structural_em import structural_em
from krimp_spark.evaluation.task import Answer, Imputer, Task
from krimp_spark.impute import model as krimp
from krimp_spark.itemsets.vocabulary import Encoder
from krimp_spark.kernels.arrays import Words
from krimp_spark.mcmc import model as normal
from krimp_spark.mcmc.filling import Filling
from krimp_spark.partitions.interface import LocalPartitions
from krimp_spark.settings.schema import TableSettings
from krimp_spark.tables.bins import Bins
from krimp_spark.tables.numbers import by_column, with_numbers
from krimp_spark.tables.profile import Profile


class Method(NamedTuple):
    impute: Imputer
    fills_codes: bool
    fills_numbers: bool
    command: str = ""  # what runs it on the whole table; none for a baseline

    def applies_to(self, legend: Legend) -> bool:
        return (self.fills_codes and len(legend.sizes) > 0) or (self.fills_numbers and len(legend.fields) > 0)


def by_code_table(task: Task, method: str) -> Answer:
    legend, settings = task.legend, task.settings
    own = {
        "method": method,
        "imputations": 1,
        "probabilities": False,
        "choice": (settings.impute.choice or "balanced") if method == "weighted" else None,
    }
    settings = settings.model_copy(update={"impute": settings.impute.model_copy(update=own)})
    rows = legend.rows(task.train.codes, _keys(task, task.train))
    plan = krimp.fit(LocalPartitions([rows]), legend.vocabulary, legend.kinds, settings)
    if task.target is not task.train:
        rows = legend.rows(task.target.codes, _keys(task, task.target))
        plan = krimp.reuse(LocalPartitions([rows]), legend.kinds, plan.model, settings)
    codes = np.where((task.target.codes == HOLE) & legend.is_member, 0, task.target.codes)
    return Answer(codes=legend.with_items(codes, plan.completer.fills(rows)))


def by_weighted(task: Task) -> Answer:
    """Plain numbers join the categories as bins, as they do in the impute command."""
    legend, n_variables = task.legend, len(task.legend.sizes)
    seen = {at: own[~np.isnan(own)] for at, own in enumerate(task.train.numbers.T) if legend.fields[at].key is None}
    all_bins = {at: Bins.of(values) for at, values in seen.items() if len(values)}

    def binned(grid: Grid) -> Grid:
        codes = (
            np.where(np.isnan(grid.numbers[:, at]), HOLE, bins.places(grid.numbers[:, at]))
            for at, bins in all_bins.items()
        )
        return Grid(np.column_stack([grid.codes, *codes]), grid.numbers[:, :0])

    vocabulary = legend.vocabulary.with_ordered(
        {legend.fields[at].column: bins.labels for at, bins in all_bins.items()}
    )
    if not vocabulary.size:
        return Answer()
    train = binned(task.train)
    target = train if task.target is task.train else binned(task.target)
    codes = by_code_table(
        Task(train, target, Legend(Encoder(vocabulary, {}), []), task.settings, task.random), "weighted"
    ).codes
    assert codes is not None
    numbers = baselines.column_means(task)
    for (at, bins), places in zip(all_bins.items(), codes[:, n_variables:].T, strict=True):
        holes = np.isnan(task.target.numbers[:, at]) & (places != HOLE)
        numbers[holes, at] = bins.donated(places[holes], task.random.random(holes.sum()))
    return Answer(codes[:, :n_variables], numbers if all_bins else None)


def by_mcmc(task: Task) -> Answer:
    own = task.settings.mcmc.model_copy(update={"columns": ()})
    settings = task.settings.model_copy(update={"mcmc": own, "table": TableSettings()})
    train = LocalPartitions([_as_batch(task, task.train)])
    model, _ = normal.fit(train, Profile.gather(train, settings.seed, normal.SAMPLE_ROWS), settings)
    filling = Filling(model, _as_batch(task, task.target), settings.seed)
    own_places = [at for at, field in enumerate(model.layout.fields) if field in task.legend.fields]
    places = [task.legend.fields.index(model.layout.fields[at]) for at in own_places]

    def completed(summary: np.ndarray) -> np.ndarray:
        numbers = baselines.column_means(task)  # for what the model leaves out
        numbers[:, places] = np.where(filling.holes[:, own_places], summary[:, own_places], numbers[:, places])
        return numbers

    lower, median, upper = (completed(filling.quantile(level)) for level in (0.025, 0.5, 0.975))
    return Answer(None, completed(filling.mean()), median, (lower, upper))


METHODS = {
    "random": Method(baselines.random, True, True),
    "mode": Method(baselines.mode, True, False),
    "mean": Method(baselines.mean, False, True),
    "distribution": Method(baselines.distribution, True, True),
    "tree": Method(baselines.tree, True, True),
    "tukey": Method(baselines.tukey, False, True),
    "huber": Method(baselines.huber, False, True),
    "andrews": Method(baselines.andrews, False, True),
    "sem": Method(structural_em, True, False),
    **{
        name: Method(partial(by_code_table, method=name), True, False, f"impute --method {name}")
        for name in ("sc", "kc", "km")
    },
    "weighted": Method(by_weighted, True, True, "impute"),
    "mcmc": Method(by_mcmc, False, True, "mcmc"),
}


def _keys(task: Task, grid: Grid) -> Words:
    return task.random.integers(2**64, size=grid.size, dtype=np.uint64)


def _as_batch(task: Task, grid: Grid) -> pa.RecordBatch:
    """The table as the mcmc command would see it."""
    legend = task.legend
    columns = {
        name: pa.nulls(grid.size, pa.float64() if keys is None else pa.map_(pa.string(), pa.float64()))
        for name, _, keys in by_column(legend.fields)
    }
    for variable in np.flatnonzero(~legend.is_member).tolist():
        name, codes = legend.sources[variable], pa.array(grid.codes[:, variable], mask=grid.codes[:, variable] == HOLE)
        is_number = name in legend.stored_as_numbers
        columns[name] = legend.values(variable).cast(pa.float64()).take(codes) if is_number else codes.cast(pa.string())
    blank = pa.record_batch(columns).append_column("key", pa.array(_keys(task, grid)))
    return with_numbers(blank, legend.fields, grid.numbers, ~np.isnan(grid.numbers))
