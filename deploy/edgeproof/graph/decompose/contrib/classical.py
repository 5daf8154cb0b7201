"""The preprocessing and the linear models of `ai.onnx.ml`, as scikit-learn exports them."""

from collections.abc import Sequence

import numpy as np

from edgeproof.errors import Unsupported
from edgeproof.graph import ops
from edgeproof.graph.build import op
from edgeproof.graph.decompose.contrib.table import expands_classical
from edgeproof.graph.decompose.forms import choice, entry, plus, size, times, unsqueeze, where
from edgeproof.graph.ir import Value, constant


def feature_rows(x: Value) -> Value:
    rows = x if x.dtype == np.float64 else ops.cast(x, np.float32)
    return unsqueeze(rows, 0) if x.rank == 1 else rows


def transformed(scores: Value, kind: str) -> Value:
    choice("post_transform", kind, ("NONE", "LOGISTIC", "SOFTMAX"))
    return scores if kind == "NONE" else op("Sigmoid" if kind == "LOGISTIC" else "Softmax", scores)


def class_labels(numbers: Sequence[int], names: Sequence[str]) -> Value:
    if names:
        raise Unsupported(
            "its labels are text, which no accelerator holds",
            "Train or export it with numbers for labels, and look up their names in the app.",
        )
    return constant(numbers, np.int64)


def best_label(scores: Value, labels: Value) -> Value:
    best = op("ArgMax", scores, axis=1, keepdims=0)
    return best if labels.ints() == [*range(size(scores, 1))] else op("Gather", labels, best)


def either_label(score: Value, threshold: float, labels: Value) -> Value:
    no, yes = labels.ints()
    return where(op("Greater", entry(score, 1, 0), threshold), constant(yes), no)


@expands_classical("Scaler")
def scaler(
    _: str, x: Value, *, offset: Sequence[float] = (0,), scale: Sequence[float] = (1,)
) -> Value:
    return times(plus(ops.cast(x, np.float32), -np.array(offset)), np.array(scale))


@expands_classical("Normalizer")
def normalizer(_: str, x: Value, *, norm: str = "MAX") -> Value:
    choice("norm", norm, ("MAX", "L1", "L2"))
    x = ops.cast(x, np.float32)
    length = ops.reduce("Max" if norm == "MAX" else norm, x, [-1])
    return x / where(op("Equal", length, 0), 1, length)


@expands_classical("Binarizer")
def binarizer(_: str, x: Value, *, threshold: float = 0.0) -> Value:
    return ops.cast(op("Greater", ops.cast(x, np.float32), threshold), x.dtype)


@expands_classical("Imputer")
def imputer(
    _: str,
    x: Value,
    *,
    imputed_value_floats: Sequence[float] = (),
    imputed_value_int64s: Sequence[int] = (),
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
) -> Value:
    gap = replaced_value_float if imputed_value_floats else replaced_value_int64
    is_gap = op("IsNaN", x) if np.isnan(gap) else op("Equal", x, gap)
    return where(is_gap, constant(imputed_value_floats or imputed_value_int64s, x.dtype), x)


@expands_classical("ArrayFeatureExtractor")
def feature_extractor(_: str, x: Value, columns: Value) -> Value:
    rows = unsqueeze(x, 0) if x.rank == 1 else x
    return op("Gather", rows, ops.reshape(columns, [-1]), axis=-1)


@expands_classical("OneHotEncoder")
def one_hot_encoder(
    _: str,
    x: Value,
    *,
    cats_int64s: Sequence[int] = (),
    cats_strings: Sequence[str] = (),
    zeros: int = 1,
) -> Value:
    """Without `zeros` the source fails on an unknown category, so any result will do there."""
    categories = class_labels(cats_int64s, cats_strings)
    return ops.cast(op("Equal", unsqueeze(ops.cast(x, np.int64), -1), categories), np.float32)


def _linear(x: Value, coefficients: Sequence[float], intercepts: Sequence[float]) -> Value:
    rows = feature_rows(ops.cast(x, np.float32))
    weights = np.reshape(coefficients, (-1, size(rows, 1)))
    return plus(rows @ weights.T, np.array(intercepts or 0))


@expands_classical("LinearRegressor")
def linear_regressor(
    _: str,
    x: Value,
    *,
    coefficients: Sequence[float],
    intercepts: Sequence[float] = (),
    post_transform: str = "NONE",
    targets: int = 1,
) -> Value:
    choice("post_transform", post_transform, ["NONE"])
    return _linear(x, coefficients, intercepts)


@expands_classical("LinearClassifier")
def linear_classifier(
    _: str,
    x: Value,
    *,
    coefficients: Sequence[float],
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    intercepts: Sequence[float] = (),
    multi_class: int = 0,
    post_transform: str = "NONE",
) -> list[Value]:
    labels = class_labels(classlabels_ints, classlabels_strings)
    scores = _linear(x, coefficients, intercepts)
    if size(scores, 1) > 1:
        return [best_label(scores, labels), transformed(scores, post_transform)]
    # Runtimes disagree on how one score for two classes is transformed.
    choice("post_transform", post_transform, ["NONE"])
    return [either_label(scores, 0, labels), ops.concat([1 - scores, scores], 1)]
