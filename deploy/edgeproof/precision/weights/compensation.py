"""Rounding in which each input's weights make up for the errors of those before (GPTQ, LDLQ).

What counts is the error of the product, and not of each weight. Inputs are correlated, so much of
the error that rounding one column makes can be taken back by the columns that are still to come.
"""

import numpy as np

from edgeproof.graph.ir import Array

_DAMPING = 0.02  # Of the mean square. It keeps the weights from fitting the samples' accidents.
_PANEL = 64


def compensated(weights: Array, steps: Array, gram: Array, low: int, high: int) -> Array:
    """Codes from `low` to `high`, as int8, with which `codes * steps` stands for the weights.

    `steps` broadcasts against the weights. `gram` is xᵀx, for rows x of typical inputs.
    """
    energy = np.diagonal(gram)
    order = np.argsort(-energy, kind="stable")  # The inputs that matter most get the most help.
    feedback = _feedback(gram[np.ix_(order, order)], float(energy.mean()) * _DAMPING)
    columns = np.ascontiguousarray(weights.T[order], np.float32)
    sizes = np.ascontiguousarray(np.broadcast_to(steps, weights.shape).T[order], np.float32)
    codes, errors = np.empty(columns.shape, np.int8), np.empty_like(columns)
    for start in range(0, len(order), _PANEL):
        panel = slice(start, start + _PANEL)
        wanted = columns[panel] + feedback[panel, :start] @ errors[:start]
        for index, column in enumerate(wanted, start):
            column += feedback[index, start:index] @ errors[start:index]
            rounded = np.minimum(np.maximum(np.rint(column / sizes[index]), low), high)
            codes[index], errors[index] = rounded, columns[index] - rounded * sizes[index]
    return np.ascontiguousarray(codes[np.argsort(order)].T)


def _feedback(gram: Array, damping: float) -> Array:
    """Row i says how much of each earlier column's error column i can take back."""
    damped = gram.astype(np.float64) + np.eye(len(gram)) * (damping or 1)
    factor = np.linalg.cholesky(damped[::-1, ::-1])[::-1, ::-1]
    return np.ascontiguousarray((factor / np.diagonal(factor)).T, np.float32)
