"""The command line. Each command is a file here, which is imported only when it is wanted."""

import os
import sys
from importlib import import_module
from typing import Any

import click

from edgeproof import __version__
from edgeproof.interrupts import interruptible

COMMANDS = (
    *("android", "dla", "cuda"),
    *("init", "inspect", "explain", "handoff"),
    *("run", "matrix", "compare", "history"),
    *("devices", "doctor", "qualify", "build-runner", "schema"),
)


def _remember_debug(context: click.Context, _: click.Parameter, wanted: bool) -> None:
    if wanted:
        context.meta["debug"] = True


_DEBUG = click.Option(
    ["--debug"],
    is_flag=True,
    expose_value=False,
    callback=_remember_debug,
    help="Show an error's traceback, and write the graph after each stage to debug/.",
)


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = import_module(f"{__name__}.{cmd_name.replace('-', '_')}").command
        if _DEBUG not in command.params:
            command.params.append(_DEBUG)
        return command

    def invoke(self, ctx: click.Context) -> Any:
        """Run a command with progress shown, and turn a failure into a message and a status."""
        from edgeproof.cli.progress import progress

        if os.environ.get("NO_COLOR"):
            ctx.color = False
        try:
            with interruptible(), progress():
                return super().invoke(ctx)
        except (click.ClickException, click.exceptions.Exit, BrokenPipeError):
            raise
        except (Exception, KeyboardInterrupt) as error:
            from edgeproof.report.failure import Failure

            failure = Failure.of(error, debug=ctx.meta.get("debug", False))
            click.echo(f"{click.style('error:', fg='red')} {failure.message}", err=True)
            sys.exit(failure.status)


@click.group(
    cls=Commands, params=[_DEBUG], context_settings={"help_option_names": ["-h", "--help"]}
)
@click.version_option(__version__, prog_name="edgeproof")
def main() -> None:
    """Convert an ONNX model for an edge accelerator, and prove the result.

    \b
    Exit status: 0 the gates hold, 1 a gate failed, 2 bad input,
    3 the device or its tools failed, 4 a bug, 130 interrupted.
    """
