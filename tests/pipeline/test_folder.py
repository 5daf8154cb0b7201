"""Nothing is lost, and no earlier "passed" outlives a failed run."""

import fcntl
import os
import resource
import shutil
from pathlib import Path

import pytest

from tests.support.commands import edgeproof, listing, save_model, start, stored, write

pytestmark = pytest.mark.usefixtures("project")


def assert_withdrawn(folder):
    assert stored(folder)["verdict"] == "unfinished"
    assert listing(folder) == ["model.onnx", "report.json"]


def test_a_new_run_replaces_our_files_and_keeps_the_users():
    write("o/notes.txt", "mine")
    edgeproof("cuda", "net.onnx", "--out", "o")
    edgeproof("android", "net.onnx", "--out", "o", "--convert-only")
    assert listing("o") == ["junit.xml", "model.tflite", "notes.txt", "report.html", "report.json"]


@pytest.mark.parametrize("name", ["model.onnx", "report.json", "report.html", "junit.xml"])
def test_a_file_that_is_not_ours_is_never_replaced(name):
    write(f"o/{name}", "{}")
    assert "was not written by edgeproof" in edgeproof("cuda", "net.onnx", "--out", "o", status=2)
    assert (listing("o"), Path("o", name).read_text()) == ([name], "{}")


@pytest.mark.parametrize("link", [None, os.link, os.symlink])
def test_a_run_that_would_write_over_its_input_is_refused(project, link):
    edgeproof("cuda", "net.onnx", "--out", "o")
    source = project / "o/model.onnx"
    before = source.read_bytes()
    if link:
        link(source, source := project / "alias.onnx")
    assert "is an input of this run" in edgeproof("dla", source, "--out", "o", status=2)
    assert Path("o/model.onnx").read_bytes() == before


def test_an_input_is_not_cleared_away_as_an_earlier_result():
    edgeproof("cuda", "net.onnx", "--out", "o")
    edgeproof("android", "o/model.onnx", "--out", "o", "--convert-only")
    assert "model.onnx" in listing("o")


def test_a_file_put_in_place_of_ours_is_not_ours():
    edgeproof("cuda", "net.onnx", "--out", "o")
    write("o/model.onnx", "tuned by hand")
    assert "was not written by edgeproof" in edgeproof("cuda", "net.onnx", "--out", "o", status=2)
    edgeproof("android", "net.onnx", "--out", "o", "--convert-only")
    assert Path("o/model.onnx").read_text() == "tuned by hand"


@pytest.mark.parametrize("out", ["net.npz", "net.npz/below"])
def test_an_output_folder_that_is_a_file_is_exit_2(out):
    said = edgeproof("cuda", "net.onnx", "--out", out, status=2)
    assert "the output folder is a file" in said


FAILURES = {
    "broken model": lambda: write("net.onnx", "no model"),
    "missing model": lambda: Path("net.onnx").unlink(),
    "broken profile": lambda: write("net.yaml", "model: [net.onnx"),
    "missing profile": lambda: Path("net.yaml").unlink(),
    "refused model": lambda: save_model("net", "y = NoSuchOperator(x)"),
}


@pytest.mark.parametrize("flags", [(), ("--out", "o")])
@pytest.mark.parametrize("damage", FAILURES.values(), ids=FAILURES)
def test_a_failed_run_withdraws_the_earlier_verdict(damage, flags):
    write("net.yaml", "model: net.onnx")
    folder = "o" if flags else "out/net/cuda-cuda"
    edgeproof("cuda", "net.yaml", *flags)
    damage()
    edgeproof("cuda", "net.yaml", *flags, status=2)
    assert_withdrawn(folder)
    assert "did not finish" in edgeproof("compare", folder, folder, status=2)


def test_a_broken_profile_leaves_other_models_results():
    edgeproof("cuda", "net.onnx")
    edgeproof("cuda", "gone.yaml", status=2)
    assert stored("out/net/cuda-cuda")["verdict"] == "passed"


@pytest.mark.parametrize("target", ["android", "cuda"])
def test_a_disk_with_no_room_for_the_model_is_exit_2(target):
    save_model("net", "y = MatMul(x, w)", {"w": (200, 200)}, x=(1, 200))
    edgeproof("cuda", "net.onnx", "--out", "o")

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

    with start(target, "net.onnx", "--out", "o", preexec_fn=limit) as process:
        said = process.stdout.read()
    assert process.returncode == 2, said
    assert "Check the free space" in said
    assert_withdrawn("o")


def test_a_disk_with_no_room_at_all_leaves_no_verdict_and_a_folder_that_can_be_used_again():
    edgeproof("cuda", "net.onnx", "--out", "o")

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))

    with start("cuda", "net.onnx", "--out", "o", preexec_fn=limit) as process:
        said = process.stdout.read()
    assert process.returncode == 2, said
    assert not {"report.json", "report.html", "junit.xml"} & set(listing("o"))
    edgeproof("cuda", "net.onnx", "--out", "o")
    assert listing("o") == ["junit.xml", "model.onnx", "report.html", "report.json"]


def test_a_run_says_when_it_replaces_another_sources_results():
    for name, body in (("bert", "y = Relu(x)"), ("vit", "y = Neg(x)")):
        Path(name).mkdir()
        save_model(f"{name}/model", body)
    said = [edgeproof("cuda", f"{x}/model.onnx", "--convert-only") for x in ("bert", "bert", "vit")]
    assert ["another source model" in text for text in said] == [False, False, True]
    assert "from bert/model.onnx" in said[2]


def test_two_runs_take_turns_in_one_folder():
    Path("o").mkdir()
    handle = os.open("o", os.O_RDONLY)
    fcntl.flock(handle, fcntl.LOCK_EX)
    with start("cuda", "net.onnx", "--out", "o") as process:
        try:
            assert any("Waiting for another run" in line for line in process.stdout)
            assert listing("o") == []
            shutil.rmtree("o")
        finally:
            os.close(handle)
        assert "PASSED" in process.stdout.read()
