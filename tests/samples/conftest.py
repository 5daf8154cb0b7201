import onnx
import pytest

from edgeproof.profile.model import Profile
from edgeproof.samples import open_samples
from edgeproof.sources.onnx.reader import load_source
from tests.support.models import tiny_model


@pytest.fixture
def opened(tmp_path):
    """Open samples for a model with one input "x" of the given dimensions."""

    def open_(samples, dims=(1, 4), options=(), **profile):
        model, _ = tiny_model("y = Neg(x)", x=(1,) * len(dims))
        declared = onnx.helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, dims)
        model.graph.input[0].CopyFrom(declared)
        path = tmp_path / "model.onnx"
        onnx.save(model, path)
        profile = Profile(model=path, samples=samples, inputs={"x": dict(options)}, **profile)
        return open_samples(load_source(path), profile)

    return open_
