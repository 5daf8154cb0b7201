"""Our prediction against the real delegate's own count."""

import numpy as np
import pytest

from tests.support.models import assert_same, run_ort

INTEGERS = np.arange(8, dtype=np.int32).reshape(1, 1, 2, 4)
SPLIT = {  # name: (body, the source nodes that are turned down)
    "at_the_end": ("a = Add(x, x) b = Mul(a, x) y = BitwiseXor(b, x)", ["y"]),
    "in_the_middle": (
        "a = Add(x, x) b = BitwiseXor(a, x) c = Mul(b, x) d = Sub(c, x) y = Max(d, x)",
        ["b"],
    ),
    "dynamic": ("a = Add(x, x) y = NonZero(a)", ["y"]),
}


@pytest.mark.parametrize(("body", "culprits"), SPLIT.values(), ids=SPLIT)
def test_a_fallback_is_predicted_and_named(convert, gpu_runner, body, culprits):
    converted = convert(body, {"x": INTEGERS})
    predicted = converted.artifact.placement
    outputs, observed = converted.run(gpu_runner)
    assert_same(outputs, run_ort(converted.model, converted.feeds))
    assert (predicted.evidence, observed.evidence) == ("predicted", "observed")
    assert predicted.fallback_nodes == observed.fallback_nodes > 0
    assert predicted.partitions == observed.partitions
    assert [n.accelerated for n in predicted.nodes] == [n.accelerated for n in observed.nodes]
    named = {node.source for node in observed.nodes if node.remedy}
    assert named == set(culprits)
