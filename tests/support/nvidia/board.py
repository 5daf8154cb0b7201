"""A "Jetson" on loopback: a real sshd with keys of its own, and stand-ins for NVIDIA's tools."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from edgeproof_runners.nvidia.ssh import Address
from tests.support.components import require
from tests.support.nvidia.gpu import SITE

READING = (
    "RAM 4071/62841MB EMC_FREQ 10%@3199 GR3D_FREQ 15%@[305,305] NVDLA0 81%@1600 NVDLA1 off "
    "cpu@53.5C tj@{celsius}C VDD_GPU_SOC 5000mW/5314mW VDD_CPU_CV 1000mW/900mW "
    "VIN_SYS_5V0 6500mW/1mW"
)

# Its messages are those in public logs of Orin modules. Mode 2 takes a reboot.
NVPMODEL = r"""
cd "$(dirname "$0")"
case "$1 $2" in
"-q ") echo "NV Power Mode: $(cat mode)" ;;
"-p --verbose") printf 'NVPM VERB: POWER_MODEL: ID=%s NAME=%s\n' 0 MODE_50W 1 MAXN 2 MODE_15W ;;
"-m 0") echo MODE_50W >mode ;;
"-m 1") echo MAXN >mode ;;
"-m 2") echo "NVPM WARN: Reboot required for changing to this power mode: 2"; read -r _ ;;
esac
"""


def wait_for(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.02)
    return result


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def write_program(path, script):
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)


def write_tools(folder, celsius=54):
    (folder / "mode").write_text("MAXN\n")
    write_program(folder / "nvpmodel", NVPMODEL)
    write_program(folder / "sudo", 'shift; exec "$@"')
    loop = f'while echo "{READING.format(celsius=celsius)}" >>"$4"; do sleep 0.1; done'
    write_program(folder / "tegrastats", f"echo $$ >{folder}/tegrastats.pid; {loop}")


class Sshd:
    def __init__(self, folder):
        program = shutil.which("sshd", path="/usr/sbin:/usr/bin")
        require(program, "no sshd: install openssh-server")
        if os.geteuid() == 0:
            Path("/run/sshd").mkdir(exist_ok=True)  # As root, it insists on this folder.
        self.folder, self.tools = folder, folder / "bin"
        self.tools.mkdir()
        for key in ("host_key", "user_key"):
            subprocess.run(["ssh-keygen", "-qted25519", "-N", "", "-f", folder / key], check=True)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        (folder / "sshd_config").write_text(
            f"ListenAddress 127.0.0.1:{self.port}\nHostKey {folder}/host_key\n"
            f"AuthorizedKeysFile {folder}/user_key.pub\nPidFile none\nStrictModes no\nUsePAM no\n"
            "PasswordAuthentication no\nKbdInteractiveAuthentication no\nDisableForwarding yes\n"
            f"SetEnv PATH={self.tools}:/usr/bin:/bin HOME={folder} OMP_NUM_THREADS=1\n"
        )
        self.config = self.client_config("config", "host_key")
        log = folder / "sshd.log"
        log.touch()
        self.process = subprocess.Popen([program, "-D", "-f", folder / "sshd_config", "-E", log])
        wait_for(lambda: "listening" in log.read_text())

    def client_config(self, name, trusted_key):
        """A user's configuration, in which the alias `jetson` is this server."""
        known = self.folder / f"{name}.known_hosts"
        key = trusted_key and (self.folder / f"{trusted_key}.pub").read_text()
        known.write_text(f"[127.0.0.1]:{self.port} {key}" if key else "")
        (self.folder / name).write_text(
            f"Host jetson\nHostName 127.0.0.1\nPort {self.port}\nStrictHostKeyChecking no\n"
            f"IdentityFile {self.folder}/user_key\nIdentitiesOnly yes\nIdentityAgent none\n"
            f"UserKnownHostsFile {known}\nGlobalKnownHostsFile none\n"
            "KexAlgorithms curve25519-sha256\n"
        )
        return self.folder / name

    def drop_connections(self):
        """Kill the server's own process for each connection, as a reboot of the daemon would."""
        pid = self.process.pid
        for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
            for process in [child, *_sshd_children(child)]:
                os.kill(int(process), signal.SIGKILL)


def _sshd_children(pid):
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return [c for c in children if Path(f"/proc/{c}/comm").read_text().startswith("sshd")]


class Jetson:
    def __init__(self, sshd, folder):
        self.sshd, self.work, self._file = sshd, folder / "board's work", folder / "board.json"
        self.work.mkdir()
        self.trtexec = str(folder / "trtexec")
        write_program(
            folder / "trtexec", f'exec {sys.executable} {SITE}/trtexec.py {self._file} "$@"'
        )
        write_tools(sshd.tools)
        self.set()

    def set(self, version=100300, dla_cores=2, gpu="Orin", fault=None, **dla):
        board = {"version": version, "dla_cores": dla_cores, "gpu": gpu, "fault": fault}
        self._file.write_text(json.dumps(board | {"dla": dla}))

    def address(self, **changes):
        return Address("jetson", **{"config": self.sshd.config, "folder": str(self.work)} | changes)

    def device_file(self, extends="orin-jp6"):
        ssh = {"host": "jetson", "config": str(self.sshd.config), "folder": str(self.work)}
        path = self._file.with_name("lab-orin.yaml")
        path.write_text(json.dumps({"extends": extends, "ssh": ssh | {"trtexec": self.trtexec}}))
        return path

    def calls(self, flag):
        calls = map(json.loads, self._file.with_suffix(".calls").read_text().splitlines())
        return [flags for flags in calls if flag in flags]

    def builds(self):
        return self.calls("onnx")

    def hung_pid(self):
        path = self._file.with_suffix(".pid")
        return int(wait_for(lambda: path.exists() and path.read_text()))

    def wait_until_clean(self, *pids):
        wait_for(lambda: not any(self.work.iterdir()) and not any(map(is_running, pids)))


@pytest.fixture(scope="session")
def sshd(tmp_path_factory):
    server = Sshd(tmp_path_factory.mktemp("sshd"))
    with server.process:
        yield server
        server.process.terminate()


@pytest.fixture
def jetson(sshd, tmp_path):
    return Jetson(sshd, tmp_path)
