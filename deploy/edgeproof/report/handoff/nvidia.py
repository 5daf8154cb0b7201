"""The hand-off's part for a Jetson or a CUDA GPU."""

from collections.abc import Mapping
from dataclasses import replace
from statistics import fmean

from edgeproof.contract import Request
from edgeproof.errors import InputError
from edgeproof.profile.model import Profile
from edgeproof.report.handoff.parcel import Parcel, Part
from edgeproof.report.handoff.rendering import render
from edgeproof.targets.keys import SETTINGS
from edgeproof.targets.tensorrt.runners import build_options
from edgeproof.targets.tensorrt.settings import TensorRtSettings
from edgeproof_runners.base import DeviceError, Job
from edgeproof_runners.nvidia import trtexec
from edgeproof_runners.nvidia.recipe import Recipe

_FOR_THE_REPORT = ("--verbose", "--profilingVerbosity", "--timingCacheFile")


def part(parcel: Parcel) -> Part:
    recipe, golden = _recipe(parcel), parcel.golden
    options, release = recipe.options, recipe.release
    plugins = trtexec.plugin_flags(options.plugins, release)
    run = trtexec.run_flags(golden.inputs, recipe.inputs, options.dla_core, release, "golden/")
    if trtexec.has_profiles(recipe):
        run.append(f"--useProfile={recipe.profile_of(golden.signature)}")
    files = {
        f"golden/{trtexec.input_file(index)}": x.pack(golden.inputs[x.name]).tobytes()
        for index, x in enumerate(recipe.inputs)
    }
    stream = _deepstream(parcel, recipe)
    is_standalone = options.dla_core is not None and not options.gpu_fallback
    values = {
        "recipe": recipe,
        "version": ".".join(map(str, release)),
        "flags": [*_build_flags(recipe), *plugins],
        "standalone": [*_standalone_flags(recipe), *plugins] if is_standalone else [],
        "ports": {port.name: port for port in parcel.report.engine_ports or recipe.ports},
        "shapes": {name: x.shape for name, x in golden.arrays.items()},
        "stream": stream,
    }
    names = ["build.sh", "engine.h", *["nvinfer.txt"] * bool(stream)]
    files |= {name: render(name, parcel, **values) for name in names}
    engine = {
        "flags": [*run, *plugins, "--duration=0", "--warmUp=0", "--iterations=1"],
        "scales": {x.name: x.scale for x in recipe.outputs if x.scale},
        "limits": {x.name: x.limit for x in parcel.calls[-1].outputs},
    }
    return Part(files, render("nvidia.md", parcel, **values).decode(), engine)


def _recipe(parcel: Parcel) -> Recipe:
    """For the TensorRT that built the engine, if one did."""
    report, path = parcel.report, parcel.folder / parcel.golden.model
    request = Request(Profile(model=path), parcel.deployment, parcel.device)
    settings = SETTINGS[report.target].of(request)
    assert isinstance(settings, TensorRtSettings)
    options = build_options(settings)
    built = str(report.state.get("tensorrt", "")).split(".")[:3]
    is_known = settings.tensorrt.runtime == "tensorrt" and all(map(str.isdigit, built))
    release = tuple(map(int, built)) if is_known else options.version
    job = Job(path, (), parcel.folder, report.precision)
    try:
        return Recipe.of(job, parcel.golden.inputs, options, release)
    except DeviceError as error:
        raise InputError(f"no engine can be built as the profile asks: {error}") from error


def _build_flags(recipe: Recipe) -> list[str]:
    flags = trtexec.build_flags(recipe, folder="", short={})
    return [flag for flag in flags if not flag.startswith(_FOR_THE_REPORT)]


def _standalone_flags(recipe: Recipe) -> list[str]:
    """Before 8.6, trtexec has no flag of its own for this: --safe with a DLA core means it."""
    native = "fp16:chw16"
    options = replace(
        recipe.options,
        input_format=recipe.options.input_format or native,
        output_format=recipe.options.output_format or native,
    )
    inputs, outputs = (
        own if asked else tuple(replace(x, layout="chw16") for x in own)
        for own, asked in (
            (recipe.inputs, recipe.options.input_format),
            (recipe.outputs, recipe.options.output_format),
        )
    )
    flags = _build_flags(replace(recipe, options=options, inputs=inputs, outputs=outputs))
    kept = [flag for flag in flags if not flag.startswith("--saveEngine")]
    switch = "--safe" if recipe.release < (8, 6) else "--buildDLAStandalone"
    return [*kept, "--saveEngine=model.loadable", switch]


def _deepstream(parcel: Parcel, recipe: Recipe) -> Mapping[str, object] | None:
    """Gst-nvinfer feeds one picture, as `net-scale-factor * (pixel - offsets)` in plain floats."""
    inputs = parcel.calls[-1].inputs
    if len(inputs) != 1 or not (first := inputs[0]).picture or first.sides[0] not in (1, 3):
        return None
    if recipe.inputs[0].format not in ("fp32:chw", "fp16:chw"):
        return None
    picture, channels = first.picture, first.sides[0]
    std = fmean(picture.std)
    return {
        "input": first,
        "factor": 1 / std,
        "offsets": picture.mean * (channels // len(picture.mean)),
        "colours": 2 if channels == 1 else int(picture.channel_order == "bgr"),
        "deviation": max(abs(own / std - 1) for own in picture.std),
    }
