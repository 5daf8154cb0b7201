import numpy as np
import pytest

from tests.support.models import run_ort

DEPTH = 4098
RNG = np.random.default_rng(0)
X, W = (np.float32(RNG.uniform(0, 1, shape)) for shape in ((3, DEPTH), (DEPTH, 5)))
PRODUCTS = {
    "weights": {"x": X, "weights": {"w": W}},
    "run_time": {"x": X, "w": W},
    "vector": {"x": X, "weights": {"w": W[:, 0]}},
}


@pytest.mark.parametrize("given", PRODUCTS.values(), ids=PRODUCTS)
def test_thousands_of_positive_terms_add_up_in_half_precision(convert, gpu_runner, given):
    converted = convert("y = MatMul(x, w)", given, precision="fp16")
    outputs, placement = converted.run(gpu_runner)
    assert placement.fallback_nodes == 0
    np.testing.assert_allclose(outputs["y"], run_ort(converted.model, converted.feeds)["y"], 0.01)
