"""`edgeproof doctor`."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from edgeproof_runners.nvidia.needs import Need

_VULKAN_MANIFESTS = ("/usr/share/vulkan/icd.d", "/etc/vulkan/icd.d")


@click.command("doctor")
def command() -> None:
    """List what each target needs, and the command that gets what is missing.

    The exit status is 3 only if converting cannot work. Hardware is optional.
    """
    from edgeproof.report.text import printable, table
    from edgeproof_runners.nvidia import needs

    sections = dict(_sections())
    rows = [
        ("ok" if need.present else "missing", need.name, need.detail)
        for found in sections.values()
        for need in found
    ]
    lines = iter(table(rows, indent="  ").splitlines())
    for heading, found in sections.items():
        click.secho(heading, bold=True)
        for need in found:
            click.echo(next(lines))
            if not need.present:
                for line in need.remedy.splitlines():
                    click.echo(printable(f"           {line}"))
    if not needs.onnxruntime().present:
        sys.exit(3)


def _sections() -> Iterator[tuple[str, list[Need]]]:
    from edgeproof_runners.nvidia import needs

    yield "Every target", [needs.onnxruntime()]
    litert = needs.package("ai-edge-litert", "install edgeproof again")
    yield "android, on this host", [litert, _vulkan()]
    tools = Path(os.environ.get("ANDROID_HOME", ""), "platform-tools")
    yield "android, on a phone", [_program("adb", "sudo apt install adb", tools), _phone_runner()]
    yield "android, for an NPU", list(_npu_compilers())
    yield "dla and cuda, on a Jetson over ssh", [_program("ssh", "sudo apt install openssh-client")]
    yield "cuda, on this machine; dla too if it is a Jetson", needs.needs("tensorrt")
    yield "cuda, other runtimes", [needs.library("tensorrt-rtx"), needs.onnxruntime_gpu()]


def _program(name: str, remedy: str, *folders: Path) -> Need:
    from edgeproof_runners.nvidia.needs import Need

    path = os.pathsep.join([*os.get_exec_path(), *map(str, filter(Path.is_absolute, folders))])
    found = shutil.which(name, path=path)
    return Need(name, bool(found), found or "not on PATH", remedy)


def _vulkan() -> Need:
    from edgeproof_runners.host.vulkan import drivers
    from edgeproof_runners.nvidia.needs import Need

    environments = [os.environ, *(driver.environment for driver in drivers())]
    named = [Path(found) for e in environments if (found := e.get("VK_DRIVER_FILES"))]
    installed = [file for folder in _VULKAN_MANIFESTS for file in Path(folder).glob("*.json")]
    names = ", ".join(sorted({file.name.partition("_icd")[0] for file in (*named, *installed)}))
    remedy = "install your GPU's Vulkan driver or, for one in software, run: make lavapipe"
    return Need("Vulkan driver", bool(names), names or "none found", remedy)


def _npu_compilers() -> Iterator[Need]:
    from edgeproof_runners.npu.toolkit import NoCompiler, Toolkit, how_to_install
    from edgeproof_runners.npu.vendor import vendors
    from edgeproof_runners.nvidia.needs import Need

    for vendor in vendors():
        with closing(Toolkit(next(iter(vendor.SOCS)))) as toolkit:
            try:
                present, detail = True, ", ".join(map(" ".join, toolkit.require().items()))
            except NoCompiler as error:
                present, detail = False, error.reason
        yield Need(f"{vendor.NAME}'s compiler", present, detail, "\n".join(how_to_install(vendor)))


def _phone_runner() -> Need:
    from edgeproof_runners.adb import compiler, kit
    from edgeproof_runners.nvidia.needs import Need

    program = kit.program("arm64-v8a")
    if program.exists():
        return Need("runner", True, str(program), compiler.INSTALL)
    detail = "built on first use" if compiler.has_zig() else "no compiler for it"
    return Need("runner", compiler.has_zig(), detail, compiler.INSTALL)
