"""Run a job again and again, and stop it one change to the disk later each time.

    stop_at_each_step.py HOW

Try N starts with a copy of the folder `earlier`, and leaves `tries/N`. Its status is printed.
"""

import errno
import itertools
import os
import shutil
import signal
import sys
from pathlib import Path

import edgeproof.targets.tensorrt.cuda  # noqa: F401 (imported once, and not in every try)
from edgeproof.api import execute, plan_job
from edgeproof.interrupts import interruptible
from edgeproof.pipeline.cache import ConversionCache
from edgeproof.pipeline.plan import Options
from edgeproof.report.failure import Failure

UNSTOPPED = 99


def attempt(how, step, folder):
    changes = 0

    def watch(event, arguments):
        nonlocal changes
        writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if writes or event in ("os.mkdir", "os.rename", "os.remove"):
            changes += 1
            if how != "ENOSPC":
                if changes == step:
                    signal.raise_signal(signal.Signals[how])
            elif changes >= step and event != "os.remove" and not Path(arguments[0]).exists():
                raise OSError(errno.ENOSPC, "No space left on device")  # And it stays full.

    plan = plan_job(Path("net.onnx"), "cuda", Options(out=folder / "out", convert_only=True))
    sys.addaudithook(watch)
    try:
        with interruptible():
            execute(plan, ConversionCache(folder / "cache"))
    except (Exception, KeyboardInterrupt) as error:
        return Failure.of(error).status
    return UNSTOPPED if changes < step else 0


sys.dont_write_bytecode = True
signal.signal(signal.SIGINT, signal.default_int_handler)
execute(plan_job(Path("net.onnx"), "cuda", Options(out=Path("warm-up"), convert_only=True)))
for step in itertools.count(1):
    folder = Path("tries", str(step))
    shutil.copytree("earlier", folder / "out")
    if not os.fork():
        os._exit(attempt(sys.argv[1], step, folder))
    status = os.waitstatus_to_exitcode(os.wait()[1])
    if status == UNSTOPPED:
        break
    print(step, status, flush=True)
