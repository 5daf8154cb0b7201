import pytest

from tests.support.android import Converted
from tests.support.random_graphs import random_graph, random_network, seeds

FOUND_FAULTS = {
    "moves blocks of a mask": 8738,
    "picks one of one": 10156,
    "norms a pair": 13058,
    "stacks what it split": 17826,
}
STEPS_UP_BESIDE_A_CONSTANT = 1231


@pytest.mark.parametrize("seed", [*seeds(24), *FOUND_FAULTS.values()])
def test_a_random_graph_is_right_on_the_cpu_and_on_the_delegate(seed, gpu_runner, tmp_path):
    model, feeds, text = random_graph(seed)
    print(text)
    Converted(model, feeds, tmp_path).check(gpu_runner)


@pytest.mark.parametrize("seed", [*seeds(16), STEPS_UP_BESIDE_A_CONSTANT])
def test_a_random_network_is_right_on_the_cpu_and_on_the_delegate(seed, gpu_runner, tmp_path):
    model, feeds, text = random_network(seed)
    print(text)
    Converted(model, feeds, tmp_path).check(gpu_runner)
