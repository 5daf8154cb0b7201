"""`edgeproof qualify`."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from edgeproof.cli import options

if TYPE_CHECKING:
    from edgeproof.pipeline.qualify import Qualification
    from edgeproof.targets.probes import Result


@click.command("qualify")
@click.argument("target", type=options.TARGETS)
@options.device_option()
@click.option(
    "--on",
    type=click.Choice(["device", "host"], case_sensitive=False),
    help="android: `host` tests this machine's own delegate.  [default: device]",
)
@click.option(
    "--out", type=options.PATH, default="qualify", metavar="DIR", help="[default: qualify]"
)
def command(target: Any, device: str | None, on: Any, out: Path) -> None:
    """Test edgeproof's rules on a device, and write a profile that follows the device.

    The exit status is 1 if the device differs from the rules.
    """
    from edgeproof.cli.progress import say
    from edgeproof.pipeline.qualify import qualify
    from edgeproof.report.text import printable

    def show(done: int, total: int) -> None:
        say(f"{done} of {total} probes", err=True)

    report = qualify(target, device, on, out, show)
    for line in _lines(report, out):
        say(printable(line))
    sys.exit(int(any(result.differs for result in report.probes)))


def _lines(report: "Qualification", out: Path) -> Iterator[str]:
    from edgeproof.errors import plural
    from edgeproof.pipeline.qualify import PROFILE, REPORT

    different = [result for result in report.probes if result.differs]
    for result in different:
        yield f"differs: {result.name}"
        yield from (f"  {line}" for line in _differences(result))
    if plain := [result for result in report.probes if result.kind == "fault"]:
        struck = sum(not result.is_sound for result in plain)
        yield f"Without our workarounds, {struck} of {len(plain)} known traps go wrong here."
    for section, keys in report.found.items():
        yield from (f"found: {section}.{key}: {value}" for key, value in keys.items())
    count = plural(len(different), "difference")
    yield f"{plural(len(report.probes), 'probe')} with {report.runtime}: {count} from our rules."
    yield f"Convert with --device {out / PROFILE}."
    if different:
        yield f"{out / REPORT} holds none of your data: please attach it to a bug report."


def _differences(result: "Result") -> Iterator[str]:
    if result.values == "failed":
        yield "it was refused, or crashed the runtime"
        return
    if result.values == "wrong":
        yield "wrong values" + (f", by {result.error:.0%} of their range" if result.error else "")
    predicted, observed = set(result.predicted_off), set(result.observed_off or ())
    if refused := observed - predicted:
        yield f"predicted on the accelerator, and observed off it: {', '.join(sorted(refused))}"
    if taken := predicted - observed:
        yield f"predicted off the accelerator, and observed on it: {', '.join(sorted(taken))}"
