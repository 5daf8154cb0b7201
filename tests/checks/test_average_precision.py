"""The labels are model-labelled: each is a box that the source itself returns."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.support.commands import edgeproof, save_model, stored, write

pytestmark = pytest.mark.usefixtures("project")
SIZES = {"wide.png": (200, 100), "tall.png": (60, 120)}
FOUND = np.float32(
    [[20, 22, 30, 40, 0.9, 0.1], [34, 24, 44, 36, 0.1, 0.8], [20, 22, 30, 41, 0.5, 0]]
)
"""In a 64 x 64 input. The third is the first again, for NMS to drop."""


def detector(name, shift=0):
    boxes = FOUND + np.float32([shift, 0, shift, 0, 0, 0])
    body = "m = ReduceMean<keepdims=0>(x) t = Mul(m, tiny) y = Add(boxes, t)"
    save_model(name, body, {"boxes": boxes[None], "tiny": 1e-4}, x=(1, 3, 64, 64))


def in_picture(size):
    """Left, top, width and height, with the letterbox undone."""
    zoom = 64 / max(size)
    first = (FOUND[:2, :2] - (64 - np.multiply(size, zoom)) // 2) / zoom
    return np.hstack([first, (FOUND[:2, 2:4] - FOUND[:2, :2]) / zoom]).tolist()


def coco():
    images = [{"id": i, "file_name": f"val\\{name.upper()}"} for i, name in enumerate(SIZES, 7)]
    annotations = [
        {"image_id": i, "category_id": category, "bbox": box}
        for i, size in enumerate(SIZES.values(), 7)
        for category, box in zip((3, 18), in_picture(size))
    ]
    document = {"images": images, "annotations": annotations, "categories": [{"id": 18}, {"id": 3}]}
    write("labels.json", json.dumps(document))
    return "labels.json"


def yolo():
    for name, size in SIZES.items():
        rows = [
            f"{label}  {(x + w / 2) / size[0]} {(y + h / 2) / size[1]} {w / size[0]} {h / size[1]}"
            for label, (x, y, w, h) in enumerate(in_picture(size))
        ]
        write(f"labels/{Path(name).stem}.txt", "\r\n\r\n".join(rows))
    return "labels"


def job(labels, more="", status=0):
    Path("pictures").mkdir(exist_ok=True)
    for level, (name, size) in enumerate(SIZES.items()):
        Image.new("RGB", size, (level * 99,) * 3).save(f"pictures/{name}")
    write(
        "net.yaml",
        f"model: net.onnx\nsamples: pictures\n{labels and f'labels: {labels}'}\n"
        "inputs: {x: {resize: letterbox, scale: 255}}\n"
        f"targets: {{android: {{precision: fp32, gates: {{map_drop: 0.01}}, {more}}}}}",
    )
    said = edgeproof("android", "net.yaml", "--on", "host-cpu", "--out", "out", status=status)
    return (
        said if status > 1 else next(c for c in stored("out")["checks"] if c["gate"] == "map_drop")
    )


@pytest.mark.parametrize("labels", [coco, yolo])
def test_a_faithful_model_passes_and_shifted_boxes_fail(labels):
    detector("net")
    assert job(labels())["status"] == "passed"
    assert stored("out")["accuracy"][0]["metrics"]["source_map"]["value"] == pytest.approx(1)
    detector("shifted", 2)
    edgeproof("android", "shifted.onnx", "--convert-only", "--precision", "fp32", "--out", "other")
    shutil.copy("other/model.tflite", "shifted.tflite")
    check = job(labels(), "converted: shifted.tflite", status=1)
    assert check["status"] == "failed" and check["value"] > 0.3


def test_without_labels_it_is_not_checked():
    detector("net")
    check = job("")
    assert check["status"] == "not checked" and "needs `labels`" in check["detail"]


def test_a_row_in_pixels_is_named():
    detector("net")
    write("labels/wide.txt", "0 0.5 0.5 0.1 0.1\n1 50 50 10 10")
    assert "wide.txt:2 is not a class number" in job("labels", status=2)
