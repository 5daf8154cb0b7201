import re
from pathlib import Path

import click

_FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)


@click.command("build-runner")
@click.option(
    "--ndk",
    type=_FOLDER,
    envvar="ANDROID_NDK_HOME",
    show_envvar=True,
    help="Compile with this Android NDK, and not with the `phone` extra.",
)
@click.option(
    "--abi",
    type=click.Choice(["arm64-v8a", "x86_64"]),
    default="arm64-v8a",
    show_default=True,
    help="The phone's ABI.",
)
@click.option(
    "--litert",
    "version",
    metavar="VERSION",
    help="The version of LiteRT's libraries, as in a device profile's `litert.version`.",
)
@click.option(
    "--libraries",
    type=_FOLDER,
    help="Take LiteRT's Android libraries from this folder, and not from Google.",
)
def command(ndk: Path | None, abi: str, version: str | None, libraries: Path | None) -> None:
    """Build the program that runs models on an Android phone, and get LiteRT's libraries.

    The first run on a phone does both by itself.
    """
    from edgeproof.profile.android import RELEASE
    from edgeproof_runners.adb import kit
    from edgeproof_runners.base import DeviceError

    if version and not re.fullmatch(RELEASE, version):
        raise click.BadParameter("give three numbers, such as 2.1.6", param_hint="--litert")
    click.echo(f"Built {kit.build(abi, ndk)}")
    try:
        if libraries:
            kit.copy(abi, libraries, version)
        else:
            kit.download(abi, version)
    except DeviceError as error:
        if libraries or version:
            raise
        # The app may well ship another version, which its device profile will name.
        click.echo(f"warning: the runner is built, but {error}", err=True)
    else:
        click.echo(f"LiteRT's libraries are in {kit.library_folder(abi, version)}")
