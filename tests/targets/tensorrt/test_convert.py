import numpy as np
import pytest

from edgeproof.errors import InputError
from tests.support.models import assert_same, run_ort, tiny_model
from tests.support.nvidia.rtx import assert_builds

NET = "a = Conv<pads=[1,1,1,1]>(x, v) r = Relu(a) y = Conv(r, w)"
RANGE = {"min_shape": [1, 3, 8, 8], "shape": [2, 3, 16, 8], "max_shape": [4, 3, 32, 8]}


def net(body=NET, dynamic=()):
    model, feeds = tiny_model(body, x=(2, 3, 16, 8), weights={"v": (8, 3, 3, 3), "w": (4, 8, 1, 1)})
    for axis in dynamic:
        model.graph.input[0].type.tensor_type.shape.dim[axis].dim_param = f"size{axis}"
    return model, feeds


def input_dims(converted):
    return [d.dim_value or None for d in converted.proto.graph.input[0].type.tensor_type.shape.dim]


def test_samples_fix_the_sizes_that_have_no_range(convert):
    assert input_dims(convert(*net(dynamic=(0, 2, 3)))) == [2, 3, 16, 8]


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_range_stays_dynamic_and_goes_to_the_builder(precision, convert):
    model, feeds = net(NET.replace("y =", "c =") + " y = Flatten(c)", dynamic=(0, 2, 3))
    converted = convert(model, feeds, precision, check=True, inputs={"x": RANGE})
    assert converted.report.verdict == "passed"
    assert input_dims(converted) == [None, 3, None, 8]
    assert converted.hints.shapes == {"x": list(RANGE.values())}
    other = {"x": np.random.default_rng(0).standard_normal((3, 3, 9, 8), np.float32)}
    assert_same(run_ort(converted.proto, other), run_ort(model, other), 1e-2)
    assert_builds(converted.path)


def test_a_range_moves_with_the_channels(convert):
    inputs = {"x": RANGE | {"channels_last": True, "dtype": "uint8", "scale": 255}}
    converted = convert(net(dynamic=(0, 2))[0], None, "fp16", check=True, inputs=inputs)
    assert converted.report.verdict == "passed"
    assert converted.hints.shapes["x"][2] == [4, 32, 8, 3]
    assert_builds(converted.path)


def test_a_shape_outside_its_range_is_refused(convert):
    with pytest.raises(InputError, match="min_shape"):
        convert(net(dynamic=(0, 2))[0], None, inputs={"x": RANGE | {"shape": [8, 3, 16, 8]}})


def test_int8_is_written_as_types_where_tensorrt_has_no_calibrator(convert):
    converted = convert(*net(), "int8", check=True)
    assert converted.report.verdict == "passed"
    assert converted.operators.count("QuantizeLinear") >= 2
    assert "Cast" not in converted.operators, "a cast would keep a layer from its Q/DQ nodes"
    assert not converted.path.with_name("calibration.cache").exists()
    assert_builds(converted.path)


def test_int8_is_a_cache_beside_a_float_graph_on_jetpack_6(convert):
    converted = convert(*net(), "int8", "orin-jp6", check=True)
    assert converted.report.verdict == "passed" and "simulated" in converted.report.runtime
    assert converted.operators == ["Conv", "Relu", "Conv"]
    assert "\nx: " in converted.path.with_name("calibration.cache").read_text()


def test_the_builder_is_told_each_nodes_source(convert):
    converted = convert(*tiny_model("[act] y = Gelu(x)", x=(2, 3)), device="orin-jp6")
    assert len(converted.operators) > 1
    assert list(converted.hints.sources.values()) == [["act", "Gelu"]] * len(converted.operators)


def test_an_input_that_sets_a_shape_is_pointed_out_before_a_device_is_booked(convert):
    body = "end = Add(at, two) s = Slice(x, at, end) y = Gather(s, rows)"
    source = tiny_model(body, x=(8,), at=[2], rows=[0], weights={"two": [2]})
    assert [note.node for note in convert(*source).report.notes] == ["at"]


def test_samples_of_different_sizes_are_checked_within_a_range(convert, tmp_path):
    (folder := tmp_path / "samples").mkdir()
    for batch in (1, 3):
        x = np.random.default_rng(batch).standard_normal((batch, 3, 8 * batch, 8), np.float32)
        np.savez(folder / f"{batch}.npz", x=x)
    model = net(dynamic=(0, 2))[0]
    report = convert(model, None, check=True, samples="samples", inputs={"x": RANGE}).report
    assert (report.verdict, report.samples.count) == ("passed", 2)


def test_an_input_that_becomes_an_attribute_leaves_no_initializer(convert):
    source = tiny_model("y = ReduceMean(x, axes)", weights={"axes": [1]}, x=(2, 3))
    assert list(convert(*source, device="orin-jp6").proto.graph.initializer) == []
