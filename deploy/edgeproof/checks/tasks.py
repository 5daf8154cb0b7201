"""Metrics that ask what an app asks: the same class, picture, mask or embedding?"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from edgeproof.checks.metrics import Array, Inapplicable, Pair, cosines
from edgeproof.errors import InputError

_SSIM_WINDOW, _SSIM_SIGMA = 11, 1.5  # Wang, Bovik, Sheikh and Simoncelli, 2004.


def vectors(x: Array) -> Array:
    """One row for each vector along the last axis that is longer than 1."""
    return x.reshape(-1, next((size for size in reversed(x.shape) if size > 1), 1))


def embedding_cosine(pair: Pair) -> float:
    return cosines(*_class_scores(pair)).min()


def top1_agreement(pair: Pair) -> float:
    if pair.discrete:
        return np.mean(pair.want == pair.got)
    return _agreement(pair, 1)


def topk_agreement(pair: Pair) -> float:
    classes, k = _class_scores(pair)[0].shape[1], pair.options.top_k
    if classes <= k:
        raise Inapplicable(f"all its {classes} classes are among the top {k}: lower `top_k`")
    return _agreement(pair, k)


def _class_scores(pair: Pair) -> tuple[Array, Array]:
    if pair.discrete or pair.want.size < 2:
        raise Inapplicable("it holds no vector of real numbers")
    return vectors(pair.want), vectors(pair.got)


def _agreement(pair: Pair, k: int) -> float:
    want, got = _class_scores(pair)
    sure = _probabilities(want).max(axis=1) >= pair.options.confidence
    if not sure.any():
        raise Inapplicable(f"the source's confidence never reaches {pair.options.confidence}")
    best = np.argsort(-got[sure], axis=1, kind="stable")[:, :k]
    # Where the source's best classes tie, any of them will do.
    return np.mean(np.take_along_axis(want[sure], best, 1).max(axis=1) == want[sure].max(axis=1))


def _is_probability(x: Array) -> bool:
    return bool(x.min() >= 0 and x.max() <= 1)


def _probabilities(scores: Array) -> Array:
    if _is_probability(scores):
        return scores
    powers = np.exp(scores - scores.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True)


def source_accuracy(pair: Pair) -> float:
    return _accuracy(pair, pair.want)


def target_accuracy(pair: Pair) -> float:
    return _accuracy(pair, pair.got)


def accuracy_drop(pair: Pair) -> float:
    return source_accuracy(pair) - target_accuracy(pair)


def _accuracy(pair: Pair, output: Array) -> float:
    if pair.label is None:
        raise Inapplicable("the samples have no labels: use a subfolder a class, or `labels`")
    if pair.discrete:
        return np.mean(output == pair.label)
    classes = _class_scores(pair)[0].shape[1]
    if pair.label >= classes:
        raise InputError(
            f"a sample has the label {pair.label}, but the model has {classes} classes. "
            "Count classes from 0."
        )
    return np.mean(vectors(output).argmax(axis=1) == pair.label)


def _channels_first(x: Array) -> Array:
    """A picture as [..., channels, height, width]. Only a short last axis holds channels."""
    return np.moveaxis(x, -1, -3) if x.ndim >= 3 and x.shape[-1] <= 4 < x.shape[-3] else x


def ssim(pair: Pair) -> float:
    want, got = _channels_first(pair.want), _channels_first(pair.got)
    if want.ndim < 2 or min(want.shape[-2:]) < _SSIM_WINDOW:
        raise Inapplicable(f"it is no picture of {_SSIM_WINDOW} pixels a side or more")
    weights = np.exp(-np.square(np.arange(_SSIM_WINDOW) - _SSIM_WINDOW // 2) / 2 / _SSIM_SIGMA**2)
    weights /= weights.sum()

    def blur(x: Array) -> Array:
        for axis in (-1, -2):
            x = sliding_window_view(x, _SSIM_WINDOW, axis) @ weights
        return x

    c1, c2 = (0.01 * pair.peak) ** 2, (0.03 * pair.peak) ** 2
    mean_want, mean_got = blur(want), blur(got)
    product, squares = mean_want * mean_got, mean_want**2 + mean_got**2
    covariance, variances = blur(want * got) - product, blur(want**2 + got**2) - squares
    return np.mean((2 * product + c1) * (2 * covariance + c2) / (squares + c1) / (variances + c2))


def _is_class_map(pair: Pair) -> bool:
    return bool(pair.want.min() >= 0 and pair.want.max() > 1 and (pair.want % 1 == 0).all())


def mask_iou(pair: Pair) -> float:
    """The mean over the classes that either mask shows; for a binary mask, the foreground's."""
    want, got = _channels_first(pair.want), _channels_first(pair.got)
    threshold = pair.options.threshold
    if not pair.discrete:
        if want.ndim == 4 and want.shape[1] > 1 and threshold is None:
            want, got = want.argmax(axis=1), got.argmax(axis=1)
        elif threshold is not None or not _is_class_map(pair):
            if threshold is None:
                threshold = 0.5 if _is_probability(want) else 0.0
            want, got = want > threshold, got > threshold
    classes = np.union1d(want, got)
    if classes.max() <= 1 or classes.tolist() == [0, 255]:
        classes = classes[classes != 0]
    if not classes.size:
        raise Inapplicable("both masks are empty")
    scores = [np.sum((want == c) & (got == c)) / np.sum((want == c) | (got == c)) for c in classes]
    return float(np.mean(scores))
