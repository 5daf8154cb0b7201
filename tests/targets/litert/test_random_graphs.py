import numpy as np
import pytest

from tests.support.android import Converted
from tests.support.random_blocks import BLOCKS, picture_shape
from tests.support.random_graphs import Chain, any_shape, random_graph, random_network, seeds
from tests.support.random_steps import STEPS


@pytest.mark.parametrize("seed", seeds(24))
def test_a_random_graph_is_right_on_the_cpu_and_on_the_delegate(seed, gpu_runner, tmp_path):
    model, feeds, text = random_graph(seed)
    print(text)
    Converted(model, feeds, tmp_path).check(gpu_runner)


@pytest.mark.parametrize("seed", seeds(16))
def test_a_random_network_is_right_on_the_cpu_and_on_the_delegate(seed, gpu_runner, tmp_path):
    model, feeds, text = random_network(seed)
    print(text)
    Converted(model, feeds, tmp_path).check(gpu_runner)


@pytest.mark.parametrize(("steps", "first_shape"), [(STEPS, any_shape), (BLOCKS, picture_shape)])
def test_no_step_is_always_thrown_away(steps, first_shape):
    """A step that cannot be drawn would leave its operators untested, with nothing to show it."""

    def is_kept(step, seed):
        chain = Chain(np.random.default_rng(seed), first_shape)
        chain.attempt(step, chain.results[0])
        return len(chain.results) > 1

    lost = [step for step in set(steps) if not any(is_kept(step, seed) for seed in range(40))]
    assert [step.__name__ for step in lost] == []
