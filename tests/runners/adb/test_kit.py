import functools
import http.server
import re
import shutil
import subprocess
import threading
from importlib.metadata import version

import pytest
from click.testing import CliRunner

from edgeproof.cli import main
from edgeproof_runners.adb import compiler, kit
from edgeproof_runners.base import DeviceError
from tests.runners.adb.fake_phone import stand_in_ndk
from tests.support.components import require

LIBRARIES = ["libLiteRt.so", "libLiteRtClGlAccelerator.so"]

# In bionic's libc.map.txt and libdl.map.txt by API 24, and passing nothing that musl lays out
# otherwise. Check both before you add a name.
BIONIC = """
__errno __libc_init _exit access alarm calloc clock_gettime dlerror dlopen dlsym fclose ferror
flock fopen fprintf fputc fputs fread free fwrite getenv
getrusage malloc memcmp memcpy memmove memset open
pthread_create pthread_detach qsort read rewind snprintf stderr strcmp strerror strlen strtol
vfprintf vsnprintf
"""


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    """The libraries, served in the layout of Google's storage."""
    folder = tmp_path / "bucket" / version("ai-edge-litert") / "android_arm64"
    folder.mkdir(parents=True)
    for name in LIBRARIES:
        (folder / name).write_text(name)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder.parents[1])
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setattr(kit, "_BINARIES", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield folder
        server.shutdown()


@pytest.fixture
def build(bucket, tmp_path, monkeypatch):
    require(shutil.which("gcc"), "no gcc")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("ANDROID_NDK_HOME", str(stand_in_ndk(tmp_path / "an ndk")))
    return lambda *flags: CliRunner().invoke(main, ["build-runner", *map(str, flags)])


def test_libraries_are_whole_or_absent(build, bucket):
    assert build().exit_code == 0
    (bucket / LIBRARIES[1]).unlink()
    assert "warning: the runner is built, but cannot download" in build().output
    failed = build("--litert", version("ai-edge-litert"))
    assert failed.exit_code == 3
    assert "--libraries" in failed.output
    found = kit.get("arm64-v8a")
    assert [library.read_text() for library in found.libraries] == LIBRARIES
    assert found.version == version("ai-edge-litert")
    assert page_sizes(found.program) == {16384}


def test_a_version_is_recorded_only_where_it_is_known(build, bucket):
    assert build("--libraries", bucket).exit_code == 0
    assert build("--libraries", bucket, "--litert", "2.1.6").exit_code == 0
    assert [kit.get("arm64-v8a", v).version for v in (None, "2.1.6")] == ["unknown", "2.1.6"]


def readelf(program, flag):
    return subprocess.check_output(["readelf", "--wide", flag, program], text=True)


def page_sizes(program):
    return {int(n, 16) for n in re.findall(r"^ +LOAD .* (\w+)$", readelf(program, "-l"), re.M)}


@pytest.mark.parametrize(("abi", "machine"), [("arm64-v8a", "AArch64"), ("x86_64", "X86-64")])
def test_first_use_builds_an_android_program_with_no_ndk(build, bucket, abi, machine):
    require(compiler.has_zig(), "no ziglang")
    shutil.copytree(bucket, bucket.with_name("android_x86_64"))
    program = kit.get(abi).program
    assert re.search(f"Type: +DYN .*\n +Machine: .*{machine}", readelf(program, "-h"))
    assert page_sizes(program) == {16384}
    assert "interpreter: /system/bin/linker64" in readelf(program, "-l")
    dynamic = readelf(program, "-d")
    assert re.findall(r"Shared library: \[(.*)\]", dynamic) == ["libc.so", "libdl.so"]
    assert "TEXTREL" not in dynamic
    assert not re.search("COPY|TLS", readelf(program, "-r"))
    imports = set(re.findall(r" UND (\S+)", readelf(program, "--dyn-syms")))
    assert {"__libc_init", "dlopen"} <= imports <= set(BIONIC.split())


def test_with_no_compiler_the_extra_is_named(build, monkeypatch):
    monkeypatch.setattr(compiler, "has_zig", lambda: False)
    with pytest.raises(DeviceError, match=r"edgeproof\[phone\]"):
        kit.get("arm64-v8a")


@pytest.mark.parametrize(
    ("flag", "message"), [("--ndk", "not an Android NDK"), ("--libraries", "has no libLiteRt.so")]
)
def test_the_wrong_folder_is_named(build, tmp_path, flag, message):
    result = build(flag, tmp_path)
    assert result.exit_code == 3
    assert message in result.output


def test_a_32_bit_phone_is_refused():
    with pytest.raises(DeviceError, match='ABI is "armeabi-v7a"'):
        kit.get("armeabi-v7a")
