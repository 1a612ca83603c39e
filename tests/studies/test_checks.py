"""The measures of error reject wrong results."""

import numpy as np
import pytest

from gonogo.studies import checks
from tests.harness.test_measure import WRONG, doubling, outcome


@pytest.mark.parametrize("check", [checks.relative_l2, checks.relative_max, checks.mismatches])
@pytest.mark.parametrize("fault", WRONG)
def test_every_measure_of_error_rejects(fault, check):
    assert outcome(WRONG[fault](), work=doubling(check=check))["status"] == "wrong"


def test_the_backward_error_rejects():
    a, b = np.array([[2.0, 1], [1, 3]]), np.array([[1e-20, 1], [0, 2]])
    error, x = checks.backward_error(a, b), np.linalg.solve(a, b)
    assert error(x) < 1e-15
    assert error(x * [0, 1]) == 1  # a small column is not hidden by a large one
    assert np.isnan(error(x * [1, np.nan]))
