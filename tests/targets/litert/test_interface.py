import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

from edgeproof.errors import InputError, Refusal
from tests.support.models import assert_same, run_ort


def test_the_signature_has_the_sources_names(convert):
    converted = convert(
        '"out/b:0" = Neg(z) a = Sub(x, z)', {"x": (2,), "z": (2,), "outputs": ["out/b:0", "a"]}
    )
    (signature,) = Interpreter(str(converted.artifact.path)).get_signature_list().values()
    assert {key: set(names) for key, names in signature.items()} == {
        "inputs": {"x", "z"},
        "outputs": {"out/b:0", "a"},
    }


PORTS = {
    "scalar": ("y = Neg(x)", {"x": ()}),
    "rank_6": ("y = Transpose<perm=[5,1,0,3,2,4]>(x)", {"x": (2, 3, 2, 4, 1, 5)}),
    "constant_and_repeated": ("y = Shape(x) y1 = Shape(x) y2 = Abs(x) y3 = Abs(x)", {"x": (2, 3)}),
    "unused_input": ("y = Abs(x)", {"x": (2,), "z": (3,)}),
    "bool": ("y = Not(x)", {"x": np.array([True, False])}),
    "float16": ("y = Relu(x)", {"x": np.float16([-1.5, 2])}),
    "int8_wraps": ("y = Add(x, x)", {"x": np.int8([-100, 5, 100])}),
    "uint8_wraps": ("y = Cast<to=2>(x)", {"x": np.int32([-1, 5, 300])}),
    "int64_unbounded": ("y = Min(x, top)", {"x": [-4, 7], "weights": {"top": 2**63 - 1}}),
}


@pytest.mark.parametrize(("body", "given"), PORTS.values(), ids=PORTS)
def test_a_port_keeps_its_values(convert, gpu_runner, body, given):
    artifact = convert(body, given).check(gpu_runner).artifact
    for port in (*artifact.inputs, *artifact.outputs):
        assert port.dtype == port.source_dtype.replace("int64", "int32")
        assert len(port.shape) <= 4


def test_our_own_index_arithmetic_is_not_reported_as_narrowing(convert):
    converted = convert("y = GridSample(x, z)", {"x": (1, 2, 4, 4), "z": (1, 3, 3, 2)})
    assert not converted.artifact.notes


def test_narrowing_is_reported_and_range_checked(convert, cpu_runner):
    converted = convert("y = Mul(x, x) y1 = Neg(z)", {"x": [3], "z": np.float64([0.5])})
    assert_same(converted.run(cpu_runner)[0], run_ort(converted.model, converted.feeds))
    assert {note.operator for note in converted.artifact.notes} == {"Mul", "Neg"}
    with pytest.raises(InputError, match="int32 input cannot hold"):
        converted.artifact.inputs[0].encode(np.array([2**40]))


def test_a_refusal_names_every_node(convert):
    with pytest.raises(Refusal) as refusal:
        convert("y = Add(x, big) y1 = Mul(x, big)", {"x": [1], "weights": {"big": 2**40}})
    assert [finding.operator for finding in refusal.value.findings] == ["Add", "Mul"]
    assert "does not fit" in str(refusal.value)


def test_a_type_that_litert_lacks_is_refused_by_name(convert):
    with pytest.raises(Refusal, match=r'input "x".*uint64'):
        convert("y = Cast<to=1>(x)", {"x": np.uint64([1])})
