from collections import Counter
from itertools import pairwise

import numpy as np
import pytest

from krimp_spark.logs.repair.balancing import balanced_choice
from krimp_spark.logs.repair.calibration import calibrated_weights
from krimp_spark.logs.repair.candidates import VANISHED, Candidates
from krimp_spark.logs.repair.lengths import LENGTHS, true_lengths
from krimp_spark.logs.repair.losses import ALWAYS, WHOLE_SITE, Cause, Loss
from krimp_spark.logs.repair.records import RECORD
from krimp_spark.logs.repair.recovery import EXPLAINED, explanations
from krimp_spark.logs.repair.slots import Slots
from krimp_spark.logs.sessions.rows import ASSET, VIEW

IDLE, SLACK = 30, 2


def records(size, **fields):
    made = np.zeros(size, RECORD)
    for name, values in fields.items():
        made[name] = values
    return made


def naive_explanations(rows):
    """The latest view of the named page, unless the page went unseen and unnamed for longer than the idle time."""
    found = []
    for place, row in enumerate(rows):
        own = [at for at, other in enumerate(rows) if other["stream"] == row["stream"]]
        views = [at for at in own if rows[at]["kind"] == VIEW and rows[at]["path"] == row["source"]]
        view = max((at for at in views if rows[at]["time"] <= row["time"] + SLACK), default=-1)
        named = [rows[at]["time"] for at in own if at <= place and rows[at]["source"] == row["source"]]
        times = sorted([rows[view]["time"], *(time for time in named if time > rows[view]["time"])])
        is_open = all(later - earlier <= IDLE for earlier, later in pairwise(times))
        found.append(EXPLAINED if row["source"] < 0 else view if is_open else -1)
    return found


@pytest.mark.parametrize("seed", range(10))
def test_referrers_are_explained_as_the_naive_search_does(seed):
    random = np.random.default_rng(seed)
    rows = records(
        120,
        stream=np.sort(random.integers(4, size=120)),
        time=np.cumsum(random.choice([0, 1, 3, 12], 120)),
        kind=random.choice([VIEW, ASSET], 120),
        path=random.integers(4, size=120),
        source=random.integers(-1, 4, 120),
    )
    assert explanations(rows, 4, IDLE).tolist() == naive_explanations(rows)


def vanished_sessions(random, n_slots=600, width=6):
    """Candidates of one to three views of five pages, and the views that they are made of."""
    owners = np.repeat(np.arange(n_slots * width), random.integers(1, 4, n_slots * width))
    slots = Slots(np.full(n_slots, VANISHED), np.zeros(n_slots, int))
    material = records(5, page=random.integers(2, 2**62, 5))
    return Candidates(slots, width, owners, random.integers(5, size=len(owners)), np.zeros(len(owners), int)), material


def naive_counts(candidates, weights):
    counts = Counter()
    for weight, (start, end) in zip(weights, pairwise(candidates.starts), strict=True):
        pages = candidates.places[start:end].tolist()
        for thing in (*pages, *pairwise(pages), *["bounce"] * (len(pages) == 1)):
            counts[thing] += weight
    return counts


@pytest.mark.parametrize("seed", range(3))
def test_balanced_choices_have_their_expected_counts_far_more_nearly_than_draws(seed):
    random = np.random.default_rng(seed)
    candidates, material = vanished_sessions(random)
    weights = random.dirichlet(np.ones(6), 600).ravel()
    chosen = balanced_choice(candidates, weights, material, material[:0], IDLE, random)
    assert (chosen // 6).tolist() == list(range(600))
    expected, found = (naive_counts(candidates, own) for own in (weights, np.bincount(chosen, minlength=3600)))
    assert max(abs(found[thing] - count) for thing, count in expected.items()) < 7  # draws miss pages by about 15


def test_calibration_brings_each_page_to_what_its_logged_views_imply():
    candidates, material = vanished_sessions(np.random.default_rng(0))
    logged = [330, 290, 240, 190, 150]
    loss = Loss((Cause(WHOLE_SITE, 0.5, False),), ALWAYS)
    weights = calibrated_weights(candidates, material, material.repeat(logged), loss, n_shards=100)
    assert weights.reshape(600, 6).sum(axis=1) == pytest.approx(1)
    assert [naive_counts(candidates, weights)[page] for page in range(5)] == pytest.approx(logged, 0.04)


@pytest.mark.parametrize("lost", [0.3, 0.7])
def test_the_true_lengths_of_sessions_follow_from_their_survivors(lost):
    random = np.random.default_rng(0)
    lengths = random.geometric(random.beta(4, 6, 40_000))
    survivors = random.binomial(lengths, 1 - lost)
    found = true_lengths(survivors[survivors > 0], lost)
    assert [found.sum(), found @ LENGTHS] == pytest.approx([len(lengths), lengths.sum()], 0.03)
    assert found[0] == pytest.approx(np.sum(lengths == 1), 0.08)
