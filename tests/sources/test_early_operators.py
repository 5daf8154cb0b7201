import onnx
import pytest

from tests.support.commands import edgeproof
from tests.support.models import tiny_model


@pytest.mark.usefixtures("project")
@pytest.mark.parametrize("target", ["android", "cuda"])
def test_layer_normalization_is_read_below_the_opset_that_made_it_standard(target):
    body = "y = LayerNormalization<axis=1, epsilon=0.1>(x, g, b)"
    model, _ = tiny_model(body, opset=12, weights={"g": (3, 8), "b": (3, 8)}, x=(2, 3, 8))
    onnx.save(model, "net.onnx")
    assert "PASSED" in edgeproof(target, "net.onnx", "--precision", "fp32", "--on", "host-cpu")
