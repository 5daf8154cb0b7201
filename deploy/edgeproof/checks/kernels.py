"""The reference for operators that ONNX Runtime runs on a GPU only, or not at all.

Each follows its maker's description in the plainest way, and shares nothing with the conversion.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import onnx
from onnx import helper

from edgeproof.graph.ir import Array
from edgeproof.graph.session import open_session


def run_kernel(node: onnx.NodeProto, inputs: Sequence[Array | None]) -> list[Array]:
    attrs = {attr.name: helper.get_attribute_value(attr) for attr in node.attribute}
    results = KERNELS[node.op_type](*inputs, **attrs)
    return [result for name, result in zip(node.output, results) if name]


def _in_runtime(op: str, *inputs: Array | None, domain: str = "", **attrs: Any) -> Array:
    """One node's first result."""
    names = ["" if x is None else f"x{index}" for index, x in enumerate(inputs)]
    feeds = {name: np.ascontiguousarray(x) for name, x in zip(names, inputs) if name}
    ports = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), None)
        for name, x in feeds.items()
    ]
    node = helper.make_node(op, names, ["y"], domain=domain, **attrs)
    graph = helper.make_graph([node], op, ports, [onnx.ValueInfoProto(name="y")])
    opsets = [helper.make_opsetid("", 20), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=opsets)
    return open_session(model, threads=1).run(None, feeds)[0]


def _sigmoid(x: Array) -> Array:
    return (1 + np.tanh(x / 2)) / 2


def _attention(*inputs: Array | None, **attrs: Any) -> list[Array]:
    """[batch, length, heads, n, depth] holds n of the queries, keys and values."""
    parts: list[Array] = []
    for x in (x for x in inputs[:3] if x is not None):
        parts += (
            list(np.moveaxis(x, 3, 0).reshape(x.shape[3], *x.shape[:2], -1)) if x.ndim == 5 else [x]
        )
    return [_in_runtime("MultiHeadAttention", *parts, *inputs[3:], domain="com.microsoft", **attrs)]


def _unpadded_attention(
    q: Array,
    k: Array | None,
    v: Array | None,
    bias: Array | None,
    _: Array,
    ends: Array,
    **attrs: Any,
) -> list[Array]:
    def row(start: int, end: int) -> Array:
        parts = (None if x is None else x[None, start:end] for x in (q, k, v))
        return _attention(*parts, bias, **attrs)[0][0]

    return [np.concatenate([row(start, end) for start, end in pairwise(ends) if end > start])]


def _projected_attention(
    x: Array, weights: Array, *rest: Any, qkv_hidden_sizes: Sequence[int] = (), **attrs: Any
) -> list[Array]:
    cuts = np.cumsum(qkv_hidden_sizes)[:2] if qkv_hidden_sizes else 3
    q, k, v = np.split(x @ weights, cuts, -1)
    return _unpadded_attention(q, k, v, *rest, **attrs)


def _group_norm(
    x: Array,
    scale: Array,
    shift: Array,
    *,
    groups: int,
    activation: int,
    channels_last: int = 1,
    epsilon: float = 1e-5,
) -> list[Array]:
    last = x if channels_last else np.moveaxis(x, 1, -1)
    grouped = last.reshape(len(x), -1, groups, len(scale) // groups).astype(np.float64)
    spread = np.sqrt(grouped.var((1, 3), keepdims=True) + epsilon)
    y = ((grouped - grouped.mean((1, 3), keepdims=True)) / spread).reshape(last.shape)
    y = y * scale + shift
    y = (y * _sigmoid(y) if activation else y).astype(x.dtype)
    return [y if channels_last else np.moveaxis(y, -1, 1)]


def _skip_group_norm(
    x: Array, scale: Array, shift: Array, skip: Array, bias: Array | None = None, **attrs: Any
) -> list[Array]:
    summed = x + (skip[:, None, None] if skip.ndim == 2 else skip) + (0 if bias is None else bias)
    return [*_group_norm(summed, scale, shift, **attrs), summed]


def _gated_gelu(x: Array, bias: Array) -> list[Array]:
    signal, gate = np.split(x + bias, 2, -1)
    return [signal * _in_runtime("Gelu", gate)]


def _channels_last_conv(x: Array, w: Array, *bias: Array | None, **attrs: Any) -> list[Array]:
    y = _in_runtime("Conv", np.moveaxis(x, -1, 1), np.moveaxis(w, -1, 1), *bias, **attrs)
    return [np.moveaxis(y, 1, -1)]


def _overlap(a: Array, b: Array) -> float:
    (a_low, a_high), (b_low, b_high) = (np.sort(box.reshape(2, 2), 0) for box in (a, b))
    shared = (np.minimum(a_high, b_high) - np.maximum(a_low, b_low)).clip(0).prod()
    return float(shared and shared / ((a_high - a_low).prod() + (b_high - b_low).prod() - shared))


def _efficient_nms(
    boxes: Array,
    scores: Array,
    anchors: Array | None = None,
    *,
    max_output_boxes: int,
    iou_threshold: float,
    score_threshold: float,
    background_class: int = -1,
    box_coding: int = 0,
    score_activation: int = 0,
    class_agnostic: int = 0,
    **_: Any,
) -> list[Array]:
    batch, count, classes = scores.shape
    boxes = np.broadcast_to(boxes.reshape(batch, count, -1, 4), (*scores.shape, 4))
    if anchors is not None:
        anchors = anchors.reshape(-1, count, 1, 4)
    if box_coding:
        centres, sizes = np.split(boxes, 2, -1)
        if anchors is not None:
            places, scales = np.split(anchors, 2, -1)
            centres, sizes = centres * scales + places, np.exp(sizes) * scales
        boxes = np.concatenate([centres - sizes / 2, centres + sizes / 2], -1)
    elif anchors is not None:
        boxes = boxes + anchors
    scores = _sigmoid(scores) if score_activation else scores
    rows = (batch, max_output_boxes)
    used, labels = np.zeros((batch, 1), np.int32), np.zeros(rows, np.int32)
    corners, best = np.zeros((*rows, 4), boxes.dtype), np.zeros(rows, scores.dtype)
    for picture in range(batch):
        taken = 0
        for place in np.argsort(-scores[picture], None, kind="stable"):
            box, label = divmod(place, classes)
            score, candidate = scores[picture, box, label], boxes[picture, box, label]
            if score < np.float32(score_threshold) or taken == max_output_boxes:
                break
            rivals = corners[picture, :taken][
                (labels[picture, :taken] == label) | bool(class_agnostic)
            ]
            is_free = all(_overlap(candidate, rival) < iou_threshold for rival in rivals)
            if is_free and label != background_class:
                at = picture, taken
                corners[at], best[at], labels[at] = candidate, score, label
                taken += 1
        used[picture] = taken
    return [used, corners, best, labels]


KERNELS: dict[str, Callable[..., list[Array]]] = {
    "BiasAdd": lambda x, bias, skip: [x + bias + skip],
    "BiasSplitGelu": _gated_gelu,
    "EfficientNMS_TRT": _efficient_nms,
    "GroupNorm": _group_norm,
    "MultiHeadAttention": _attention,
    "NhwcConv": _channels_last_conv,
    "PackedAttention": _projected_attention,
    "PackedMultiHeadAttention": _unpadded_attention,
    "SkipGroupNorm": _skip_group_norm,
}
