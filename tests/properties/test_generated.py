from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import pytest
from hypothesis import given, settings

from cnnspec.verify.strategies import cases
from tests.properties.properties import failures_among, hold_for
from tests.properties.seeds import IN_CI, SEEDS

IS_LONG = len(SEEDS) > len(IN_CI)
TOGETHER = 500 if IS_LONG else 25
SHARES = [SEEDS[start : start + TOGETHER] for start in range(0, len(SEEDS), TOGETHER)]


@pytest.mark.parametrize("seeds", SHARES, ids=lambda seeds: f"{seeds[0]}-{seeds[-1]}")
def test_every_property_holds(seeds):
    if IS_LONG:  # Generated kernels stay in memory for as long as their process lives.
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            failures = process.submit(failures_among, seeds).result()
    else:
        failures = failures_among(seeds)
    if failures:
        pytest.fail("\n\n".join(failures), pytrace=False)


@settings(max_examples=60)
@given(cases())
def test_every_property_holds_for_what_hypothesis_draws(case):
    hold_for(case, seed=0)
