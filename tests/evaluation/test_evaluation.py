"""Amputation, the methods and their scores."""

import naive
import numpy as np
import pyarrow as pa
import pytest
from examples import patterned_rows, pets

from krimp_spark.evaluation.amputation import Amputer
from krimp_spark.evaluation.grid import HOLE
from krimp_spark.evaluation.methods import METHODS
from krimp_spark.evaluation.pipeline import Experiment, averaged_by_method
from krimp_spark.evaluation.sampling import draw_sample
from krimp_spark.evaluation.scores import Scorer
from krimp_spark.evaluation.structural_em import climbed
from krimp_spark.evaluation.task import Answer
from krimp_spark.settings.schema import EvaluateSettings, Settings
from krimp_spark.tables.table import Table


def sample_of(columns):
    rows = pa.table(columns)
    return draw_sample(Table.of(rows.append_column("row_id", [np.arange(len(rows))]), "row_id"), Settings())


def scores_of(truth, **settings):
    experiment = Experiment(truth, Settings(evaluate={"repeats": 1, **settings}))
    return averaged_by_method(experiment.trials(experiment.named_methods()))


@pytest.fixture(scope="module")
def farm():
    """Pets with a weight that goes with the animal, and a height that goes with the weight."""
    truth, random = pets(1500)[0].drop_columns("row_id").to_pydict(), np.random.default_rng(1)
    weight = 5 + 3 * np.array(truth["is_big"]) + random.standard_normal(1500)
    return sample_of({"weight": weight, "height": weight + 0.2 * random.standard_normal(1500), **truth})


def hidden_in(truth, **settings):
    return Amputer(truth.grid, truth.legend, EvaluateSettings(**settings)).hidden(np.random.default_rng(7))


def test_each_mechanism_hides_the_rate_in_its_own_way(farm):
    grid, legend = farm.grid, farm.legend
    mcar, block = (hidden_in(farm, mechanism=name, rate=0.1) for name in ("mcar", "block"))
    mar, animal = hidden_in(farm, mechanism="mar", rate=0.1, anchor="animal"), legend.sources.index("animal")

    def unevenness(hidden):
        return np.ptp([hidden[grid.codes[:, animal] == code].mean(axis=0) for code in range(3)], axis=0).max()

    assert [mcar.mean(), block.mean(), mar.mean() * 7 / 6] == pytest.approx([0.1] * 3, abs=0.01)
    assert not mar[:, animal].any()
    assert unevenness(mcar) < 0.06 < 0.15 < unevenness(mar)
    assert all(np.ptp(np.flatnonzero(column)) == 149 for column in block.T)
    assert hidden_in(farm, columns="mood").any(axis=0).tolist() == [name == "mood" for name in legend.sources]


def test_a_set_loses_a_section_and_km_restores_it():
    truth = sample_of({"pages": patterned_rows(0, 2000, 12, 4)})
    assert set(hidden_in(truth).sum(axis=1)) == {0, 4}
    scores = scores_of(truth, methods="mode,distribution,km", repeats=3)
    assert scores["km"]["restored"] == pytest.approx(100, abs=10)
    assert scores["km"]["support_error"] < 0.6 * scores["distribution"]["support_error"]


@pytest.mark.parametrize("protocol", ["incomplete", "folds"])
def test_every_method_runs_and_those_that_use_other_columns_win(farm, protocol):
    scores = scores_of(farm, methods=list(METHODS), protocol=protocol)
    accuracy = {name: own["accuracy"] for name, own in scores.items() if "accuracy" in own}
    mse = {name: own["mse"] for name, own in scores.items() if "mse" in own}
    assert accuracy["random"] < accuracy["distribution"] < accuracy["mode"] < 60
    assert min(accuracy[name] for name in ("tree", "sem", "sc", "kc", "km")) > 78
    assert mse["mcmc"] < mse["tree"] < mse["mean"] / 3 < mse["distribution"] / 4
    assert scores["mcmc"]["coverage"] == pytest.approx(95, abs=3)
    assert scores["km"]["size"] < 105 < scores["random"]["size"]


def test_folds_learn_from_undamaged_rows_of_the_other_folds(farm):
    folds = list(Experiment(farm, Settings(evaluate={"protocol": "folds"})).folds(1))
    tested = [set(fold.scorer.truth.numbers[:, 0]) for fold in folds]
    assert len(set.union(*tested)) == sum(map(len, tested)) == 1500
    for fold, own in zip(folds, tested, strict=True):
        assert not fold.task.train.holes.any()
        assert own.isdisjoint(fold.task.train.numbers[:, 0])
        assert (fold.task.target.holes == fold.hidden).all()


def test_m_estimators_shrug_off_outliers():
    truth = sample_of({"x": [*np.random.default_rng(0).normal(10, 1, 200), *[1000.0] * 10, None]})
    task = next(Experiment(truth, Settings(evaluate={"rate": 0.001})).folds(1)).task
    filled = {name: METHODS[name].impute(task).numbers[-1, 0] for name in ("mean", "tukey", "huber", "andrews")}
    assert filled.pop("mean") > 50
    assert list(filled.values()) == pytest.approx([10] * 3, abs=0.15)


def test_climbing_reverses_edges_and_never_closes_a_cycle():
    worth = {(1, 0): 5, (0, 1): 1, (2, 1): 4, (0, 2): 3}
    start = np.array([[0, 1, 0], [0, 0, 0], [0, 0, 0]], bool)
    edges = climbed(start, lambda family: sum(worth.get((parent, family[-1]), -1) for parent in family[:-1]))
    assert np.argwhere(edges).tolist() == [[1, 0], [2, 1]]


def test_scores_equal_a_count_by_hand(farm):
    grid, legend = farm.grid, farm.legend
    hidden = hidden_in(farm)
    damaged = grid.without(hidden)
    codes, numbers = np.where(damaged.codes == HOLE, 0, damaged.codes), np.nan_to_num(damaged.numbers, nan=5)
    scores = Scorer(grid, legend, 0.5, 15).scores(Answer(codes, numbers, None, (numbers - 1, numbers + 1)), hidden)

    true_rows, filled_rows = ([set(enumerate(row)) for row in each.tolist()] for each in (grid.codes, codes))
    closed = naive.closed_sets(true_rows, 15)
    off = np.array([abs(sum(row.issuperset(items) for row in filled_rows) - n) / 15 for items, n in closed.items()])
    errors = [cells[holes] - 5 for cells, holes in zip(grid.numbers.T, hidden[:, -2:].T, strict=True)]
    expected = {
        "accuracy": 100 * np.mean(grid.codes[hidden[:, :-2]] == 0),
        "delta": 100 * np.mean(off > 0.5),
        "support_error": off.mean(),
        "mse": np.mean([np.mean(each**2) for each in errors]),
        "mad": np.mean([np.mean(abs(each)) for each in errors]),
        "coverage": 100 * np.mean(abs(np.concatenate(errors)) <= 1),
    }
    assert {name: scores[name] for name in expected} == pytest.approx(expected)


def test_holes_of_the_truth_are_neither_hidden_nor_scored():
    truth = sample_of(pets(500, missing=0.3)[1].drop_columns("row_id"))
    grid, legend, hidden = truth.grid, truth.legend, hidden_in(truth)
    scores = Scorer(grid, legend, 0.5, 5).scores(Answer(np.maximum(grid.codes, 0)), hidden)
    assert not (hidden & grid.holes).any()
    assert scores == {"accuracy": 100, "delta": 0, "support_error": 0, "size": 100}
