"""`edgeproof run`."""

from pathlib import Path
from typing import Any

import click

from edgeproof.cli import options


@click.command("run")
@options.selection_options
@options.on_option
@click.option(
    "--out",
    type=options.PATH,
    default="out",
    metavar="DIR",
    help="The folder above each job's own.  [default: out]",
)
@options.convert_only_option
@options.strict_option
@click.option(
    "--cache",
    type=options.PATH,
    metavar="DIR",
    envvar="EDGEPROOF_CACHE",
    help="Where conversions are kept.  [default: EDGEPROOF_CACHE, or the user's cache folder]",
)
@click.option("--no-cache", is_flag=True, help="Convert afresh, and keep nothing.")
@click.option(
    "--history", type=options.PATH, metavar="DIR", help="Also keep each report in this folder."
)
@click.option("--markdown", is_flag=True, help="Print the table in Markdown.")
def command(
    paths: tuple[Path, ...],
    targets: tuple[Any, ...],
    devices: tuple[str, ...],
    cache: Path | None,
    no_cache: bool,
    history: Path | None,
    markdown: bool,
    **flags: Any,
) -> None:
    """Run profiles, or folders of them, on all their targets."""
    from platformdirs import user_cache_path

    from edgeproof.cli.progress import say
    from edgeproof.lab import overview
    from edgeproof.lab.batch import run_all
    from edgeproof.lab.history.store import History
    from edgeproof.lab.jobs import Selection
    from edgeproof.pipeline.cache import ConversionCache
    from edgeproof.pipeline.plan import Options
    from edgeproof.report import text

    kept = (
        None if no_cache else ConversionCache(cache or user_cache_path("edgeproof") / "conversions")
    )
    debug = click.get_current_context().meta.get("debug", False)
    selection, record = Selection(paths, targets, devices), History(history) if history else None
    outcomes = run_all(selection, Options(**flags, debug=debug), kept, record)
    for message in overview.warnings(outcomes):
        say(f"warning: {message}", err=True)
    for message in overview.errors(outcomes):
        say(f"error: {message}", err=True)
    table = text.markdown_table if markdown else text.table
    say(f"{table(overview.rows(outcomes), overview.HEADER)}\n\n{overview.tally(outcomes)}")
    raise SystemExit(max(map(overview.exit_status, outcomes.values())))
