"""The flags that several commands share."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import click

F = TypeVar("F", bound=Callable[..., Any])

PATH = click.Path(path_type=Path, readable=False)


def _choice(*choices: str) -> click.Choice[str]:
    return click.Choice(choices, case_sensitive=False)


def _pin(text: str) -> tuple[str, int | float | bool | tuple[int, ...]]:
    name, _, value = (part.strip() for part in text.rpartition("="))
    if name and value.lower() in ("true", "false"):
        return name, value.lower() == "true"
    for kind in (int, float) if name else ():
        with suppress(ValueError):
            return name, kind(value)
    with suppress(ValueError):
        if name:
            return name, tuple(map(int, value.split(",")))
    raise click.BadParameter(
        f'"{text}" should be NAME=NUMBER, such as batch=2 or sr=16000, or NAME=SIZE,SIZE'
    )


def _pins(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> dict[str, Any]:
    pins: dict[str, Any] = {}
    for name, value in map(_pin, texts):
        if pins.setdefault(name, value) != value:
            raise click.BadParameter(
                f'"{name}" is pinned to {pins[name]} and to {value}. Keep one.'
            )
    return pins


def _complete_device(_: click.Context, __: click.Parameter, start: str) -> list[Any]:
    from click.shell_completion import CompletionItem

    from edgeproof.profile.reader import built_in_devices

    names = [name for name in built_in_devices() if name.startswith(start)]
    return names or [CompletionItem(start, type="file")]


def _together(*decorators: Callable[[Any], Any]) -> Callable[[F], F]:
    def decorate(function: F) -> F:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


TARGETS = _choice("android", "dla", "cuda")
target_option = click.option(
    "--target",
    type=TARGETS,
    help="The target, where the profile does not settle it.",
)
selection_options = _together(
    click.argument("paths", nargs=-1, required=True, type=PATH, metavar="PROFILE..."),
    click.option(
        "--target",
        "targets",
        multiple=True,
        type=TARGETS,
        help="Only this target. Can be repeated.",
    ),
    click.option(
        "--device",
        "devices",
        multiple=True,
        metavar="NAME",
        shell_complete=_complete_device,
        help="This device in place of the profiles' own, for each target that it has. "
        "Can be repeated.",
    ),
)
on_option = click.option(
    "--on",
    type=_choice("device", "host", "host-cpu"),
    help="Where the checks run.  [default: the device if one is named, or else host]",
)
convert_only_option = click.option(
    "--convert-only", is_flag=True, help="Write the converted model, and run no check."
)
strict_option = click.option("--strict", is_flag=True, help="Fail if a gate was not checked.")

keep_io_shapes_option = click.option(
    "--keep-io-shapes",
    is_flag=True,
    help="dla: keep the source's input and output shapes, in place of rank 4.",
)


def device_option(*, multiple: bool = False) -> Callable[[F], F]:
    return click.option(
        "--device",
        multiple=multiple,
        metavar="NAME",
        shell_complete=_complete_device,
        help="A built-in device profile, or the path of your own.",
    )


def job_flags(out_help: str, *, several_devices: bool = False) -> Callable[[F], F]:
    return _together(
        click.option(
            "--inputs",
            type=PATH,
            metavar="SAMPLES",
            help="An .npz keyed by input name, a folder of samples, or a text file with one a line."
            "  [default: seeded random]",
        ),
        click.option(
            "--pin",
            "pins",
            multiple=True,
            metavar="NAME=VALUE",
            callback=_pins,
            help="Make an input a constant, or fix a named dimension: with several sizes, "
            "a signature for each. Can be repeated.",
        ),
        click.option(
            "--precision",
            type=_choice("fp32", "fp16", "int8", "auto"),
            help="auto finds the lowest that passes the gates.  [default: fp16]",
        ),
        device_option(multiple=several_devices),
        on_option,
        click.option(
            "--out",
            type=PATH,
            metavar="DIR",
            help=out_help,
        ),
    )


job_options = _together(
    click.argument("path", type=PATH, metavar="PROFILE.yaml|MODEL"),
    job_flags("The folder for the results.  [default: out/MODEL/TARGET-DEVICE]"),
)
deploy_options = _together(job_options, convert_only_option, strict_option)
