"""A profile that names another tool's file, in place of our conversion."""

import re
from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.runners import tiny_tflite as tiny
from tests.support.commands import edgeproof, save_model, stored, write
from tests.support.models import tiny_model

pytestmark = pytest.mark.usefixtures("project")


def check(body, outputs, status, **inputs):
    """Hold the .tflite file of another graph to net.onnx."""
    onnx.save(tiny_model(body, outputs=outputs, **inputs)[0], "other.onnx")
    edgeproof("android", "other.onnx", "--precision", "fp32", "--convert-only", "--out", "other")
    write("net.yaml", "model: net.onnx\ntargets: {android: {converted: other/model.tflite}}")
    return edgeproof("android", "net.yaml", "--on", "host-cpu", "--out", "o", status=status)


def test_a_channels_last_file_with_other_names_is_checked_as_it_is():
    save_model("net", "y = Relu(x)")
    check("Identity = Relu(input_1)", ["Identity"], 0, input_1=(1, 16, 20, 3))
    assert Path("o/model.tflite").read_bytes() == Path("other/model.tflite").read_bytes()
    assert stored("o")["inputs"][0]["channels_last"]


def test_a_wrong_file_fails_its_gates():
    save_model("net", "y = Relu(x)")
    assert "FAILED" in check("y = Abs(x)", ["y"], 1, x=(1, 3, 16, 20))


def test_tensors_of_one_size_are_paired_by_name_and_never_by_a_guess():
    save_model("net", "y = Sub(left, right)", left=(1, 4), right=(1, 4))
    named = {"serving_default_right": (1, 4), "serving_default_left": (1, 4)}
    check("y = Sub(serving_default_left, serving_default_right)", ["y"], 0, **named)
    assert "cannot tell which" in check("y = Sub(a, b)", ["y"], 2, a=(1, 4), b=(1, 4))


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"x": (1, 3, 8, 8)}, "Give samples of the shape"),
        ({"x": np.ones((1, 3, 16, 20), np.int32)}, "has int32"),
    ],
)
def test_a_file_with_another_interface_is_exit_2(inputs, message):
    save_model("net", "y = Relu(x)")
    assert message in check("y = Add(x, x)", ["y"], 2, **inputs)


def check_written(body, status, place, signatures=("serving_default",)):
    save_model("net", "y = Abs(x)", x=(1, 4))
    tiny.write(Path("other.tflite"), body, signatures)
    write("net.yaml", "model: net.onnx\ntargets: {android: {converted: other.tflite}}")
    return edgeproof("android", "net.yaml", "--on", place, status=status)


@pytest.mark.parametrize(("keys", "message"), [((), "no signature"), ("ab", "2 signatures (a, b)")])
def test_a_file_without_exactly_one_signature_is_exit_2(keys, message):
    assert message in check_written(tiny.third, 2, "host-cpu", keys)
    assert message in edgeproof("compare", "other.tflite", "other.tflite", status=2)


@pytest.mark.usefixtures("gpu_runner")
def test_a_file_that_kills_litert_is_exit_3_with_its_last_words():
    said = check_written(tiny.computed_bias, 3, "host")
    assert re.search(r"LiteRT crashed \(.+\)\n +\S", said)
