import pytest
from property_support import check_seed


@pytest.mark.filterwarnings("ignore:Mean of empty slice")
@pytest.mark.parametrize("first", range(0, 6000, 1000))
def test_random_ops_agree_with_numpy(first, every_target):
    for seed in range(first, first + 1000):
        check_seed(seed)
