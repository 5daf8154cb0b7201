"""`edgeproof history`."""

from pathlib import Path

import click

from edgeproof.cli import options


@click.command("history")
@click.argument("folder", type=options.PATH, metavar="DIR")
@click.option(
    "--out",
    type=options.PATH,
    default="history.html",
    metavar="PAGE.html",
    help="The page to write.  [default: history.html]",
)
def command(folder: Path, out: Path) -> None:
    """Draw each job's figures over time, from the reports that `run --history` kept."""
    from edgeproof.cli.progress import say
    from edgeproof.errors import InputError
    from edgeproof.lab.history import page
    from edgeproof.lab.history.store import read_history
    from edgeproof.pipeline.folder import replace_own
    from edgeproof.report import html
    from edgeproof.report.text import printable, table

    if out.is_dir():
        raise InputError(f"{out} is a folder\n  Give --out a file, such as {out / 'history.html'}.")
    points, unread = read_history(folder)
    jobs, warnings = page.jobs_of(points), page.left_out(unread)
    tally = page.tally(points, jobs)
    replace_own(out, page.to_page(jobs, tally, warnings), html.is_ours)
    for line in warnings:
        say(f"warning: {printable(line)}", err=True)
    if rows := [(job.name, job.events[0].label) for job in jobs if job.events]:
        say(table(rows, ("Job", "Latest change")) + "\n")
    say(f"{tally}: {printable(out)}")
