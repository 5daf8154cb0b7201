"""torchvision beside a PyTorch of another build, such as PyPI's beside the CPU one."""

from importlib import import_module
from importlib.util import find_spec

import torch


def import_torchvision() -> None:
    """Its models and transforms need none of its compiled operators, but its import wants two.

    timm and transformers both import it. A model that calls such an operator still fails.
    """
    if not find_spec("torchvision"):
        return
    try:
        import_module("torchvision")
    except RuntimeError:
        for name in ("nms", "qnms"):
            schema = "(Tensor dets, Tensor scores, float iou_threshold) -> Tensor"
            torch.library.define(f"torchvision::{name}", schema)
        import_module("torchvision")
