"""Hide, refill and score, for each method and repeat. All methods face the same holes."""

import time
import zlib
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from krimp_spark.errors import InputError, TooLittleData
from krimp_spark.evaluation.amputation import Hider
from krimp_spark.evaluation.grid import Grid, Legend
from krimp_spark.evaluation.methods import METHODS, Method
from krimp_spark.evaluation.scores import CODE_SCORES, NUMBER_SCORES, Scorer, Scores
from krimp_spark.evaluation.task import Answer, Task
from krimp_spark.kernels.arrays import Flags
from krimp_spark.partitions.progress import stage
from krimp_spark.settings.schema import Settings, support_count

SCORES = (*CODE_SCORES, *NUMBER_SCORES, "seconds")
FOLDS = 10
LEAST_ROWS = 20


class Split(NamedTuple):
    """One exercise: what there is to learn from, what to complete, and what to judge that by."""

    train: Grid
    target: Grid
    hidden: Flags
    scorer: Scorer


class Trial(NamedTuple):
    method: str
    repeat: int
    scores: Scores  # with `seconds`; averaged over the folds, if any

    @property
    def row(self) -> tuple[object, ...]:
        return self.method, self.repeat, *map(self.scores.get, SCORES)


class Experiment:
    def __init__(self, truth: Grid, legend: Legend, settings: Settings) -> None:
        if truth.size < LEAST_ROWS:
            raise TooLittleData(f"An evaluation needs at least {LEAST_ROWS} rows, and the table has {truth.size}.")
        self.truth, self.legend, self.settings = truth, legend, settings
        self.hider = Hider(truth, legend, settings.evaluate)
        self.scorer = self._scorer(truth)
        self.methods = METHODS
        self.failures: dict[str, str] = {}  # method -> why it has no scores

    def named_methods(self) -> dict[str, Method]:
        return {name: METHODS[name] for name in self.settings.evaluate.methods if METHODS[name].applies_to(self.legend)}

    def trials(self, methods: dict[str, Method] | None = None) -> list[Trial]:
        self.methods = names = self.named_methods() if methods is None else methods
        found: dict[tuple[str, int], list[Scores]] = defaultdict(list)
        for repeat in range(1, self.settings.evaluate.repeats + 1):
            for fold, split in enumerate(self.splits(repeat)):
                for name in (name for name in names if name not in self.failures and split.hidden.any()):
                    with stage(name, f"Repeat {repeat}: trying {name}"):
                        found[name, repeat].append(self._scores(name, split, [repeat, fold]))
        trials = [Trial(*key, _averaged(folds)) for key, folds in found.items() if key[0] not in self.failures]
        trials = [trial for trial in trials if trial.scores.keys() > {"seconds"}]
        if not trials:
            why = next(iter(self.failures.values()), "None of them fills the kind of column that was hidden.")
            raise TooLittleData(f"No method gave a score. {why}")
        return trials

    def splits(self, repeat: int) -> Iterator[Split]:
        random = np.random.default_rng([self.settings.seed, repeat])
        hidden = self.hider.hidden(random)
        damaged = self.truth.without(hidden)
        if self.settings.evaluate.protocol == "incomplete":
            yield Split(damaged, damaged, hidden, self.scorer)
            return
        folds = random.permutation(self.truth.size) % FOLDS
        for is_tested in (folds == fold for fold in range(FOLDS)):
            scorer = self._scorer(self.truth.take(is_tested), self.scorer)
            yield Split(self.truth.take(~is_tested), damaged.take(is_tested), hidden[is_tested], scorer)

    def answer(self, name: str, split: Split, stream: list[int]) -> Answer:
        random = np.random.default_rng([self.settings.seed, zlib.crc32(name.encode()), *stream])
        return self.methods[name].impute(Task(split.train, split.target, self.legend, self.settings, random))

    def _scores(self, name: str, split: Split, stream: list[int]) -> Scores:
        started = time.perf_counter()
        try:
            answer = self.answer(name, split, stream)
        except InputError as error:
            self.failures[name] = str(error)
            return {}
        seconds = time.perf_counter() - started
        return split.scorer.scores(answer, split.hidden) | {"seconds": seconds}

    def _scorer(self, truth: Grid, whole: Scorer | None = None) -> Scorer:
        wanted = self.settings.evaluate
        support = -(-support_count(wanted.min_support, self.truth.size) * truth.size // self.truth.size)
        return Scorer(truth, self.legend, wanted.epsilon, support, whole)


def averaged_by_method(trials: list[Trial]) -> dict[str, Scores]:
    methods = dict.fromkeys(trial.method for trial in trials)
    return {name: _averaged([trial.scores for trial in trials if trial.method == name]) for name in methods}


def _averaged(all_scores: list[Scores]) -> Scores:
    names = dict.fromkeys(name for scores in all_scores for name in scores)
    return {name: float(np.mean([scores[name] for scores in all_scores if name in scores])) for name in names}
