"""Opening the model that a profile names."""

from pathlib import Path

from edgeproof.errors import InputError
from edgeproof.profile.generation import Generate
from edgeproof.profile.model import Profile
from edgeproof.profile.naming import ModelName
from edgeproof.sources.cuts import cut
from edgeproof.sources.onnx.past import from_onnx
from edgeproof.sources.onnx.reader import load_source
from edgeproof.sources.pytorch import checkpoints
from edgeproof.sources.source import Source


def open_source(profile: Profile, held: object = None, *, may_generate: bool = False) -> Source:
    """`held` is a module and its example inputs, where the caller has them in this process."""
    whole = _whole(profile, held, _generation(profile) if may_generate else None)
    if whole.generator:
        return whole
    return cut(whole, profile) if profile.cut.inputs or profile.cut.outputs else whole


def _generation(profile: Profile) -> Generate | None:
    """A profile that speaks of one call's tensors gets one call, unless it says `generate`."""
    if profile.generate is not None:
        return profile.generate if profile.generate.enabled else None
    said = (profile.pins, profile.inputs, profile.outputs, profile.cut.inputs, profile.cut.outputs)
    return None if any(said) else Generate()


def _whole(profile: Profile, held: object, asked: Generate | None) -> Source:
    name = ModelName.of(profile.model)
    if held is None:
        if name.is_missing:
            raise InputError(f"{name.path}: there is no such file or folder")
        if name.kind in ("onnx", "program"):
            checkpoints.check_format(name)
        if name.kind == "onnx":
            _refuse_hub_folder(name.path)
            source = load_source(name.path)
            return from_onnx(source, asked) if asked and profile.generate else source
    from edgeproof.sources.pytorch.generating import from_session
    from edgeproof.sources.pytorch.session import Session

    session = Session(profile, held)
    if asked and (generating := from_session(session, profile, asked)):
        return generating
    if asked and profile.generate:
        raise InputError(
            f"{name} is no Hugging Face model that generates\n"
            "  Remove `generate`, or export the decoder to ONNX with its past and present tensors."
        )
    return session.export("edgeproof.sources.pytorch.child.loaded:whole", profile)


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
