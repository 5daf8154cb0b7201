"""A sequence NAME is the tensors NAME_0, NAME_1 and so on, and a nested one NAME_0_0."""

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np

from edgeproof_runners.base import Arrays


def flattened(names: Iterable[str], values: Iterable[Any]) -> Arrays:
    """Each value is an array, a list of values, or None for an empty optional."""
    arrays: Arrays = {}
    for name, value in zip(names, values):
        if isinstance(value, list):
            arrays |= flattened((f"{name}_{i}" for i in itertools.count()), value)
        elif value is not None:
            arrays[name] = np.asarray(value)
    return arrays


def gathered(arrays: Arrays, name: str, depth: int) -> Any:
    """The reverse, for a name with this many sequences round its tensors. None if it is absent."""
    if not depth:
        return arrays.get(name)
    members = (gathered(arrays, f"{name}_{i}", depth - 1) for i in itertools.count())
    return list(itertools.takewhile(lambda member: member is not None, members)) or None
