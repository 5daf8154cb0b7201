"""Model files as they really arrive: saved in every way, damaged, or not ONNX at all."""

import pickle
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from edgeproof.errors import InputError
from edgeproof.graph.export import to_onnx
from edgeproof.profile.model import Profile
from edgeproof.sources.onnx.reader import load_source
from edgeproof.sources.prepare import prepare
from tests.runners import tiny_tflite
from tests.support.commands import edgeproof, save_model
from tests.support.flows import branches
from tests.support.models import assert_same, run_ort, tiny_model

MODEL = Path("net.onnx")
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 9\n"


def refusal(model=MODEL):
    before = Path(model).is_file() and Path(model).read_bytes()
    said = edgeproof("android", model, "--convert-only", status=2)
    assert before == (Path(model).is_file() and Path(model).read_bytes())
    assert not list(Path().rglob("model.tflite"))
    return said


def save_checkpoint(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("net/data.pkl", pickle.dumps({}))


NOT_MODELS = {
    "empty": (lambda path: path.write_bytes(b""), "is empty"),
    "truncated": (lambda path: path.write_bytes(MODEL.read_bytes()[:-200]), "cut short"),
    "lfs_pointer": (lambda path: path.write_bytes(LFS_POINTER), "git lfs pull"),
    "checkpoint.pt": (save_checkpoint, "load_state_dict"),
    "old_checkpoint.pth": (lambda path: path.write_bytes(pickle.dumps({}, 2)), "PyTorch"),
    "converted.tflite": (lambda path: tiny_tflite.write(path, tiny_tflite.third), "LiteRT"),
    "web_page": (lambda path: path.write_text("\n<!DOCTYPE html><html>"), "web page"),
    "text": (lambda path: path.write_text("hello, world\n"), "not an ONNX model"),
    "folder": (Path.mkdir, "not a file"),
}


@pytest.mark.parametrize("name", NOT_MODELS)
def test_other_files_are_named_for_what_they_are(name, project):
    write, message = NOT_MODELS[name]
    path = Path(name if "." in name else f"{name}.onnx")
    write(path)
    said = refusal(path)
    assert path.name in said
    assert message in said


def test_a_file_cut_anywhere_is_refused(tmp_path):
    """The opset comes last, and without it the graph would be read with another meaning."""
    whole = tiny_model("y = Softmax(x)", opset=11, x=(2, 3, 4))[0].SerializeToString()
    for length in range(1, len(whole)):
        (tmp_path / "cut.onnx").write_bytes(whole[:length])
        with pytest.raises(InputError, match="cut short"):
            load_source(tmp_path / "cut.onnx")


def with_opset(version):
    return lambda model: setattr(model.opset_import[0], "version", version)


def with_nodes(text):
    def change(model):
        del model.graph.node[:]
        model.graph.node.extend(onnx.parser.parse_graph(f"g () => () {{ {text} }}").node)

    return change


BROKEN = {
    "cycle": (with_nodes("a = Add(x, b) b = Neg(a) y = Relu(b)"), "cycle: a -> b -> a"),
    "cycle_through_a_subgraph": (
        with_nodes(f"c = IsNaN(x) y = If(c) {branches('p = Neg(y)', 'q = Neg(x)')}"),
        "cycle",
    ),
    "two_makers": (with_nodes("y = Neg(x) y = Relu(x)"), 'both named "y"'),
    "missing_input": (with_nodes("y = Add(x, z)"), 'makes its input "z"'),
    "missing_output": (with_nodes("z = Neg(x)"), 'output "y": nothing in the model makes it'),
    "unknown_operator": (with_nodes("a = Blur(x) y = Neg(a)"), 'Blur "a": edgeproof does not know'),
    "unknown_domain": (with_nodes("a = acme.Relu(x) y = Neg(a)"), 'domain "acme"'),
    "future_opset": (with_opset(999), "opset 999"),
    "obsolete_operator": (lambda m: (with_opset(5)(m), with_nodes("y = Add(x, x)")(m)), "obsolete"),
    "too_few_inputs": (with_nodes("y = Conv(x)"), "cannot have 1 inputs"),
    "missing_attribute": (with_nodes("y = Concat(x, x)"), '"axis" is missing'),
    "attribute_of_the_wrong_type": (with_nodes('y = Concat<axis="1">(x)'), "of type STRING"),
    "shapes_that_do_not_fit": (with_nodes("y = MatMul(x, w)"), "not valid for inputs"),
    "short_weight": (lambda m: m.graph.initializer[0].dims.append(2), 'tensor "w" cannot be read'),
    "map_input": (
        lambda m: m.graph.input[0].type.CopyFrom(helper.make_map_type_proto(7, onnx.TypeProto())),
        'input "x" has a map',
    ),
}


@pytest.mark.parametrize(("change", "message"), BROKEN.values(), ids=BROKEN)
def test_broken_graphs_are_refused_with_the_cause(change, message, project):
    model = onnx.load(MODEL)
    change(model)
    MODEL.write_bytes(model.SerializeToString())
    assert message in refusal()


def test_one_refusal_lists_every_unknown_operator(project):
    save_model("net", "a = Blur(x) b = Neg(a) c = Sharpen(b) y = Add(c, x)")
    said = refusal()
    assert 'Blur "a"' in said
    assert 'Sharpen "c"' in said
    assert "Neg" not in said


def save_external(location="net.data", folder=Path()):
    onnx.save(
        onnx.load(MODEL),
        folder / "net.onnx",
        save_as_external_data=True,
        location="net.data",
        size_threshold=0,
    )
    model = onnx.load(folder / "net.onnx", load_external_data=False)
    model.graph.initializer[0].external_data[0].value = str(location)
    (folder / "net.onnx").write_bytes(model.SerializeToString())


def test_missing_external_data_is_named(project):
    save_external()
    Path("net.data").unlink()
    assert '"net.data" is missing' in refusal()


def test_external_data_that_is_cut_short_is_named(project):
    save_external()
    Path("net.data").write_bytes(LFS_POINTER)
    assert "net.data is cut short, or is a Git LFS pointer" in refusal()


@pytest.mark.parametrize("way", ["parent", "absolute", "link"])
def test_external_data_outside_the_folder_is_not_read(way, project):
    outside = project.parent / "elsewhere.data"
    save_external({"parent": "../elsewhere.data", "absolute": outside, "link": "link.data"}[way])
    Path("net.data").rename(outside)
    Path("link.data").symlink_to(outside)
    assert "outside the model's folder" in refusal()


def test_a_hub_cache_may_link_the_model_and_its_data(project):
    blobs = project.parent / "blobs"
    blobs.mkdir()
    save_external(folder=blobs)
    MODEL.unlink()
    for name in ("net.onnx", "net.data"):
        Path(name).symlink_to(blobs / name)
    assert load_source(MODEL).files == (MODEL, Path("net.data"))


def weights_everywhere():
    """Large tensors in every place and encoding that ONNX has for them."""
    model, feeds = tiny_model(
        f"""k = Constant<value = float[1] {{0}}>() h = Cast<to=1>(half)
        t = If(c) {branches("p = Add(x, inner)", "q = Neg(x)")}
        y = Sum(t, k, h, raw, listed, few)""",
        weights={"raw": (40, 40), "half": np.ones((2, 40, 40), np.float16)},
        c=True,
        x=(40, 40),
    )
    values = np.random.default_rng(0).normal(size=(3, 40, 40)).astype(np.float32)
    graph = model.graph
    graph.node[0].attribute[0].t.CopyFrom(numpy_helper.from_array(values[0]))
    graph.node[2].attribute[0].g.initializer.append(numpy_helper.from_array(values[1], "inner"))
    graph.initializer.append(helper.make_tensor("listed", 1, (40, 40), values[2].ravel()))
    few = (
        numpy_helper.from_array(np.float32([1, 2]), "few"),
        numpy_helper.from_array(np.array([3, 77])),
    )
    graph.sparse_initializer.append(helper.make_sparse_tensor(*few, (40, 40)))
    return model, feeds


@pytest.mark.parametrize("external", [False, True])
def test_weights_are_read_wherever_they_are_kept(external, tmp_path):
    model, feeds = weights_everywhere()
    expected, path = run_ort(model, feeds), tmp_path / "net.onnx"
    onnx.save(
        model,
        path,
        save_as_external_data=external,
        all_tensors_to_one_file=False,
        convert_attribute=True,
    )
    source = load_source(path)
    assert set(source.files) == set(tmp_path.iterdir())
    graph = prepare(source, Profile(model=path), {})
    assert_same(run_ort(to_onnx(graph, 21), feeds), expected)


@pytest.mark.parametrize(("external", "copies"), [(False, 1), (True, 0)])
def test_preparation_does_not_copy_weights(external, copies, tmp_path):
    weight, path = np.ones((2048, 1024), np.float32), tmp_path / "net.onnx"
    model, _ = tiny_model("t = Transpose(w) y = MatMul(x, t)", weights={"w": weight}, x=(1, 1024))
    onnx.save(model, path, save_as_external_data=external)
    tracemalloc.start()
    try:
        prepare(load_source(path), Profile(model=path), {})
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < (copies + 0.25) * weight.nbytes
