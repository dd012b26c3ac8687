"""`evaluate`: hide known values, refill them by each method, and score the fills. All methods face the same holes."""

import time
import zlib
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from krimp_spark.errors import InputError, TooLittleData
from krimp_spark.evaluation.amputation import Amputer, without_cells
from krimp_spark.evaluation.grid import Grid
from krimp_spark.evaluation.methods import METHODS, Method
from krimp_spark.evaluation.sampling import TrueSample
from krimp_spark.evaluation.scores import CODE_SCORES, NUMBER_SCORES, Scorer, Scores
from krimp_spark.evaluation.task import Answer, Task
from krimp_spark.kernels.arrays import Flags
from krimp_spark.partitions.progress import stage
from krimp_spark.settings.schema import Settings
from krimp_spark.settings.values import support_count

SCORES = (*CODE_SCORES, *NUMBER_SCORES, "seconds")
FOLDS = 10
LEAST_ROWS = 20


class Fold(NamedTuple):
    """What there is to learn from and to complete, which of the target's cells were hidden, and their scorer."""

    task: Task
    hidden: Flags
    scorer: Scorer


class Trial(NamedTuple):
    method: str
    repeat: int
    scores: Scores  # with `seconds`; averaged over the folds, if any


class Experiment:
    def __init__(self, truth: TrueSample, settings: Settings) -> None:
        if truth.grid.size < LEAST_ROWS:
            raise TooLittleData(f"An evaluation needs at least {LEAST_ROWS} rows, and the table has {truth.grid.size}.")
        self.truth, self.legend, self.settings = truth, truth.legend, settings
        self.amputer = Amputer(truth.grid, truth.legend, settings.evaluate)
        self.scorer = self._scorer(truth.grid)
        self.failures: dict[str, str] = {}  # by method: why it has no scores

    def named_methods(self) -> dict[str, Method]:
        """Return those of the settings' methods that fill a kind of column that the table has."""
        return {name: METHODS[name] for name in self.settings.evaluate.methods if METHODS[name].applies_to(self.legend)}

    def trials(self, methods: dict[str, Method]) -> list[Trial]:
        """Score each method in each repeat. One that refuses the input is left out, and noted in `failures`."""
        found: dict[tuple[str, int], list[Scores]] = defaultdict(list)
        for repeat in range(1, self.settings.evaluate.repeats + 1):
            for number, fold in enumerate(self.folds(repeat)):
                for name in (name for name in methods if name not in self.failures and fold.hidden.any()):
                    random = np.random.default_rng([self.settings.seed, zlib.crc32(name.encode()), repeat, number])
                    with stage(name, f"Repeat {repeat}: trying {name}"):
                        found[name, repeat].append(self._scores(name, methods[name], fold, random))
        trials = [Trial(*key, _averaged(folds)) for key, folds in found.items() if key[0] not in self.failures]
        trials = [trial for trial in trials if trial.scores.keys() > {"seconds"}]
        if not trials:
            why = next(iter(self.failures.values()), "None of them fills the kind of column that was hidden.")
            raise TooLittleData(f"No method gave a score. {why}")
        return trials

    def folds(self, repeat: int) -> Iterator[Fold]:
        """Hide cells. Under the protocol `incomplete` there is one fold, which learns from the damaged rows."""
        random, grid, rows = np.random.default_rng([self.settings.seed, repeat]), self.truth.grid, self.truth.rows
        hidden = self.amputer.hidden(random)
        damaged, damaged_rows = grid.without(hidden), without_cells(rows, hidden, self.legend)
        task = Task(damaged, damaged, damaged_rows, damaged_rows, self.legend, self.settings, random)
        if self.settings.evaluate.protocol == "incomplete":
            yield Fold(task, hidden, self.scorer)
            return
        folds = random.permutation(grid.size) % FOLDS
        for is_tested in (folds == fold for fold in range(FOLDS)):
            own = task._replace(train=grid.take(~is_tested), train_rows=rows.filter(~is_tested))
            own = own._replace(target=damaged.take(is_tested), target_rows=damaged_rows.filter(is_tested))
            yield Fold(own, hidden[is_tested], self._scorer(grid.take(is_tested), self.scorer))

    def given_trial(self, holes: Grid, completed: Grid) -> Trial:
        """Score a completion that was made elsewhere, from the version with holes and the completed one."""
        names, hidden = self.settings.evaluate, holes.holes & ~self.truth.grid.holes
        if not hidden.any():
            raise InputError(f"{names.holes} has no hole where the truth has a value, so nothing can be scored.")
        # A column that is left wholly unfilled is not scored. One that is left in part would look better than it is.
        sources, unfilled = np.array(self.legend.sources), hidden & completed.holes
        hidden &= np.isin(sources, sources[(hidden & ~unfilled).any(axis=0)])
        n_unfilled = (hidden & unfilled).sum(axis=0)[len(self.legend.sizes) :]
        if n_unfilled.any() or not hidden.any():
            what = (
                f"some of the numbers in '{self.legend.fields[n_unfilled.argmax()]}'" if hidden.any() else "all holes"
            )
            raise InputError(f"{names.completed} leaves {what} unfilled. Fill them, or leave the column out.")
        return Trial("given", 1, self.scorer.scores(Answer(*completed), hidden))

    def _scores(self, name: str, method: Method, fold: Fold, random: np.random.Generator) -> Scores:
        started = time.perf_counter()
        try:
            answer = method.impute(fold.task._replace(random=random))
        except InputError as error:
            self.failures[name] = str(error)
            return {}
        seconds = time.perf_counter() - started
        return fold.scorer.scores(answer, fold.hidden) | {"seconds": seconds}

    def _scorer(self, truth: Grid, whole: Scorer | None = None) -> Scorer:
        wanted, n_rows = self.settings.evaluate, self.truth.grid.size
        support = -(-support_count(wanted.min_support, n_rows) * truth.size // n_rows)
        return Scorer(truth, self.legend, wanted.epsilon, support, whole)


def scores_table(trials: list[Trial]) -> pa.Table:
    schema = pa.schema({"method": pa.string(), "repeat": pa.int32()} | dict.fromkeys(SCORES, pa.float64()))
    return pa.Table.from_pylist([trial._asdict() | trial.scores for trial in trials], schema)


def averaged_by_method(trials: list[Trial]) -> dict[str, Scores]:
    methods = dict.fromkeys(trial.method for trial in trials)
    return {name: _averaged([trial.scores for trial in trials if trial.method == name]) for name in methods}


def _averaged(all_scores: list[Scores]) -> Scores:
    names = dict.fromkeys(name for scores in all_scores for name in scores)
    return {name: float(np.mean([scores[name] for scores in all_scores if name in scores])) for name in names}
