"""`edgeproof matrix`."""

import json
from typing import Any

import click

from edgeproof.cli import options


@click.command("matrix")
@options.selection_options
def command(**selection: Any) -> None:
    """Print the jobs of `run` as JSON, for a CI job matrix."""
    from edgeproof.errors import InputError
    from edgeproof.lab.jobs import Selection, find_jobs
    from edgeproof.pipeline.plan import Options
    from edgeproof.profile.reader import built_in_devices

    plans, broken = find_jobs(Selection(**selection), Options())
    if broken:
        raise InputError("\n".join(dict.fromkeys(str(job.error) for job in broken)))
    built_in = {file: name for name, file in built_in_devices().items()}
    jobs = [
        {
            "name": plan.name.replace("/", "-"),
            "profile": str(plan.path),
            "target": plan.target,
            "device": plan.request.device.name,
            "device_profile": built_in.get(plan.device_file, str(plan.device_file)),
            "on": plan.place,
            "precision": plan.request.deployment.precision,
        }
        for plan in plans
    ]
    click.echo(json.dumps({"include": jobs}))
