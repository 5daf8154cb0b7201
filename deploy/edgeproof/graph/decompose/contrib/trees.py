"""Tree ensembles. Every row goes down every tree at once, a level a step, by table lookups."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from edgeproof.errors import Unsupported
from edgeproof.graph import ops
from edgeproof.graph.build import op
from edgeproof.graph.decompose.contrib.classical import (
    best_label,
    class_labels,
    either_label,
    feature_rows,
    transformed,
)
from edgeproof.graph.decompose.contrib.table import expands_classical
from edgeproof.graph.decompose.forms import choice, plus, size, steps, times
from edgeproof.graph.ir import Array, Value, constant

# Whether a branch is taken for a feature that is NaN, below, above and at its threshold. That is
# the order of (feature <= threshold) + 2 * (feature >= threshold).
_TAKEN = {
    "BRANCH_LEQ": (0, 1, 0, 1),
    "BRANCH_LT": (0, 1, 0, 0),
    "BRANCH_GTE": (0, 0, 1, 1),
    "BRANCH_GT": (0, 0, 1, 0),
    "BRANCH_EQ": (0, 0, 0, 1),
    "BRANCH_NEQ": (1, 1, 1, 0),
}
_JOINS = {"AVERAGE": "Mean", "SUM": "Sum", "MIN": "Min", "MAX": "Max"}
_TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")


@dataclass(frozen=True)
class _Forest:
    """The leaves come first. They lead to themselves, so a row that is there early waits."""

    roots: Array
    features: Array
    thresholds: Array
    children: Array
    """[node, outcome]"""
    weights: Array
    """[leaf, target], and NaN where a leaf says nothing of a target."""

    def scores(self, x: Value, aggregate: str) -> Value:
        choice("aggregate_function", aggregate, _JOINS)
        is_silent = np.isnan(self.weights)
        if aggregate in ("MIN", "MAX") and is_silent.any():
            raise Unsupported(f"it takes the {aggregate} of leaves that lack some targets")
        weights = constant(np.where(is_silent, 0, self.weights), x.dtype)
        return ops.reduce(
            _JOINS[aggregate], op("Gather", weights, self._leaves(x)), [1], keep=False
        )

    def _leaves(self, x: Value) -> Value:
        if self.features.min() < 0 or self.features.max() >= size(x, 1):
            raise Unsupported(f"it reads feature {self.features.max()}, but gets {size(x, 1)}")
        tables = self.features, self.thresholds.astype(x.dtype), self.children.ravel()
        features, thresholds, children = map(constant, tables)
        rows = ops.concat([op("Shape", x, end=1), constant([len(self.roots)])], 0)
        at = op("Expand", self.roots, rows)
        for _ in steps(self._depth()):
            feature = op("GatherElements", x, op("Gather", features, at), axis=1)
            outcome, threshold = at * 4, op("Gather", thresholds, at)
            for test, bit in (("LessOrEqual", 1), ("GreaterOrEqual", 2)):
                if (self.children != self.children[:, np.arange(4) ^ bit]).any():
                    outcome += times(ops.cast(op(test, feature, threshold), np.int64), bit)
            at = op("Gather", children, outcome)
        return at

    def _depth(self) -> int:
        level = self.roots
        for depth in range(len(self.children)):
            if level.max() < len(self.weights):
                return depth
            level = np.unique(self.children[level])
        raise Unsupported("one of its trees has a cycle", "Export the model again.")


def _forest(
    roots: Array, weights: Array, modes: Sequence[str], nan_is_true: Array, *columns: Array
) -> _Forest:
    """`columns` are the branches' features, thresholds, true children and false children."""
    for mode in set(modes):
        choice("nodes_modes", mode, _TAKEN)
    taken = np.array([_TAKEN[mode] for mode in modes], bool).reshape(-1, 4)
    taken[:, 0] |= nan_is_true.astype(bool)
    features, thresholds, yes, no = columns
    leaves = np.arange(len(weights))
    children = [np.repeat(leaves[:, None], 4, 1), np.where(taken, yes[:, None], no[:, None])]
    before = (len(leaves), 0)
    tables = np.pad(features, before), np.pad(thresholds, before), np.concatenate(children)
    return _Forest(roots, *tables, weights)


def _listed(attrs: Mapping[str, Any], name: str) -> Array:
    return np.asarray(attrs.get(f"{name}_as_tensor", attrs.get(name, ())))


def _nan_is_true(attrs: Mapping[str, Any]) -> Array:
    given = _listed(attrs, "nodes_missing_value_tracks_true")
    return given if given.size else np.zeros(len(attrs["nodes_modes"]), bool)


def _from_ids(attrs: Mapping[str, Any], prefix: str, targets: int) -> _Forest:
    """The older operators list leaves among the nodes, and name each by its tree and its id."""
    modes, trees = _listed(attrs, "nodes_modes"), attrs["nodes_treeids"]
    is_branch = modes != "LEAF"
    places = np.argsort(np.argsort(is_branch, kind="stable"))
    numbers = dict(zip(zip(trees, attrs["nodes_nodeids"], strict=True), places.tolist()))

    def found(trees: Sequence[int], ids: Sequence[int]) -> Array:
        return np.array([numbers[key] for key in zip(trees, ids, strict=True)], np.int64)

    def of_branches(name: str) -> Any:
        return _listed(attrs, f"nodes_{name}")[is_branch]

    cells = found(attrs[f"{prefix}_treeids"], attrs[f"{prefix}_nodeids"]), attrs[f"{prefix}_ids"]
    weights = np.full(((~is_branch).sum(), targets), np.nan)
    weights[cells] = 0
    np.add.at(weights, cells, _listed(attrs, f"{prefix}_weights"))
    return _forest(
        places[np.unique(trees, return_index=True)[1]],
        weights,
        of_branches("modes"),
        _nan_is_true(attrs)[is_branch],
        of_branches("featureids"),
        of_branches("values"),
        *(found(of_branches("treeids"), of_branches(f"{k}nodeids")) for k in ("true", "false")),
    )


def _with_base(scores: Value, attrs: Mapping[str, Any]) -> Value:
    base = _listed(attrs, "base_values")
    return ops.cast(plus(scores, base if base.size else None), np.float32)


@expands_classical("TreeEnsembleRegressor")
def regressor(
    _: str,
    x: Value,
    *,
    n_targets: int = 1,
    aggregate_function: str = "SUM",
    post_transform: str = "NONE",
    **attrs: Any,
) -> Value:
    if n_targets == 1:  # Runtimes disagree on how a single score is transformed.
        choice("post_transform", post_transform, ["NONE"])
    scores = _from_ids(attrs, "target", n_targets).scores(feature_rows(x), aggregate_function)
    return transformed(_with_base(scores, attrs), post_transform)


@expands_classical("TreeEnsembleClassifier")
def classifier(
    _: str,
    x: Value,
    *,
    classlabels_int64s: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    post_transform: str = "NONE",
    **attrs: Any,
) -> list[Value]:
    """With two classes, the leaves may score the second alone: as a probability, or as a margin."""
    labels = class_labels(classlabels_int64s, classlabels_strings)
    has_one_score = labels.shape == (2,) and set(attrs["class_ids"]) == {0}
    forest = _from_ids(attrs, "class", 1 if has_one_score else size(labels, 0))
    scores = _with_base(forest.scores(feature_rows(x), "SUM"), attrs)
    if not has_one_score:
        return [best_label(scores, labels), transformed(scores, post_transform)]
    if size(scores, 1) > 1:
        raise Unsupported("it has two base values, but its leaves score one class")
    choice("post_transform", post_transform, ("NONE", "LOGISTIC"))
    if post_transform == "NONE" and not (forest.weights < 0).any():
        return [either_label(scores, 0.5, labels), ops.concat([1 - scores, scores], 1)]
    both = transformed(ops.concat([-scores, scores], 1), post_transform)
    return [either_label(scores, 0, labels), both]


@expands_classical("TreeEnsemble")
def ensemble(
    _: str,
    x: Value,
    *,
    n_targets: int,
    aggregate_function: int = 1,
    post_transform: int = 0,
    **attrs: Any,
) -> Value:
    if n_targets == 1:
        choice("post_transform", post_transform, [0])
    count = len(attrs["leaf_targetids"])
    weights = np.full((count, n_targets), np.nan)
    weights[np.arange(count), attrs["leaf_targetids"]] = attrs["leaf_weights"]
    forest = _forest(
        _listed(attrs, "tree_roots") + count,
        weights,
        [[*_TAKEN, "BRANCH_MEMBER"][mode] for mode in attrs["nodes_modes"]],
        _nan_is_true(attrs),
        _listed(attrs, "nodes_featureids"),
        _listed(attrs, "nodes_splits"),
        *(
            _listed(attrs, f"nodes_{k}nodeids") + count * (_listed(attrs, f"nodes_{k}leafs") == 0)
            for k in ("true", "false")
        ),
    )
    return transformed(forest.scores(x, [*_JOINS][aggregate_function]), _TRANSFORMS[post_transform])
