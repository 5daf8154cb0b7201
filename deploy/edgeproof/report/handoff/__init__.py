"""What the next person needs to ship a result: each file by its path in the hand-off."""

import hashlib
import pprint
from collections.abc import Mapping
from pathlib import Path

from edgeproof.errors import InputError
from edgeproof.report.handoff import android, nvidia
from edgeproof.report.handoff.golden import Golden
from edgeproof.report.handoff.parcel import Parcel
from edgeproof.report.handoff.rendering import render
from edgeproof.report.model import File, Report
from edgeproof.samples.arrays import to_npz
from edgeproof.targets.litert.metadata import label_files

_ON_THE_CPU = {"fp32": 1e-3, "fp16": 5e-3}
_ROUNDED = 0.05
"""How far two CPUs may differ on one file. Those that round to int8 can differ by whole steps."""


def contents(report: Report, folder: Path, scratch: Path) -> Mapping[str, bytes | Path]:
    _require_proof(report, folder)
    golden = Golden.of(report, folder, scratch)
    parcel = Parcel.of(report, folder, golden)
    made: dict[str, bytes] = {"golden.npz": to_npz(golden.arrays)}
    made |= {name: text.encode() for name, text in label_files(report.described).items()}
    part = (android if report.target == "android" else nvidia).part(parcel)
    made |= part.files
    hashes = {file.name: file.sha256 for file in report.converted}
    hashes["golden.npz"] = hashlib.sha256(made["golden.npz"]).hexdigest()
    made["check.py"] = _check_script(parcel, hashes, part.engine)
    made["README.md"] = render("README.md", parcel, part=part, hashes=hashes)
    return {file.name: folder / file.name for file in report.converted} | made


def _require_proof(report: Report, folder: Path) -> None:
    if report.verdict != "passed":
        what = (
            "failed its gates" if report.verdict == "failed" else "was converted, but not checked"
        )
        raise InputError(f"{folder}: this result {what}\n  Hand off only one that has passed.")
    for file in report.converted:
        path = folder / file.name
        if path.parent != folder or not path.is_file() or File.of(path) != file:
            raise InputError(
                f"{path} is missing, or has changed since it was checked\n  Run the job again."
            )


def _check_script(parcel: Parcel, hashes: Mapping[str, str], engine: object) -> bytes:
    golden = parcel.golden
    expected = {
        "model": golden.model,
        "signature": golden.signature,
        "inputs": list(golden.inputs),
        "outputs": golden.keys,
        "limit": _ON_THE_CPU.get(parcel.grade, _ROUNDED),
        "hashes": dict(hashes),
        "engine": engine,
    }
    script = Path(__file__).with_name("check.py").read_text(encoding="utf-8")
    filled = f"EXPECTED: dict = {pprint.pformat(expected, sort_dicts=False)}"
    return script.replace("EXPECTED: dict = {}", filled).encode(errors="backslashreplace")
