import numpy as np
import pytest

from edgeproof.precision import activations
from edgeproof.precision.half.measured import range_findings
from edgeproof.precision.ranges import PERCENTILE, Observer, Range
from tests.support.models import prepared, run_ort, tiny_model

BELL = np.random.default_rng(0).normal(size=(20, 50_000)).astype(np.float32)


def observed(method, stream):
    observer = Observer(method)
    for array in stream:
        observer.add(array)
    return observer.range()


def test_minmax_spans_every_sample_and_zero():
    assert observed("minmax", np.float32([[1, 2], [7, 3]])) == Range(0, 7)


@pytest.mark.parametrize("scale", [1e-4, 1, 300])
def test_the_percentile_is_numpys_in_any_order(scale):
    growing = BELL * np.linspace(0.1, 2, 20, dtype=np.float32)[:, None] * scale
    forwards = observed("percentile", growing)
    assert forwards == observed("percentile", growing[::-1])
    assert forwards.magnitude == pytest.approx(np.percentile(abs(growing), PERCENTILE), rel=0.02)


@pytest.mark.parametrize("method", ["percentile", "entropy"])
def test_an_outlier_is_clipped_and_a_flat_spread_is_not(method):
    assert 3 < observed(method, [*np.maximum(BELL, 0), np.float32([40])]).high < 6
    assert observed(method, [np.linspace(-1, 1, 99_999)]).magnitude > 0.98


@pytest.mark.parametrize("method", ["minmax", "percentile", "entropy"])
@pytest.mark.parametrize("values", [[], [0, 0], [1, np.nan], [1, -np.inf], [1, -3e38]])
def test_some_tensors_give_no_scale(method, values):
    assert not observed(method, [np.float32(values)]).suits_int8


def test_every_tensor_is_seen_across_stretches(tmp_path, monkeypatch):
    monkeypatch.setattr(activations, "_STRETCH_BYTES", 1)
    model, feeds = tiny_model("a = Exp(x) b = Tanh(a) c = Cos(b) y = Add(c, a)", x=(2, 3))
    graph, _ = prepared(model, feeds, tmp_path)
    seen = [(value.name, array) for value, array in activations.activations(graph, [feeds] * 2)]
    assert [name for name, _ in seen] == list("xabcy") * 2
    np.testing.assert_array_equal(seen[-1][1], run_ort(model, feeds)["y"])


def test_only_the_node_where_an_overflow_starts_is_named(tmp_path):
    body = "[grow] a = Exp(x) [carry] b = Sqrt(a) [shrink] y = Log(b)"
    model, feeds = tiny_model(body, x=[1.0, 30.0])
    graph, _ = prepared(model, feeds, tmp_path)
    assert [finding.node for finding in range_findings(graph, [feeds])] == ["grow"]
    assert range_findings(graph, [{"x": np.float32([1, 11])}]) == []
