"""Whether a detector finds the same objects as its source, in whatever order."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from edgeproof.checks.metrics import TINY, Array, Inapplicable, Pair
from edgeproof.profile.ports import Boxes

_THRESHOLD = 0.25
_NEAR_MISS = 0.8  # A partner may score this share of the threshold, or rounding would decide.
_MOST_BOXES = 1000
_LEAST_SCORE, _NMS_OVERLAP, _MOST_KEPT = 0.001, 0.7, 100  # As detectors are usually evaluated.


@dataclass(frozen=True)
class _Detections:
    corners: Array
    scores: Array
    """One column for each class, or one in all where `classes` says which it is."""
    classes: Array

    @cached_property
    def best(self) -> Array:
        return self.scores.max(axis=1)

    @cached_property
    def labels(self) -> Array:
        return self.classes[np.arange(len(self.scores)), self.scores.argmax(axis=1)]


def box_agreement(pair: Pair) -> float:
    """The share of both sides' boxes that have a partner of their class on the other side."""
    layout = pair.options.boxes
    threshold = _THRESHOLD if pair.options.threshold is None else pair.options.threshold
    found = [
        hit
        for want, got in zip(*_sides(pair))
        for ours, theirs in ((want, got), (got, want))
        for hit in _partnered(ours, theirs, threshold, layout.iou)
    ]
    if not found:
        raise Inapplicable(f"neither side has a box with a score of {threshold} or more")
    return float(np.mean(found))


def detections(pair: Pair) -> list[Array]:
    """Each side's best boxes, as rows of corners, a score and a class. Raw heads get NMS first."""
    is_raw = pair.options.boxes.columns != "score_class"
    return [_best(side[0], _NMS_OVERLAP if is_raw else np.inf) for side in _sides(pair) if side]


def _best(found: _Detections, overlap: float) -> Array:
    left = np.argsort(-found.best, kind="stable")[:_MOST_BOXES]
    left, kept = left[found.best[left] > _LEAST_SCORE], list[int]()
    while left.size and len(kept) < _MOST_KEPT:
        row, left = left[0], left[1:]
        kept.append(row)
        is_apart = _overlaps(found.corners[row], found.corners[left]) <= overlap
        left = left[is_apart | (found.labels[left] != found.labels[row])]
    return np.column_stack([found.corners[kept], found.best[kept], found.labels[kept]])


@dataclass(frozen=True)
class Pairing:
    """Which rows of a picture's two lists of boxes are the same objects."""

    rows: tuple[Array, Array]
    counts: tuple[int, int]
    gained: int
    """How many more boxes the target finds. Rows that fill a list up have no score."""

    @property
    def is_plain(self) -> bool:
        return all(np.array_equal(rows, range(n)) for n in self.counts for rows in self.rows)

    def common(self, want: Array, got: Array) -> tuple[Array, Array] | None:
        """An output without the rows that have no partner; None if it is not about the boxes."""
        for axis, sizes in enumerate(zip(want.shape, got.shape)):
            others = {x.shape[:axis] + x.shape[axis + 1 :] for x in (want, got)}
            is_batch = axis == 0 and sizes == (1, 1) and want.ndim > 1
            if sizes == self.counts and len(others) == 1 and not is_batch:
                return want.take(self.rows[0], axis), got.take(self.rows[1], axis)
        is_count = want.dtype.kind in "iu" and want.size == got.size == 1
        return (want, want) if is_count and got.item() - want.item() == self.gained else None


def pairing(pair: Pair) -> Pairing:
    """Partners are of one class. The closest in place and score are taken first."""
    sides = _sides(pair)
    if any(len(side) != 1 or len(side[0].corners) > _MOST_BOXES for side in sides):
        raise Inapplicable("it is not one picture's list of boxes")
    (want,), (got,) = sides
    candidates = [
        (abs(want.best[row] - got.best[other]) - overlaps[other], row, int(other))
        for row, box in enumerate(want.corners)
        for overlaps in [_overlaps(box, got.corners)]
        for other in np.flatnonzero(
            (overlaps >= pair.options.boxes.iou) & (got.labels == want.labels[row])
        )
    ]
    partners: dict[int, int] = {}
    taken: set[int] = set()
    for _, row, other in sorted(candidates):
        if row not in partners and other not in taken:
            partners[row] = other
            taken.add(other)
    rows = np.array(sorted(partners.items()), int).reshape(-1, 2)
    gained = np.count_nonzero(got.best > 0) - np.count_nonzero(want.best > 0)
    return Pairing((rows[:, 0], rows[:, 1]), (len(want.corners), len(got.corners)), int(gained))


def _sides(pair: Pair) -> list[list[_Detections]]:
    return [
        [_read(table, pair.options.boxes) for table in _tables(boxes, scores)]
        for boxes, scores in zip((pair.want, pair.got), pair.scores or (None, None))
    ]


def _tables(boxes: Array, scores: Array | None) -> Array:
    """[pictures, boxes, columns], whichever way the model lays them out."""
    if boxes.ndim < 2:
        raise Inapplicable("it is not a table of boxes")
    boxes = boxes.reshape(math.prod(boxes.shape[:-2]), *boxes.shape[-2:])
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
    chosen = np.argsort(-ours.best)[: min(np.count_nonzero(ours.best >= threshold), _MOST_BOXES)]
    rows, columns = np.nonzero(theirs.scores >= threshold * _NEAR_MISS)
    classes = theirs.classes[rows, columns]
    hits = []
    for row in chosen:
        rivals = theirs.corners[rows[classes == ours.labels[row]]]
        hits.append(bool(np.any(_overlaps(ours.corners[row], rivals) >= iou)))
    return hits


def _overlaps(box: Array, others: Array) -> Array:
    sides = np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2])
    shared = sides.clip(0).prod(axis=1)
    areas = (box[2:] - box[:2]).prod() + (others[:, 2:] - others[:, :2]).prod(axis=1)
    return np.where((box == others).all(axis=1), 1, shared / np.maximum(areas - shared, TINY))
