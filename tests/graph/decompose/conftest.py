import onnx
import pytest

from edgeproof.checks.reference import Reference
from edgeproof.sources.onnx.reader import load_source
from tests.support.android import Converted
from tests.support.decomposition import run_decomposed
from tests.support.models import assert_same, run_ort


@pytest.fixture
def check(tmp_path, gpu_runner):
    """Assert that a case keeps its values: as ONNX, on LiteRT's CPU and on its GPU delegate."""

    def run(build, expected=None, *, on_gpu=True):
        model, feeds = build()
        expected = expected(**feeds) if expected else run_ort(model, feeds)
        for half in (False, True):
            assert_same(run_decomposed(model, feeds, tmp_path, half=half), expected)
        converted = Converted(model, feeds, tmp_path)
        outputs, observed = converted.run(gpu_runner)
        assert_same(outputs, expected)
        if on_gpu:
            assert_same(converted.on_cpu, expected)
        for placement in (converted.artifact.placement, observed):
            assert (placement.fallback_nodes == 0) == on_gpu

    return run


@pytest.fixture
def reference(tmp_path):
    """For `check`: what a run would hold a case to, where ONNX Runtime alone cannot say."""

    def of(build):
        onnx.save(build()[0], tmp_path / "reference.onnx")
        return lambda **feeds: Reference(load_source(tmp_path / "reference.onnx"), {})(feeds)

    return of
