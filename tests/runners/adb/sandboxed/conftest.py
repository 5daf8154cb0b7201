import os
import shutil
import socket
import subprocess

import pytest

from edgeproof_runners.adb import kit
from tests.runners.adb import fake_phone


@pytest.fixture(scope="session")
def _phone(tmp_path_factory):
    if os.getpid() != 1 or [name for _, name in socket.if_nameindex()] != ["lo"]:
        pytest.exit("these tests run only in the namespaces that test_sandbox.py makes", 1)
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    home = tmp_path_factory.mktemp("home")
    phone = fake_phone.FakePhone(tmp_path_factory.mktemp("phone"))
    adb = fake_phone.script(
        home / "bin/adb",
        f'LD_LIBRARY_PATH="{fake_phone.LIBRARY_PATH}" exec "{fake_phone.PROGRAMS}/adb" "$@"',
    )
    # Nothing is undone: the namespaces end with this process, and take the servers with them.
    os.environ.pop("ANDROID_SERIAL", None)
    os.environ.update(
        HOME=str(home),
        XDG_CACHE_HOME=str(home / "cache"),
        PATH=f"{adb.parent}:{os.environ['PATH']}",
        ADB_SERVER_SOCKET="tcp:localhost:5038",
        ADB_MDNS="0",
        ADB_EMU="0",
        ADB_USB="0",  # A real phone on this machine stays with its own server.
    )
    subprocess.Popen([adb, "server", "nodaemon"], stderr=subprocess.DEVNULL)
    fake_phone.wait_for_port(5038)
    kit.build("arm64-v8a", fake_phone.stand_in_ndk(home / "ndk"))
    kit.copy("arm64-v8a", fake_phone.LITERT)
    return phone


@pytest.fixture
def phone(_phone):
    _phone.reset()
    yield _phone
    shutil.rmtree(_phone.storage / "edgeproof/runs", ignore_errors=True)


@pytest.fixture
def wrap_runner(phone):
    """Have the phone run a script in the C runner's place. `$run` in it calls the real one."""
    runner = kit.program("arm64-v8a")
    real = runner.rename(runner.parents[1] / "real-runner")
    yield lambda body: fake_phone.script(runner, f'run="{real} $*"\n{body}')
    real.replace(runner)
