"""`edgeproof init`."""

import shlex
from pathlib import Path

import click

from edgeproof.cli.options import PATH


@click.command("init")
@click.argument("model", type=PATH, metavar="MODEL")
@click.option(
    "--out", type=PATH, metavar="PROFILE.yaml", help="The file to write.  [default: beside MODEL]"
)
@click.option(
    "--inputs",
    type=PATH,
    metavar="SAMPLES",
    help="The samples to name in it. Without them, sizes that the model leaves open are guessed.",
)
def command(model: Path, out: Path | None, inputs: Path | None) -> None:
    """Write a commented profile for a model, which runs as it is."""
    from edgeproof.lab.starter import SCHEMA, write_starter
    from edgeproof.profile.naming import ModelName
    from edgeproof.report.text import printable

    name = ModelName.of(model)
    path = out or (Path() if name.kind == "hub" else name.path.parent) / f"{name.stem}.yaml"
    if problem := write_starter(model, path, inputs):
        click.echo(
            f"warning: no sizes were found with which the model runs: {printable(problem)}\n"
            "  Correct the guesses in the profile, or give samples with --inputs.",
            err=True,
        )
    click.echo(f"Wrote {printable(path)}, and {SCHEMA} for your editor's completion. Next:")
    click.echo(f"  edgeproof android {printable(shlex.quote(str(path)))}")
