"""`edgeproof compare`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from edgeproof.cli import options


def _threshold(name: str, default: int) -> Callable[[options.F], options.F]:
    return click.option(
        f"--{name}",
        type=click.FloatRange(0, min_open=True),
        default=default,
        metavar="PERCENT",
        help=f"The growth in latency, size or memory that {name}s.  [default: {default}]",
    )


@click.command("compare")
@click.argument("base", type=options.PATH)
@click.argument("new", type=options.PATH, required=False)
@options.target_option
@options.job_flags(
    "The folder above each side's results.  [default: out/compare]", several_devices=True
)
@options.keep_io_shapes_option
@_threshold("warn", 15)
@_threshold("fail", 30)
@click.option("--strict", is_flag=True, help="Fail if a row was not checked.")
def command(
    base: Path,
    new: Path | None,
    device: tuple[str, ...],
    target: Any,
    warn: float,
    fail: float,
    strict: bool,
    **flags: Any,
) -> None:
    """Compare two models on one device, as a Markdown table.

    BASE and NEW are profiles, ONNX models, .tflite files or engines, which are run in alternating
    rounds. Or they are both saved results: a report.json, or the folder that holds one, or the
    folder of a whole run. With --device twice, BASE runs on the first and NEW on the second, and
    NEW may be left out.
    """
    from edgeproof.cli.progress import say
    from edgeproof.errors import InputError
    from edgeproof.lab.comparison import compare_reports
    from edgeproof.lab.folders import compare_runs, is_run
    from edgeproof.lab.rounds import compare_live
    from edgeproof.lab.statistics import Thresholds
    from edgeproof.pipeline.plan import Options

    limits = Thresholds(warn / 100, fail / 100)
    if len(device) > 2 or (new is None and len(device) != 2):
        raise click.UsageError("Give BASE and NEW, or one model and --device twice.")
    new = new or base
    saved = [path for path in (base, new) if path.is_dir() or path.suffix.lower() == ".json"]
    if len(saved) == 1:
        raise InputError(
            f"{saved[0]} is a saved result, which can be compared only with another\n"
            "  Give two of those, or two models or profiles."
        )
    if saved and (is_run(base) or is_run(new)):
        comparison = compare_runs(base, new, limits)
    elif saved:
        comparison = compare_reports(base, new, limits)
    else:
        comparison = compare_live(base, new, target, Options(**flags), limits, device)
    say(comparison.markdown())
    if comparison.failed(strict=strict):
        raise SystemExit(1)
