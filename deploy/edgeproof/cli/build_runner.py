from pathlib import Path

import click

_FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)


@click.command("build-runner")
@click.option(
    "--ndk",
    type=_FOLDER,
    required=True,
    envvar="ANDROID_NDK_HOME",
    show_envvar=True,
    help="The Android NDK.",
)
@click.option(
    "--abi",
    type=click.Choice(["arm64-v8a", "x86_64"]),
    default="arm64-v8a",
    show_default=True,
    help="The phone's ABI.",
)
@click.option(
    "--libraries",
    type=_FOLDER,
    help="Take LiteRT's Android libraries from this folder, and not from Google.",
)
def command(ndk: Path, abi: str, libraries: Path | None) -> None:
    """Build the program that runs models on an Android phone."""
    from edgeproof_runners.adb import kit

    click.echo(f"Built {kit.build(ndk, abi, libraries)}")
