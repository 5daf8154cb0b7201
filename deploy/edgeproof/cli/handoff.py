"""`edgeproof handoff`."""

from pathlib import Path

import click

from edgeproof.cli import options


@click.command("handoff")
@click.argument("result", type=options.PATH)
@click.option(
    "--out", type=options.PATH, default="handoff", metavar="DIR", help="[default: handoff]"
)
def command(result: Path, out: Path) -> None:
    """Write what an app's developer needs, from a result that passed.

    RESULT is a job's folder, or its report.json.
    """
    from edgeproof.cli.progress import say
    from edgeproof.pipeline.handoff import write_handoff
    from edgeproof.report.text import printable

    names = dict.fromkeys(name.partition("/")[0] for name in write_handoff(result, out))
    say(printable(f"{out}: {', '.join(names)}"))
    say(printable(f"Start with {out / 'README.md'}."))
