import pytest

from tests.support.android import Converted
from tests.support.random_graphs import random_graph, seeds

MOVES_BLOCKS_OF_A_MASK, PICKS_ONE_OF_ONE = 8738, 10156


@pytest.mark.parametrize("seed", [*seeds(24), MOVES_BLOCKS_OF_A_MASK, PICKS_ONE_OF_ONE])
def test_a_random_graph_is_right_on_the_cpu_and_on_the_delegate(seed, gpu_runner, tmp_path):
    model, feeds, text = random_graph(seed)
    print(text)
    Converted(model, feeds, tmp_path).check(gpu_runner)
