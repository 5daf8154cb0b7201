"""The labelled objects in each picture, from COCO's JSON or from YOLO's text files."""

import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from edgeproof.errors import InputError
from edgeproof.samples.stream import Objects, Scene


def are_objects(labels: Path) -> bool:
    return labels.is_dir() or labels.suffix.lower() == ".json"


def read_objects(labels: Path, names: Sequence[str], scenes: Sequence[Scene]) -> Objects:
    """`scenes` say how each sample's picture lies in the model's input."""
    return (
        _from_yolo(labels, names, scenes) if labels.is_dir() else _from_coco(labels, names, scenes)
    )


def _from_coco(path: Path, names: Sequence[str], scenes: Sequence[Scene]) -> Objects:
    try:
        document = json.loads(path.read_bytes())
        pictures = [(_parts(entry["file_name"]), entry["id"]) for entry in document["images"]]
        rows = defaultdict[Any, list[list[float]]](list)
        for entry in document["annotations"]:
            row = [entry["category_id"], *entry["bbox"][:4], entry.get("iscrowd", 0)]
            rows[entry["image_id"]].append(row)
        tables = {key: np.array(found, float).reshape(-1, 6) for key, found in rows.items()}
        categories = sorted(int(entry["id"]) for entry in document["categories"])
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"it is not in COCO's form, with images, annotations and categories: {error!r}"
        ) from None
    by_name = defaultdict[str, list[tuple[tuple[str, ...], Any]]](list)
    for parts, key in pictures:
        by_name[parts[-1]].append((parts, key))

    def table(name: str) -> Any:
        own = _parts(name)
        found = [k for parts, k in by_name[own[-1]] if parts[-len(own) :] == own[-len(parts) :]]
        if len(found) != 1:
            raise InputError(f'it lists {len(found)} images named "{name}", and must list one')
        return tables.get(found[0], np.empty((0, 6)))

    return Objects(tuple(map(table, names)), tuple(scenes), tuple(categories))


def _parts(name: str) -> tuple[str, ...]:
    return PurePosixPath(name.strip().replace("\\", "/").casefold()).parts


def _from_yolo(folder: Path, names: Sequence[str], scenes: Sequence[Scene]) -> Objects:
    """A picture with no file has no objects, as in YOLO's own tools."""
    files = {_parts(str(file.relative_to(folder))): file for file in folder.rglob("*.[tT][xX][tT]")}
    found = [files.get(_parts(str(PurePosixPath(name).with_suffix(".txt")))) for name in names]
    if not any(found):
        example = PurePosixPath(names[0]).with_suffix(".txt")
        raise InputError(f'the folder has no file for any sample, such as "{example}"')
    tables = (_yolo_rows(file, scene) for file, scene in zip(found, scenes))
    return Objects(tuple(tables), tuple(scenes))


def _yolo_rows(file: Path | None, scene: Scene) -> Any:
    rows = []
    lines = file.read_text("utf-8-sig", "replace").splitlines() if file else ()
    for number, cells in enumerate(map(str.split, lines), 1):
        if not cells:
            continue
        try:
            label, *box = map(float, cells)
        except ValueError:
            label, box = -1, []
        if len(box) != 4 or label < 0 or label % 1 or not all(-0.01 <= x <= 1.01 for x in box):
            raise InputError(
                f"{file}:{number} is not a class number and then a box's centre, width and "
                "height, each as a share of the picture from 0 to 1"
            )
        centre, size = np.reshape(box, (2, 2)) * scene.size
        rows.append([label, *(centre - size / 2), *size, 0])
    return np.array(rows, float).reshape(-1, 6)
