"""A drawn model gives on PoCL what it does on the CPU. `scripts/test routes` is the long form."""

import pytest
from drawn_problems import Problem
from route_support import TOLERANCES, assert_same, check_observers, fitted, seeds

import stoker as sk


@pytest.mark.filterwarnings("ignore:this step has control flow")  # a float64 recurrence
@pytest.mark.parametrize("seed", seeds("1-2"))
def test_a_device_agrees_with_the_cpu(seed):
    problem = Problem(seed)
    with sk.device("cpu"):
        expected = fitted(problem, shuffle=True)
    with sk.device("opencl:0"):
        found = fitted(problem, True, form=seed)
        assert_same(found, expected, "PoCL", TOLERANCES[problem.policy])
        check_observers(problem, found, [("Checkpoint", "NaNGuard")])
