"""Whether a detector finds the same objects as its source, in whatever order."""

from dataclasses import dataclass

import numpy as np

from edgeproof.checks.metrics import TINY, Array, Inapplicable, Pair
from edgeproof.profile.ports import Boxes

_THRESHOLD = 0.25
_NEAR_MISS = 0.8  # A partner may score this share of the threshold, or rounding would decide.
_MOST_BOXES = 1000


@dataclass(frozen=True)
class _Detections:
    corners: Array
    scores: Array
    """One column for each class, or one in all where `classes` says which it is."""
    classes: Array


def box_agreement(pair: Pair) -> float:
    """The share of both sides' boxes that have a partner of their class on the other side."""
    layout = pair.options.boxes
    threshold = _THRESHOLD if pair.options.threshold is None else pair.options.threshold
    sides = [
        [_read(table, layout) for table in _tables(boxes, scores)]
        for boxes, scores in zip((pair.want, pair.got), pair.scores or (None, None))
    ]
    found = [
        hit
        for want, got in zip(*sides)
        for ours, theirs in ((want, got), (got, want))
        for hit in _partnered(ours, theirs, threshold, layout.iou)
    ]
    if not found:
        raise Inapplicable(f"neither side has a box with a score of {threshold} or more")
    return float(np.mean(found))


def _tables(boxes: Array, scores: Array | None) -> Array:
    """[pictures, boxes, columns], whichever way the model lays them out."""
    if boxes.ndim < 2:
        raise Inapplicable("it is not a table of boxes")
    boxes = boxes.reshape(-1, *boxes.shape[-2:])
    rows, columns = boxes.shape[1:]
    if scores is None:
        # Raw heads have thousands of boxes, and put them on either axis.
        boxes = boxes.swapaxes(1, 2) if columns > max(rows, 6) and rows > 4 else boxes
    else:
        boxes = boxes if columns == 4 else boxes.swapaxes(1, 2)
        if scores.size % max(boxes[..., 0].size, 1):
            raise Inapplicable("its boxes and their scores differ in number")
        if scores.ndim == 3 and scores.shape[1] != boxes.shape[1]:
            scores = scores.swapaxes(1, 2)
        if boxes.size:
            boxes = np.concatenate([boxes, scores.reshape(*boxes.shape[:2], -1)], axis=2)
    if boxes.size and boxes.shape[2] < 5:
        raise Inapplicable("it has no scores: name their output in `boxes.scores`")
    return boxes


def _read(table: Array, layout: Boxes) -> _Detections:
    if not table.size:
        return _Detections(np.empty((0, 4)), np.empty((0, 1)), np.empty((0, 1)))
    first, second, scores = table[:, :2], table[:, 2:4], table[:, 4:]
    if layout.format == "cxcywh":
        first = first - second / 2
    corners = np.hstack([first, second if layout.format == "xyxy" else first + second])
    if layout.columns != "scores" and scores.shape[1] < 2:
        raise Inapplicable(f"it has too few columns for {layout.columns}")
    if layout.columns == "score_class":
        return _Detections(corners, scores[:, :1], np.rint(scores[:, 1:2]))
    if layout.columns == "objectness_scores":
        scores = scores[:, :1] * scores[:, 1:]
    return _Detections(corners, scores, np.broadcast_to(np.arange(scores.shape[1]), scores.shape))


def _partnered(ours: _Detections, theirs: _Detections, threshold: float, iou: float) -> list[bool]:
    best = ours.scores.max(axis=1)
    chosen = np.argsort(-best)[: min(np.count_nonzero(best >= threshold), _MOST_BOXES)]
    rows, columns = np.nonzero(theirs.scores >= threshold * _NEAR_MISS)
    classes = theirs.classes[rows, columns]
    hits = []
    for row in chosen:
        rivals = theirs.corners[rows[classes == ours.classes[row, ours.scores[row].argmax()]]]
        hits.append(bool(np.any(_overlaps(ours.corners[row], rivals) >= iou)))
    return hits


def _overlaps(box: Array, others: Array) -> Array:
    sides = np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2])
    shared = sides.clip(0).prod(axis=1)
    areas = (box[2:] - box[:2]).prod() + (others[:, 2:] - others[:, :2]).prod(axis=1)
    return np.where((box == others).all(axis=1), 1, shared / np.maximum(areas - shared, TINY))
