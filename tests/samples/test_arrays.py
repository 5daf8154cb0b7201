import io
import pickle
from pathlib import Path

import numpy as np
import onnx
import pytest

from edgeproof.checks.reference import Reference
from edgeproof.profile.model import Profile
from edgeproof.samples import arrays, open_calibration, open_samples
from edgeproof.sources.onnx.reader import load_source
from tests.support.commands import edgeproof
from tests.support.models import tiny_model


def row(value, dtype=np.float32):
    return np.full((1, 4), value, dtype)


def test_a_folder_of_arrays_is_read_in_natural_order(opened, tmp_path):
    folder = tmp_path / "samples"
    folder.mkdir()
    np.save(folder / "10.npy", row(10, np.float64))
    np.savez_compressed(folder / "2.npz", x=row(2))
    for other in ("._2.npz", "notes.txt"):
        (folder / other).write_text("not a sample")
    samples = opened(folder)
    assert samples.names == ["2.npz", "10.npy"]
    assert [(x["x"][0, 0], x["x"].dtype) for x in samples] == [(2, "f4"), (10, "f4")]


def test_onnx_test_folders_go_by_name_or_by_position(tmp_path):
    model, _ = tiny_model("y = Sub(a, b)", a=(1, 4), b=(1, 4))
    onnx.save(model, tmp_path / "model.onnx")
    for number, names in enumerate([("", ""), ("b", "a")]):
        folder = tmp_path / f"test_data_set_{number}"
        folder.mkdir()
        for position, name in enumerate(names):
            tensor = onnx.numpy_helper.from_array(row(position), name)
            onnx.save_tensor(tensor, folder / f"input_{position}.pb")
    profile = Profile(model=tmp_path / "model.onnx", samples=tmp_path)
    samples = open_samples(load_source(profile.model), profile)
    assert [(x["a"][0, 0], x["b"][0, 0]) for x in samples] == [(0, 1), (1, 0)]


def test_a_nested_sequence_is_numbered_tensors_for_the_source_too(tmp_path):
    model, _ = tiny_model("s = SequenceAt(x, i) y = SequenceAt(s, i)", weights={"i": 1})
    kind = onnx.helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, (1, 4))
    kind = onnx.helper.make_sequence_type_proto(onnx.helper.make_sequence_type_proto(kind))
    model.graph.input.append(onnx.helper.make_value_info("x", kind))
    onnx.save(model, tmp_path / "model.onnx")
    nested = onnx.numpy_helper.from_list([[row(0)], [row(1), row(2)]])
    (tmp_path / "input_0.pb").write_bytes(nested.SerializeToString())
    source = load_source(tmp_path / "model.onnx")
    [sample] = open_samples(source, Profile(model=source.path, samples=tmp_path))
    assert list(sample) == ["x_0_0", "x_1_0", "x_1_1"]
    assert Reference(source, {})(sample)["y"][0, 0] == 2


def test_calibration_samples_can_be_kept_apart_and_are_never_random(opened, tmp_path):
    np.save(tmp_path / "checked.npy", row(1))
    np.save(tmp_path / "apart.npy", row(2))
    assert opened(None).is_random
    source = load_source(tmp_path / "model.onnx")

    def calibration(**paths):
        return open_calibration(source, Profile(model=source.path, **paths))

    both = {"samples": tmp_path / "checked.npy", "calibration": tmp_path / "apart.npy"}
    assert calibration(**both).read(0)["x"][0, 0] == 2
    assert calibration(samples=both["samples"]).read(0)["x"][0, 0] == 1
    assert calibration() is None


def saved(**named):
    file = io.BytesIO()
    np.savez(file, **named)
    return file.getvalue()


GOOD = np.ones((1, 3, 16, 20), np.float32)
BAD = {  # name: (file, its bytes, the cause, the cure)
    "wrong_name": ("s.npz", saved(arr_0=GOOD), 'no array for "x" and holds "arr_0"', "savez"),
    "wrong_shape": ("s.npz", saved(x=GOOD[0]), "[3, 16, 20], but the model has", "that shape"),
    "wrong_type": ("s.npz", saved(x=GOOD.astype("u1")), "type uint8", "as float32"),
    "text": ("s.npz", saved(x=GOOD.astype(str)), "but the model takes float32", "as float32"),
    "too_large": ("s.npz", saved(x=GOOD * np.float64(1e300)), "cannot hold", "that fit"),
    "objects": ("s.npz", saved(x=GOOD.astype(object)), "pickled", "savez"),
    "pickle": ("s.npy", pickle.dumps(GOOD), "pickled", "savez"),
    "empty": ("s.npz", b"", "empty", "Save it again"),
    "cut_short": ("s.npz", saved(x=GOOD)[:900], "cut short", "Save it again"),
    "broken_picture": ("s.jpg", b"\xff\xd8\xff", "cannot be read as a picture", "Replace"),
    "broken_tensor": ("input_0.pb", b"\xff" * 9, "not an ONNX tensor", "save_tensor"),
    "no_samples": ("s.txt", b"", "holds no samples", "end in .npz"),
}


@pytest.mark.usefixtures("project")
@pytest.mark.parametrize(("file", "content", "cause", "cure"), BAD.values(), ids=BAD)
def test_a_bad_sample_is_exit_2_with_its_cause_and_cure(file, content, cause, cure):
    Path("samples").mkdir()
    Path("samples", file).write_bytes(content)
    said = edgeproof("cuda", "net.onnx", "--inputs", "samples", status=2)
    assert "samples" in said and cause in said and cure in said


@pytest.mark.usefixtures("project")
def test_a_bad_sample_after_good_ones_is_named():
    Path("samples").mkdir()
    np.save("samples/1.npy", GOOD)
    np.save("samples/2.npy", GOOD[..., :5])
    said = edgeproof("cuda", "net.onnx", "--inputs", "samples", status=2)
    assert 'samples/2.npy: "x" has the shape [1, 3, 16, 5]' in said


@pytest.mark.usefixtures("project")
def test_an_archive_that_unpacks_past_the_limit_is_not_read(monkeypatch):
    monkeypatch.setattr(arrays, "MAX_BYTES", 2000)
    np.savez_compressed("small.npz", x=GOOD)
    assert "one sample may have" in edgeproof("cuda", "net.onnx", "--inputs", "small.npz", status=2)


@pytest.mark.usefixtures("project")
def test_an_array_that_is_no_input_is_passed_over_with_a_note():
    np.savez("net.npz", **dict(np.load("net.npz")), label=np.int64(3))
    assert '"label" is no input of the model' in edgeproof(
        "cuda", "net.onnx", "--inputs", "net.npz"
    )
