import math

import numpy as np
import pytest
import torch

from cnnspec.verify import compare, relative_error

ONES = np.ones((2, 3))


def test_the_error_is_a_relative_norm():
    assert relative_error(np.array([3.0, 5.0]), np.array([3.0, 4.0])) == pytest.approx(1 / 5)
    assert relative_error(torch.ones(2, 3, requires_grad=True), ONES) == 0


@pytest.mark.parametrize("size", [1e-200, 1e200])
def test_the_scale_does_not_matter(size):
    assert relative_error(1.5 * size * ONES, size * ONES) == pytest.approx(0.5)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_what_is_not_finite_never_passes(value):
    broken = ONES.copy()
    broken[1, 2] = value
    assert relative_error(broken, ONES) == relative_error(ONES, broken) == relative_error(broken, broken) == math.inf
    assert compare(broken, ONES).detail == f"it has {value} at [1, 2]"


def test_shapes_are_not_broadcast():
    assert compare(ONES[:1], ONES) == (math.inf, "it has shape [1, 3], not [2, 3]")


def test_the_worst_of_several_outputs_counts():
    assert relative_error((1000 * ONES, 2 * ONES), (1000 * ONES, ONES)) == 1
    assert relative_error((ONES, ONES), ONES) == math.inf


def test_only_zero_equals_zero():
    assert relative_error(0 * ONES, 0 * ONES) == 0
    assert relative_error(1e-30 * ONES, 0 * ONES) == math.inf
