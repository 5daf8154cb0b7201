"""A hand-off's folder. It replaces only what an earlier hand-off wrote, and nobody has changed."""

import json
import os
import shutil
from contextlib import suppress
from pathlib import Path

from edgeproof.errors import InputError
from edgeproof.pipeline.claim import claimed
from edgeproof.report.handoff import contents
from edgeproof.report.storage import read_report
from edgeproof.store import sha256

_LIST = ".edgeproof-handoff.json"


def write_handoff(result: Path, out: Path) -> list[str]:
    """Returns the names of the files."""
    report, folder = read_report(result), result if result.is_dir() else result.parent
    with claimed(out) as work:
        (work / "scratch").mkdir(parents=True)
        hashes = {}
        for name, content in contents(report, folder, work / "scratch").items():
            (path := work / name).parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, Path):
                shutil.copyfile(content, path)
            else:
                path.write_bytes(content)
            hashes[name] = sha256(path)
        ours = _unchanged(out)
        for name in hashes:
            if os.path.lexists(out / name) and name not in ours:
                raise InputError(
                    f"{out / name} is not from an earlier hand-off, or has been changed since\n"
                    "  Move it away, or give another folder with --out."
                )
        # First out and last in, so that half a hand-off cannot pass its check.
        for name in sorted(ours, key=lambda name: name != "check.py"):
            (out / name).unlink()
        (out / _LIST).write_text(json.dumps(hashes))
        for name in sorted(hashes, key=lambda name: name == "check.py"):
            (out / name).parent.mkdir(parents=True, exist_ok=True)
            (work / name).replace(out / name)
    return list(hashes)


def _unchanged(out: Path) -> set[str]:
    with suppress(OSError, ValueError, AttributeError):
        listed = json.loads((out / _LIST).read_bytes()).items()
        inside = (x for x in listed if out.resolve() in (out / x[0]).resolve().parents)
        return {k for k, x in inside if (out / k).is_file() and sha256(out / k) == x}
    return set()
