import re

import numpy as np
import onnx
import pytest
from ai_edge_litert.interpreter import Interpreter

from tests.support.commands import edgeproof, save_model, stored, write

pytestmark = pytest.mark.usefixtures("project")
ON = {"android": "host-cpu", "dla": "host", "cuda": "host"}
CHAIN = "e = Erf(x) a = Conv(e, w) r = Relu(a) b = Conv(r, w) n = NonZero(b) y = Cast<to=1>(n)"


def job(target, lines, status=0):
    write("net.yaml", f"model: net.onnx\n{lines}\ntargets: {{{target}: {{}}}}")
    said = edgeproof(target, "net.yaml", "--on", ON[target], "--out", "out", status=status)
    return said if status else stored("out")


@pytest.mark.parametrize("target", ON)
def test_a_cut_keeps_what_lies_between_and_the_reference_is_cut_alike(target):
    save_model("net", CHAIN)
    report = job(target, "cut: {inputs: e, outputs: [r, b]}")
    assert [[p["name"] for p in report[side]] for side in ("inputs", "outputs")] == [
        ["e"],
        ["r", "b"],
    ]
    assert (report["verdict"], report["placement"]["fallback_nodes"]) == ("passed", 0)


def test_a_cut_may_begin_at_one_result_of_a_node_that_it_keeps():
    save_model("net", "a, b = Split<axis=2, num_outputs=2>(x) y = Mul(a, b)")
    report = job("cuda", "cut: {inputs: [b]}")
    assert [port["name"] for port in report["inputs"]] == ["x", "b"]


@pytest.mark.parametrize(
    ("cut", "message"),
    [
        ("{outputs: [relu]}", r'(?s)"relu".*no such tensor'),
        ("{inputs: [b], outputs: [a]}", "none of its"),
    ],
)
def test_a_wrong_cut_is_named(cut, message):
    save_model("net", CHAIN)
    assert re.search(message, job("cuda", f"cut: {cut}", status=2))


@pytest.mark.parametrize("target", ON)
def test_a_renamed_port_has_its_new_name_in_the_file_alone(target):
    ports = "inputs: {x: {rename: image}}\noutputs: {y: {rename: features, gates: {cosine: 0.9}}}"
    report = job(target, f"samples: net.npz\n{ports}")
    if target == "android":
        signature = Interpreter("out/model.tflite").get_signature_list()["serving_default"]
        names = [*signature["inputs"], *signature["outputs"]]
    else:
        graph = onnx.load("out/model.onnx").graph
        names = [port.name for port in (*graph.input, *graph.output)]
    assert names == ["image", "features"]
    assert {c["gate"]: c["status"] for c in report["checks"]}["cosine"] == "passed"


def test_two_ports_cannot_get_one_name():
    assert 'two ports the name "x"' in job("cuda", "outputs: {y: {rename: x}}", status=2)


def test_the_cut_that_inspect_suggests_is_one_loadable():
    body = """
        a = Conv(x, u) r = Relu(a) e = Erf(r) b = Conv<pads=[1,1,1,1]>(e, v) s = Add(b, r)
        c = Conv<pads=[1,1,1,1]>(s, v) y = Erf(c)
    """
    save_model("net", body, {"u": (16, 3, 1, 1), "v": (16, 16, 3, 3)})
    said = edgeproof("inspect", "net.onnx", "--target", "dla")
    lines = re.search(r"(?m)^ +cut:\n.*\n.*", said)[0]
    assert lines.split() == ["cut:", "inputs:", '["e",', '"r"]', "outputs:", '["c"]']
    placement = job("dla", lines.strip())["placement"]
    assert (placement["fallback_nodes"], placement["partitions"]) == (0, 1)


def test_recorded_outputs_stand_for_the_source():
    save_model("net", "y = Neg(x)")
    np.savez("right.npz", y=-np.load("net.npz")["x"])
    np.savez("wrong.npz", y=np.load("net.npz")["x"])
    assert "right.npz" in job("cuda", "samples: net.npz\nexpected: right.npz")["reference"]
    job("cuda", "samples: net.npz\nexpected: wrong.npz", status=1)
