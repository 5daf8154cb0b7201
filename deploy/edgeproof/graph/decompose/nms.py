"""Suppression with a result of fixed size: the `padded_nms` option, and TensorRT's plugin."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from edgeproof.errors import Unsupported
from edgeproof.graph import build, ops
from edgeproof.graph.arguments import argument
from edgeproof.graph.build import op, typed_node
from edgeproof.graph.decompose.forms import choice, chunks, entry, size, swap_last, unsqueeze, where
from edgeproof.graph.decompose.table import Site, decomposes
from edgeproof.graph.ir import Graph, Node, Value, constant
from edgeproof.graph.rewrite import rewrite

EFFICIENT_NMS = "EfficientNMS_TRT"


def _filled_up(node: Node, rows: int) -> Value:
    longer = ops.concat([node.outputs[0], constant(np.full((rows, 3), -1))], 0)
    return ops.reshape(ops.select(longer, {0: range(rows)}), (rows, 3))


def with_padded_nms(graph: Graph, form: Callable[[Node, int], Value] = _filled_up) -> Graph:
    """The unused rows come last and hold -1. A target can give its own `form` of such a node."""
    notes = []

    def rule(node: Node) -> Value | None:
        if node.op != "NonMaxSuppression":
            return None
        scores, limit = node.operands[1], argument(node, 2) or constant(0)
        if not scores.is_static or limit.data is None:
            raise Unsupported(
                "padded_nms needs a fixed number of boxes, and a constant limit on those selected",
                "Pick the candidates with TopK in place of a threshold, or remove padded_nms.",
            )
        batches, classes, count = scores.shape
        rows = batches * classes * min(max(limit.ints()[0], 0), count)
        reason = f"it is padded to {rows} rows with -1; ignore what is computed from those"
        notes.append(node.origin.finding(reason))
        return form(node, rows)

    padded = rewrite(graph, rule)
    return replace(padded, notes=(*padded.notes, *notes))


def typed_efficient_nms(
    _: str, boxes: Value, scores: Value, *anchors: Value, max_output_boxes: int, **attrs: Any
) -> tuple[Value, ...]:
    """It stays whole, as TensorRT has it. Its results are the count, boxes, scores and classes."""
    rows, whole = (scores.dims[0], max_output_boxes), np.dtype(np.int32)
    like = [
        Value(whole, (rows[0], 1)),
        Value(boxes.dtype, (*rows, 4)),
        Value(scores.dtype, rows),
        Value(whole, rows),
    ]
    attrs["max_output_boxes"] = max_output_boxes
    return typed_node(f"TRT::{EFFICIENT_NMS}", [boxes, scores, *anchors], attrs, like).outputs


@decomposes(f"TRT::{EFFICIENT_NMS}")
def efficient_nms(
    site: Site,
    boxes: Value,
    scores: Value,
    anchors: Value | None = None,
    *,
    max_output_boxes: int,
    iou_threshold: float,
    score_threshold: float,
    background_class: int = -1,
    box_coding: int = 0,
    score_activation: int = 0,
    class_agnostic: int = 0,
    plugin_version: str = "1",
    plugin_namespace: str = "",
) -> list[Value]:
    """The plugin keeps a score at its threshold, and drops an overlap at its. ONNX does neither."""
    choice("box_coding", box_coding, (0, 1))
    batch, count, classes = scores.shape
    boxes = ops.transpose(ops.reshape(boxes, [batch, count, -1, 4]), [0, 2, 1, 3])
    anchors = anchors and ops.reshape(anchors, [-1, 1, count, 4])
    corners = _decoded(boxes, anchors) if box_coding else boxes + anchors if anchors else boxes
    scores = swap_last(op("Sigmoid", scores) if score_activation else scores)
    if 0 <= background_class < classes:
        scores = where(np.arange(classes)[:, None] == background_class, -np.inf, scores)
    just_under = np.nextafter(np.array([iou_threshold, score_threshold], np.float32), -np.inf)
    limits = [[max_output_boxes], just_under[:1].clip(0, 1), just_under[1:]]
    pictures = [
        _detections(entry(corners, 0, i), entry(scores, 0, i), limits, bool(class_agnostic))
        for i in range(batch)
    ]
    return [
        ops.cast(ops.reshape(ops.stack(parts, 0), like.shape), like.dtype)
        for parts, like in zip(zip(*pictures), site.node.outputs)
    ]


def _decoded(boxes: Value, anchors: Value | None) -> Value:
    """Corners from centres and sizes, which may be relative to anchors."""
    centres, sizes = chunks(boxes, -1, 2)
    if anchors:
        anchor_centres, anchor_sizes = chunks(anchors, -1, 2)
        centres, sizes = centres * anchor_sizes + anchor_centres, op("Exp", sizes) * anchor_sizes
    return ops.concat([centres - sizes * 0.5, centres + sizes * 0.5], -1)


def _detections(boxes: Value, scores: Value, limits: list[Any], agnostic: bool) -> list[Value]:
    """One picture's best picks, with zeros after them. `boxes` are for all classes, or for each."""
    (classes, count), room = scores.shape, limits[0][0]
    rivals = ops.reshape(ops.expand(boxes, (classes, count, 4)), [1, -1, 4]) if agnostic else boxes
    groups = ops.reshape(scores, [size(rivals, 0), -1, size(rivals, 1)])
    picks = op(
        "NonMaxSuppression", ops.cast(rivals, np.float32), ops.cast(groups, np.float32), *limits
    )
    places = ops.reduce("Sum", picks * [count, count, 1], [1], keep=False)
    places = ops.concat([places, constant([-1] * room)], 0)
    picked = op("Gather", ops.reshape(scores, [-1]), op("Max", places, 0))
    best, order = build.ops("TopK", 2, where(op("Less", places, 0), -np.inf, picked), [room])
    places = op("Gather", places, order)
    is_used, places = op("GreaterOrEqual", places, 0), op("Max", places, 0)
    corners = op("Gather", ops.reshape(boxes, [-1, 4]), op("Mod", places, size(boxes, 0) * count))
    used = ops.reduce("Sum", ops.cast(is_used, np.int32), [0])
    return [used, where(unsqueeze(is_used, 1), corners, 0), where(is_used, best, 0), places / count]
