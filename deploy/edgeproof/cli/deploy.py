"""What the three target commands share."""

import json
from pathlib import Path
from typing import Any

import click

from edgeproof.api import execute, plan_job
from edgeproof.cli.progress import say
from edgeproof.pipeline.plan import Options
from edgeproof.profile.base import TargetName
from edgeproof.report.model import Report
from edgeproof.report.terminal import summary
from edgeproof.report.text import printable


def deploy(target: TargetName, path: Path, flags: dict[str, Any]) -> None:
    debug = click.get_current_context().meta.get("debug", False)
    plan = plan_job(path, target, Options(**flags, debug=debug))
    report = execute(plan)
    say(summary(report, plan.out))
    if plan.options.precision == "auto":
        say(f"\nTo repeat this with no search, put in the profile:\n{_profile_lines(report)}")
    if any(check.kind == "accuracy" and check.status == "failed" for check in report.checks):
        say(f"\nTo find the layer at fault:\n  {printable(plan.command('explain'))}")
    if report.verdict == "failed":
        raise SystemExit(1)


def _profile_lines(report: Report) -> str:
    lines = ["targets:", f"  {report.target}:", f"    precision: {report.precision}"]
    for key in ("accumulate", "keep_high", "weights", "int8_weights", "calibration_method"):
        if key in report.settings:
            lines.append(f"    {key}: {json.dumps(report.settings[key])}")
    return "\n".join(lines)
