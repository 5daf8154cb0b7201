"""Opening the model that a profile names."""

from pathlib import Path

from edgeproof.errors import InputError
from edgeproof.profile.model import Profile
from edgeproof.profile.naming import ModelName
from edgeproof.sources.cuts import cut
from edgeproof.sources.onnx.reader import load_source
from edgeproof.sources.pytorch import checkpoints
from edgeproof.sources.source import Source


def open_source(profile: Profile, held: object = None) -> Source:
    """`held` is a module and its example inputs, where the caller has them in this process."""
    whole = _whole(profile, held)
    return cut(whole, profile) if profile.cut.inputs or profile.cut.outputs else whole


def _whole(profile: Profile, held: object) -> Source:
    name = ModelName.of(profile.model)
    if held is None:
        if name.is_missing:
            raise InputError(f"{name.path}: there is no such file or folder")
        if name.kind in ("onnx", "program"):
            checkpoints.check_format(name)
        if name.kind == "onnx":
            _refuse_hub_folder(name.path)
            return load_source(name.path)
    from edgeproof.sources.pytorch.session import Session

    return Session(profile, held).export("edgeproof.sources.pytorch.child.loaded:whole", profile)


def with_model_defaults(profile: Profile, source: Source) -> Profile:
    """Fill in how the model's processor normalizes pictures, where the profile does not say."""
    processor = source.original and source.original.processors.get("picture")
    if not processor or processor.inputs[0] not in profile.inputs:
        return profile
    name = processor.inputs[0]
    given = profile.inputs[name]
    unsaid = {k: v for k, v in processor.options.items() if k not in given.model_fields_set}
    return profile.model_copy(
        update={"inputs": profile.inputs | {name: given.model_copy(update=unsaid)}}
    )


def _refuse_hub_folder(path: Path) -> None:
    if (path / "config.json").is_file():
        raise InputError(f"{path} is a folder with a Hugging Face model\n  Name it as hf:{path}")
