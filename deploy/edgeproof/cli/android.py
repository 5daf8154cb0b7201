"""`edgeproof android`."""

from pathlib import Path
from typing import Any

import click

from edgeproof.cli.options import deploy_options


@click.command("android")
@deploy_options
def command(path: Path, **flags: Any) -> None:
    """Convert for LiteRT on an Android GPU or NPU, and check the result."""
    from edgeproof.cli.deploy import deploy

    deploy("android", path, flags)
