"""A Hugging Face model, from the hub or from a folder. timm's are among them."""

import inspect
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from edgeproof.errors import InputError
from edgeproof.profile.model import Profile
from edgeproof.profile.naming import ModelName
from edgeproof.sources.pytorch.child.errors import explained
from edgeproof.sources.pytorch.child.loaded import Loaded
from edgeproof.sources.pytorch.child.processors import Pictures, Preprocessing, Sound, Text
from edgeproof.sources.pytorch.child.program import Program, to_tensor
from edgeproof_runners.base import Arrays

_SETTINGS = ("config.json", "preprocessor_config.json", "processor_config.json", "tokenizer.json")
_EXAMPLE_TOKENS = 8


@dataclass(kw_only=True)
class Pretrained(Loaded):
    model: Any
    folder: Path
    """Where its files are."""
    where: str
    options: dict[str, Any]
    """With `where`, what a `from_pretrained` takes to load another of its parts."""

    @cached_property
    def tokenizer(self) -> Any:
        """None where there are no files for one, in which case the library makes an empty one."""
        tokenizer = transformers.AutoTokenizer.from_pretrained(self.where, **self.options)
        if len(tokenizer) <= len(tokenizer.all_special_tokens) + 1:
            return None
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        return tokenizer

    def program(self, profile: Profile) -> Program:
        shapes = {name: given.shape or given.max_shape for name, given in profile.inputs.items()}
        examples, axes = self._plain_examples()
        for found in self.processors.values():
            examples |= found.example(shapes.get("pixel_values") or ())
            axes |= found.open_axes()
        if not examples.keys() - {"decoder_input_ids"}:
            raise InputError(
                f"it has no processor that tells what {type(self.model).__name__} takes\n"
                "  Save its processor beside it, or give it with its inputs in net.py:build."
            )
        # An open axis slows the export, so the others are open only where the profile needs it.
        is_batched = "batch_size" in profile.pins or any(s and s[0] > 1 for s in shapes.values())
        given = profile.inputs.get("pixel_values")
        for name, example in examples.items():
            if is_batched:
                examples[name] = np.repeat(example, 2, axis=0)
                axes[name] = {0: "batch_size"} | axes.get(name, {})
            if name.startswith("pixel_") and given and _varies_in_size(given):
                sides = {example.ndim - 2: "height", example.ndim - 1: "width"}
                axes[name] = axes.get(name, {}) | sides
        accepted = _arguments(self.model)
        kwargs: dict[str, Any] = {k: to_tensor(examples[k]) for k in accepted if k in examples}
        if "use_cache" in accepted or getattr(self.model.config, "use_cache", False):
            kwargs["use_cache"] = False
        return Program(self.model, kwargs=kwargs, axes=axes)

    def _plain_examples(self) -> tuple[Arrays, dict[str, dict[int, str]]]:
        """From the config, for inputs that no processor fills."""
        model, config, examples = self.model, self.model.config, Arrays()
        accepted = _arguments(model)
        if model.main_input_name == "input_ids" and "text" not in self.processors:
            examples["input_ids"] = np.arange(_EXAMPLE_TOKENS)[None] % config.vocab_size
            if "attention_mask" in accepted:
                examples["attention_mask"] = np.ones_like(examples["input_ids"])
        axes = {name: {1: "sequence_length"} for name in examples}
        if model.main_input_name == "pixel_values" and "picture" not in self.processors:
            side = getattr(config, "image_size", None) or 224
            shape = (1, getattr(config, "num_channels", 3), *np.broadcast_to(side, 2))
            examples["pixel_values"] = np.random.default_rng(0).normal(size=shape).astype("f")
        if "decoder_input_ids" in accepted and not type(model).__name__.endswith("Classification"):
            start = getattr(config, "decoder_start_token_id", None) or 0
            examples["decoder_input_ids"] = np.full((1, _EXAMPLE_TOKENS), start, np.int64)
            axes["decoder_input_ids"] = {1: "decoder_sequence_length"}
        return examples, axes


def _varies_in_size(given: Any) -> bool:
    return bool(given.min_shape and given.max_shape and given.min_shape[2:] != given.max_shape[2:])


def _arguments(model: Any) -> list[str]:
    return list(inspect.signature(model.forward).parameters)


def from_hub(name: ModelName, trust_remote_code: bool) -> Pretrained:
    transformers.logging.disable_progress_bar()
    where, revision = str(name.path), name.detail or None
    options = {"revision": revision, "trust_remote_code": trust_remote_code}
    remedy = (
        "The folder must hold config.json and the weights, as save_pretrained writes them."
        if name.kind == "folder"
        else "Check the name, the revision and the network. A private model needs `hf auth login`."
    )
    with explained("it cannot be loaded", remedy):
        folder = Path(transformers.utils.cached_file(where, "config.json", revision=revision) or "")
        if not folder.is_file():
            raise InputError(f"it has no config.json\n  {remedy}")
        folder = folder.parent
        model, missing = _model(where, options)
    is_own_code = not type(model).__module__.startswith("transformers.")
    identity = type(model).__name__, model.config.to_json_string(use_diff=False), _versions()
    commit = f" at {folder.name[:7]}" if name.kind == "hub" else ""
    pretrained = Pretrained(
        model=model,
        folder=folder,
        identity=None if is_own_code else repr(identity),
        untrained=missing,
        origin=f"{type(model).__name__}{commit}",
        classes=_classes(model.config),
        where=where,
        options=options,
    )
    pretrained.processors = _processors(pretrained)
    pretrained.files = tuple(folder / file for file in _SETTINGS if (folder / file).is_file())
    return pretrained


def _classes(config: Any) -> tuple[str, ...]:
    """A model that names none has LABEL_0 and so on."""
    known = getattr(config, "id2label", None) or {}
    names = tuple(str(known.get(index, index)) for index in range(len(known)))
    return () if "LABEL_0" in names else names


def _versions() -> list[str]:
    found = [transformers.__version__]
    with suppress(PackageNotFoundError):
        found.append(version("timm"))
    return found


def _model(where: str, options: dict[str, Any]) -> tuple[Any, list[str]]:
    """The model in fp32, and the weights that its files lack."""
    written, _ = transformers.PreTrainedConfig.get_config_dict(where, revision=options["revision"])
    kind = _class(written, options["trust_remote_code"])
    options = options | {"dtype": torch.float32, "output_loading_info": True}
    if written.get("model_type") != "timm_wrapper":
        options["attn_implementation"] = "eager"  # A config can name a kernel to download.
    model, info = kind.from_pretrained(where, **options)
    missing = list(info["missing_keys"])
    lacks_pooler = any(key.startswith("pooler.") for key in missing)
    if lacks_pooler and "add_pooling_layer" in inspect.signature(type(model)).parameters:
        model.pooler = None
    return model.eval(), missing


def _class(config: dict[str, Any], trust_remote_code: bool) -> Any:
    if config.get("model_type") == "timm_wrapper":
        has_head = config.get("num_labels", config.get("num_classes"))
        return getattr(
            transformers, f"TimmWrapper{'ForImageClassification' if has_head else 'Model'}"
        )
    name = (config.get("architectures") or ["AutoModel"])[0]
    own = {k: v for k, v in config.get("auto_map", {}).items() if k.startswith("AutoModel")}
    if own and trust_remote_code:
        named = (auto for auto, target in own.items() if target.endswith(f".{name}"))
        return getattr(transformers, next(named, next(iter(own))))
    is_known = config.get("model_type") in transformers.CONFIG_MAPPING
    if own and not (is_known and hasattr(transformers, name)):
        raise InputError(
            f"its class, {name}, is in the repository's own code, which is not run unless asked\n"
            "  Read that code, and then put `trust_remote_code: true` in a profile. "
            "Fix the revision too, as in hf:NAME@COMMIT."
        )
    return getattr(transformers, name, transformers.AutoModel)


def _processors(pretrained: Pretrained) -> dict[str, Preprocessing]:
    """One for each medium that the model takes, and that its files have one for."""
    accepted, config = _arguments(pretrained.model), pretrained.model.config
    where, options = pretrained.where, pretrained.options
    found: dict[str, Preprocessing] = {}
    with explained("its processor cannot be loaded"):
        # OSError is the library's word for files that are not there.
        if "pixel_values" in accepted:
            with suppress(OSError):
                part = transformers.AutoImageProcessor.from_pretrained(where, **options)
                found["picture"] = Pictures(part, accepted, config)
        if {"input_values", "input_features"}.intersection(accepted):
            with suppress(OSError):
                part = transformers.AutoFeatureExtractor.from_pretrained(where, **options)
                found["sound"] = Sound(part, accepted, config)
        if "input_ids" in accepted:
            with suppress(OSError):
                if (tokenizer := pretrained.tokenizer) is not None:
                    found["text"] = Text(tokenizer, accepted, config)
    return found
