"""A history folder: one file for each report, under a name that no other job can take.

There is no index and no lock, so jobs add to it at once, and two copies merge by copying. Each file
is a report.json whose first line holds all that the page needs, so that the rest goes unread.
"""

from __future__ import annotations

import json
import math
import os
import re
import secrets
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime, timezone
from pathlib import Path, PurePath

from pydantic import TypeAdapter

from edgeproof.checks import power
from edgeproof.errors import InputError
from edgeproof.lab.comparison import delivered_bytes, software
from edgeproof.report import wording
from edgeproof.report.model import Report
from edgeproof.report.storage import read_report, to_json

_OPENING = b'{"history": '
_CI_COMMITS = ("GITHUB_SHA", "CI_COMMIT_SHA", "GIT_COMMIT")


@dataclass(frozen=True)
class Point:
    """One report, as the page needs it."""

    job: str
    target: str
    device: str
    on: str | None
    precision: str
    verdict: str
    time: datetime
    commit: str
    batch: str
    """The same for the jobs of one `run`."""
    figures: dict[str, float]
    software: dict[str, str]

    @classmethod
    def of(cls, report: Report, batch: str = "") -> Point:
        time = datetime.fromisoformat(report.created.replace("Z", "+00:00"))
        return cls(
            os.path.normpath(report.job),
            report.target,
            report.device,
            report.on,
            report.precision,
            report.verdict,
            time.replace(tzinfo=time.tzinfo or timezone.utc).astimezone(timezone.utc),
            report.commit,
            batch,
            {name: value for name, value in _figures(report).items() if value is not None},
            {name: str(version) for name, version in software(report).items()},
        )


_POINT = TypeAdapter(Point)


def _figures(report: Report) -> Mapping[str, float | None]:
    metrics = [output.metrics for output in report.accuracy]
    errors = [m[key].value for m in metrics for key in ("relative_l2", "mismatches") if key in m]
    errors += [report.generated.scores["kl_divergence"]] if report.generated else []
    latency, placement = report.latency, report.placement
    return {
        "latency": latency.p50_ms if latency else None,
        "sustained": power.sustained_p50_ms(report.sustained),
        "error": max((math.inf if math.isnan(e) else e for e in errors), default=None),
        "size": delivered_bytes(report),
        "placement": placement.fallback_nodes if wording.is_known(placement) else None,
        "energy": power.energy_mj(report.state, latency.samples_ms if latency else ()),
    }


class History:
    """Takes the reports of one `run`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._batch = datetime.now(timezone.utc).strftime("%Y%m%dT%H%M%S.%fZ")
        if folder.exists() and not folder.is_dir():
            raise InputError(f"{folder} is a file\n  Give --history a folder.")
        folder.mkdir(parents=True, exist_ok=True)
        if not os.access(folder, os.W_OK):
            raise InputError(f"{folder} cannot be written to\n  Give --history another folder.")

    def add(self, report: Report) -> None:
        report = replace(report, commit=_commit(Path(report.job).parent), pictures=(), sample="")
        point = Point.of(report, self._batch)
        summary = _POINT.dump_python(point) | {"time": point.time.isoformat()}
        first = json.dumps(json.loads(json.dumps(summary), parse_constant=str)).encode()
        rest = to_json(report).removeprefix(b"{")
        label = f"{PurePath(report.job).stem}-{report.target}-{report.device}"
        folder = self._folder / re.sub(r"[^\w.-]|^\.", "_", label, flags=re.ASCII)[:100]
        folder.mkdir(exist_ok=True)
        path = folder / f"{self._batch}-{secrets.token_hex(4)}.json"
        partial = path.with_suffix(".partial")
        try:
            partial.write_bytes(_OPENING + first + b"," + rest)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def read_history(folder: Path) -> tuple[list[Point], list[str]]:
    """Every report at any depth, oldest first, and a line for each file that holds none."""
    if not folder.is_dir():
        raise InputError(f"{folder}: there is no such folder")
    points, unread = [], []
    for path in sorted(_json_files(folder)):
        try:
            points.append(_read(path))
        except InputError as error:
            unread.append(str(error).partition("\n")[0])
        except (OSError, ValueError) as error:
            unread.append(f"{path}: {error}")
    if not points:
        why = "".join(f"\n  {line}" for line in unread[:3])
        raise InputError(
            f"{folder} holds no report{why}\n  `edgeproof run --history {folder}` adds to it."
        )
    return sorted(points, key=lambda point: (point.time, point.batch)), unread


def _json_files(folder: Path) -> Iterator[str]:
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        yield from (f"{parent}/{name}" for name in names if name.lower().endswith(".json"))


def _read(name: str) -> Point:
    path = Path(name)
    with path.open("rb") as file:
        line = file.readline().rstrip()
    if line.startswith(_OPENING) and line.endswith(b"},"):
        with suppress(ValueError):
            return _POINT.validate_python(json.loads(line[len(_OPENING) : -1]))
    return Point.of(read_report(path))


def _commit(folder: Path) -> str:
    """Of the checkout that holds the profile, or else the one that CI names."""
    with suppress(OSError, subprocess.CalledProcessError):
        describe = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
        done = subprocess.run(describe, cwd=folder, capture_output=True, text=True, check=True)
        return done.stdout.strip()
    return next(filter(None, map(os.environ.get, _CI_COMMITS)), "")
