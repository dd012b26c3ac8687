import numpy as np
import pytest

from krimp_spark import InputError, rubins_rules


def test_rubins_rules_on_a_worked_example():
    # Between 1, within 2, total 2 + 4/3; the holes' share is 0.4, so df = 2 / 0.16.
    pooled = rubins_rules([9, 10, 11], [1, 2, 3])
    assert (pooled.estimate, pooled.std_error**2, pooled.df) == pytest.approx((10, 10 / 3, 12.5))
    assert pooled.upper - 10 == 10 - pooled.lower == pytest.approx(2.1692 * (10 / 3) ** 0.5, rel=1e-4)
    assert pooled.missing_information == pytest.approx(0.4 + 0.6 * 2 / 15.5)
    assert rubins_rules([9, 10, 11], [1, 2, 3], 7).df == pytest.approx(1 / (1 / 12.5 + 1 / (0.8 * 7 * 0.6)))
    assert rubins_rules([0.1] * 3, [0, 0, 0], 7) == pytest.approx((0.1, 0, 0.1, 0.1, 7, 0))


@pytest.mark.parametrize(("estimates", "variances"), [([1], [1]), ([1, np.nan], [1, 1]), ([1, 2], [1, -1])])
def test_rubins_rules_refuse_what_cannot_be_pooled(estimates, variances):
    with pytest.raises(InputError, match="Pooling needs"):
        rubins_rules(estimates, variances)
