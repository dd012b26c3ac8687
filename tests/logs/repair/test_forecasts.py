import numpy as np
import pytest

from krimp_spark.logs.repair.forecasts import forecast
from krimp_spark.logs.repair.volumes import Timeline, Volumes

SLOTS = 288  # in a day


def timeline(n_days):
    return Timeline(Volumes.none(), np.arange(n_days), 300, np.ones(n_days * SLOTS, bool))


@pytest.mark.parametrize("lost_day", [0, 1])
def test_of_two_days_the_lost_one_is_like_the_other_however_that_begins_or_ends(lost_day):
    counts, stretch = np.full(2 * SLOTS, 500.0), np.arange(2 * SLOTS) // SLOTS == lost_day
    counts[:6] = counts[-6:] = 10
    expected = forecast(counts * ~stretch, ~stretch, stretch, timeline(2))
    assert expected.counts.sum() == pytest.approx(counts[~stretch].sum(), rel=0.02)


def test_the_hours_come_from_other_days_and_the_level_from_either_side():
    day = 300 + 200 * np.sin(np.linspace(0, 2 * np.pi, SLOTS))
    counts, stretch = np.concatenate([day, 2 * day]), np.isin(np.arange(2 * SLOTS), range(SLOTS + 100, SLOTS + 160))
    expected = forecast(counts * ~stretch, ~stretch, stretch, timeline(2))
    assert expected.counts[stretch] == pytest.approx(counts[stretch], rel=0.03)
