"""A detector's mAP against labelled objects, at IoU 0.5 to 0.95, by COCO's own evaluator."""

import io
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from importlib.util import find_spec
from typing import Any

import numpy as np

from edgeproof.checks import boxes
from edgeproof.checks.metrics import Array, Inapplicable, Pair
from edgeproof.errors import InputError
from edgeproof.samples.stream import Objects


class AveragePrecision:
    """Keeps each sample's best boxes, in the pixels of its picture's file."""

    def __init__(self, objects: Objects | None) -> None:
        if objects and not find_spec("pycocotools"):
            raise InputError("map_drop needs COCO's evaluator: pip install 'edgeproof[coco]'")
        self._objects = objects
        self._found: tuple[dict[int, Array], dict[int, Array]] = ({}, {})

    def add(self, index: int, pair: Pair) -> None:
        if self._objects is None:
            raise Inapplicable("it needs `labels`: COCO's JSON, or a folder of YOLO's text files")
        scene = self._objects.scenes[index]
        for found, rows in zip(self._found, boxes.detections(pair)):
            corners = rows[:, :4].reshape(-1, 2, 2)
            corners = corners * (scene.input_size if pair.options.boxes.normalized else 1)
            first, last = np.moveaxis(scene.in_picture(corners), 1, 0)
            found[index] = np.hstack([first, last - first, rows[:, 4:]])

    def measures(self) -> dict[str, float]:
        """Classes may be numbered by COCO's ids or in their order. The source tells which."""
        assert self._objects
        numberings = [{}, dict(enumerate(self._objects.categories))][
            : 1 + bool(self._objects.categories)
        ]
        scored = [(self._mean(self._found[0], ids), ids) for ids in numberings]
        source, ids = max(scored, key=lambda pair: pair[0])
        if source <= 0:
            raise Inapplicable("the source finds no labelled object: check `boxes` and `resize`")
        target = self._mean(self._found[1], ids)
        return {"map_drop": source - target, "source_map": source, "target_map": target}

    def _mean(self, found: Mapping[int, Array], ids: Mapping[int, int]) -> float:
        from pycocotools.cocoeval import COCOeval

        assert self._objects
        truth = [
            _entry(index, row[0], row[1:5], iscrowd=int(row[5]))
            for index, rows in enumerate(self._objects.tables)
            for row in rows
        ]
        guesses = [
            _entry(index, ids.get(int(row[5]), -1) if ids else row[5], row[:4], score=row[4])
            for index, rows in found.items()
            for row in rows
        ]
        with redirect_stdout(io.StringIO()):
            sides = (_data_set(side, len(self._objects.tables), truth) for side in (truth, guesses))
            evaluation = COCOeval(*sides, "bbox")
            evaluation.evaluate()
            evaluation.accumulate()
        precisions = evaluation.eval["precision"][..., 0, -1]  # Any area, and 100 boxes.
        return float(precisions[precisions >= 0].mean()) if (precisions >= 0).any() else 0


def _entry(picture: int, label: float, box: Array, **more: float) -> dict[str, Any]:
    own = {"image_id": picture, "category_id": int(label), "area": box[2] * box[3]}
    return {**own, "bbox": box.tolist(), "iscrowd": 0, **more}


def _data_set(entries: Sequence[dict[str, Any]], pictures: int, truth: Sequence[Any]) -> Any:
    from pycocotools.coco import COCO

    data = COCO()
    data.dataset = {
        "images": [{"id": index} for index in range(pictures)],
        "categories": [{"id": label} for label in {entry["category_id"] for entry in truth}],
        "annotations": [{**entry, "id": number} for number, entry in enumerate(entries, 1)],
    }
    data.createIndex()
    return data
