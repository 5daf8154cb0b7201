"""The ssh runner against a real sshd on loopback. Only NVIDIA's tools are stand-ins."""

import os
import signal
from dataclasses import replace

import numpy as np
import pytest

from edgeproof_runners.base import DeviceError
from edgeproof_runners.nvidia.jetson import JetsonRunner
from edgeproof_runners.nvidia.recipe import Options
from edgeproof_runners.nvidia.ssh import Board
from tests.support import commands
from tests.support.nvidia.board import write_program
from tests.support.nvidia.jobs import CONV, SPLIT, again, assert_right, cache_of


def run(jetson, job, **options):
    with JetsonRunner(jetson.address(), jetson.trtexec, Options(**options)) as runner:
        return runner.run(job)


@pytest.mark.parametrize("version", [8502, 8602, 100300, 110401])
def test_each_version_builds_runs_and_times(version, jetson, onnx_job):
    jetson.set(version)
    hints = {"fp32_nodes": ["/s"], "gpu_nodes": ["/s"]}
    job = onnx_job(**SPLIT, hints=hints, job={"precision": "fp16", "runs": 3})
    result = run(jetson, job, dla_core=1, typed=version > 110000, workspace_mib=64)
    assert_right(job, result)
    assert bool(result.warnings) == (version == 8502), "only 8.5 has no exact export"
    assert (result.timings.total_ms, result.timings.compute_ms) == ((1.375,) * 3, (1.0,) * 3)
    assert result.timings.layers_ms["/s"] == 0.5
    assert result.delegation.accelerated_nodes == {"/c", "/y"}
    state = {"power_mode": "MAXN", "dla0_mhz": 1600, "temperature_c": 54, "power_w": 12.5}
    assert state.items() <= result.state.items()
    assert result.files[0].stat().st_size
    (flags,) = jetson.builds()
    assert "noTF32" in flags and flags["useDLACore"] == "1"
    assert flags.get("layerPrecisions") == (None if version > 110000 else "'/s':fp32")
    assert flags.get("layerDeviceTypes") == (None if version < 8600 else "'/s':GPU")
    jetson.wait_until_clean(int((jetson.sshd.tools / "tegrastats.pid").read_text()))


def test_int8_goes_in_and_out_in_the_dlas_own_formats(jetson, onnx_job):
    job = onnx_job(**CONV, cache=cache_of(x=0.03, y=0.1), job={"precision": "int8"})
    assert_right(job, run(jetson, job, dla_core=0, gpu_fallback=False), tolerance=0.03)
    assert jetson.builds()[0]["inputIOFormats"] == "int8:chw32"


def test_names_that_mean_something_to_a_shell_stay_names(jetson, onnx_job):
    x, y = "in:0 $(exit 9)", "../out `exit 9`;*"
    body = f'"{y}" = Neg("{x}")'
    samples = [{x: np.full((rows, 2), rows, np.float32)} for rows in (1, 3)]
    hints = {"shapes": {x: [[1, 2], [1, 2], [3, 2]]}}
    job = onnx_job(body, outputs=[y], batch=True, hints=hints, **{x: (1, 2)})
    assert_right(job := replace(job, samples=samples), run(jetson, job))


def test_an_engine_is_built_once_and_can_be_given_back(jetson, onnx_job):
    job = onnx_job(**CONV)
    with JetsonRunner(jetson.address(), jetson.trtexec, Options()) as runner:
        engine = runner.run(job).files[0]
        assert_right(job, runner.run(again(job)))
        assert_right(job, runner.run(again(job, model=engine)))
    assert len(jetson.builds()) == 1


FAULTS = {
    "no DLA": ({"dla_cores": 0}, "Cannot create DLA engine"),
    "another board": ({"gpu": "Xavier"}, 'found "Xavier"'),
    "crash": ({"fault": "crash"}, "trtexec failed with exit status 134"),
    "no output": ({"fault": "no output"}, "could not fetch a result"),
    "short output": ({"fault": "short output"}, '"y" has 118 values, not 120'),
}


@pytest.mark.parametrize(("board", "cause"), FAULTS.values(), ids=FAULTS)
def test_a_fault_on_the_board_is_told_and_leaves_nothing(board, cause, jetson, onnx_job):
    jetson.set(**board)
    with pytest.raises(DeviceError, match=cause):
        run(jetson, onnx_job(**CONV), dla_core=0, gpu="Orin")
    jetson.wait_until_clean()


def test_a_full_disk_is_named_as_the_cause(jetson, onnx_job):
    jetson.set(fault="short output")
    write_program(df := jetson.sshd.tools / "df", "echo /dev/mmcblk0p1 999999 999999 0 100% /")
    try:
        with pytest.raises(DeviceError, match="is full"):
            run(jetson, onnx_job(**CONV))
    finally:
        df.unlink()


def test_a_missing_trtexec_says_how_to_get_it(jetson):
    runner = JetsonRunner(jetson.address(), f"{jetson.trtexec}-not", Options())
    with pytest.raises(DeviceError, match="apt install tensorrt"), runner:
        pass
    jetson.wait_until_clean()


@pytest.mark.parametrize("trusted", [None, "user_key"], ids=["unknown", "changed"])
def test_the_host_key_is_checked_whatever_the_users_configuration_says(trusted, jetson):
    address = jetson.address(config=jetson.sshd.client_config("doubtful", trusted))
    with pytest.raises(DeviceError, match="Host key verification failed"), Board(address):
        pass


def test_a_step_that_takes_too_long_is_ended_on_the_board(jetson, tmp_path):
    pid = tmp_path / "board.pid"
    with Board(jetson.address()) as board:
        board.address = replace(board.address, timeout_s=3)
        with pytest.raises(DeviceError, match="did not finish a step in 3 s"):
            board.run(f"sleep 600 & echo $! >{pid}; wait")
    jetson.wait_until_clean(jetson.hung_pid())


def write_profile(jetson, target, gates="{}"):
    section = f"{{device: {jetson.device_file()}, gates: {gates}}}"
    commands.write(
        "net.yaml", f"model: net.onnx\nsamples: net.npz\ntargets: {{{target}: {section}}}"
    )


@pytest.mark.parametrize(("limit", "status"), [(2, 0), (1, 1)])
def test_a_profile_goes_from_onnx_to_a_gated_report(limit, status, jetson, project):
    write_profile(jetson, "cuda", f"{{p99_ms: {limit}, fallback_nodes: 0}}")
    commands.edgeproof("cuda", "net.yaml", "--strict", "--out", "out", status=status)
    report = commands.stored("out")
    assert (report["placement"]["evidence"], report["latency"]["p99_ms"]) == ("observed", 1.375)
    assert "model.engine" in commands.listing("out")


def test_nodes_that_the_board_placed_otherwise_are_listed(jetson, project):
    commands.save_model("net", "c = Conv(x, w) [odd] y = Tanh(c)")
    write_profile(jetson, "dla", "{fallback_nodes: 0}")
    commands.edgeproof("dla", "net.yaml", "--out", "out", status=1)
    assert [node["source"] for node in commands.stored("out")["mispredicted"]] == ["odd"]


def test_a_node_that_the_boards_parser_rejects_is_exit_2(jetson, project):
    commands.save_model("net", "c = Conv(x, w) [odd] y = Asinh(c)")
    write_profile(jetson, "cuda")
    assert 'Asinh "odd": TensorRT rejects it' in commands.edgeproof("cuda", "net.yaml", status=2)


@pytest.mark.parametrize(("blow", "status"), [("link", 3), ("interrupt", 130), ("kill", -9)])
def test_a_run_that_is_cut_off_leaves_nothing_on_the_board(blow, status, jetson, project):
    jetson.set(fault="hang")
    write_profile(jetson, "cuda")
    process = commands.start("cuda", "net.yaml", "--out", "out")
    hung = jetson.hung_pid()
    if blow == "link":
        jetson.sshd.drop_connections()
    elif blow == "interrupt":
        os.killpg(process.pid, signal.SIGINT)
    else:
        process.kill()
    said = process.communicate()[0]
    assert process.returncode == status and "Traceback" not in said, said
    assert ("lost the connection to jetson" in said) == (blow == "link")
    jetson.wait_until_clean(hung)
