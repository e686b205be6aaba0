"""A drawn model gives the same numbers by every route. `scripts/test routes` is the long form."""

import pytest
from drawn_problems import Problem
from route_support import check_inference, check_training, seeds


@pytest.mark.parametrize("seed", seeds("0-19"))
def test_all_routes_agree(seed):
    check_inference(Problem(seed))
    check_training(Problem(seed))
