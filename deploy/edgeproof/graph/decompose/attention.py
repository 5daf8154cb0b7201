"""Attention and rotary embeddings. The batch and the sequence may have any length."""

import math

import numpy as np

from edgeproof.graph import ops
from edgeproof.graph.build import op
from edgeproof.graph.decompose.forms import (
    along,
    chunks,
    combine,
    length,
    plus,
    positions,
    size,
    swap_last,
    times,
    unsqueeze,
    where,
)
from edgeproof.graph.decompose.table import Site, decomposes
from edgeproof.graph.ir import Value, constant


def split_heads(x: Value, heads: int) -> Value:
    """[batch, steps, heads * width] -> [batch, heads, steps, width]"""
    if x.rank == 4:
        return x
    return ops.transpose(op("Reshape", x, [0, 0, heads, size(x, 2) // heads]), (0, 2, 1, 3))


def join_heads(x: Value) -> Value:
    return op("Reshape", ops.transpose(x, (0, 2, 1, 3)), [0, 0, size(x, 1) * size(x, 3)])


def _regroup(x: Value, heads: int) -> Value:
    """Heads that share a key become more rows of one head, so that no key is copied."""
    return x if size(x, 1) == heads else op("Reshape", x, [0, heads, -1, 0])


@decomposes("Attention")
def attention(
    site: Site,
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None = None,
    past_k: Value | None = None,
    past_v: Value | None = None,
    filled: Value | None = None,
    *,
    is_causal: int = 0,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    scale: float | None = None,
    softcap: float = 0.0,
    left_window_size: int = -1,
    right_window_size: int = -1,
    qk_matmul_output_mode: int = 0,
    softmax_precision: int = 0,
) -> list[Value]:
    is_flat = q.rank == 3
    q, k, v = split_heads(q, q_num_heads), *(split_heads(x, kv_num_heads) for x in (k, v))
    start = constant(0)
    if past_k and past_v and past_k.dims[2] != 0:
        k, v, start = ops.concat([past_k, k], 2), ops.concat([past_v, v], 2), length(past_k, 2)
    heads, shared = size(q, 1), size(k, 1)
    scaled = times(q, 1 / math.sqrt(size(q, 3)) if scale is None else scale)
    raw = _regroup(_regroup(scaled, shared) @ swap_last(k), heads)
    capped = op("Tanh", raw * (1 / softcap)) * softcap if softcap > 0 else raw

    keys, allowed = positions(raw, 3), []
    if filled:
        filled = along(filled, 0, 4)
        start = filled - length(q, 2)
        allowed.append(op("Less", keys, filled))
    ahead = 0 if is_causal else right_window_size
    if ahead >= 0:
        allowed.append(op("LessOrEqual", keys, positions(raw, 2) + (start + ahead)))
    if left_window_size >= 0:
        allowed.append(op("GreaterOrEqual", keys, positions(raw, 2) + (start - left_window_size)))
    bias = _bias(mask, allowed, raw)

    # A row that may see no key gives zeros, where Softmax would give NaN.
    usable, is_live = bias, None
    if bias and (mask or filled or left_window_size >= 0):
        usable, is_live = with_live_rows(bias, -1)
    weights = op("Softmax", plus(capped, usable), axis=-1)
    y = times(_regroup(_regroup(ops.cast(weights, v.dtype), shared) @ v, heads), is_live)
    results = [join_heads(y) if is_flat else y, k, v]
    if site.count > len(results):
        stages = raw, capped, plus(capped, bias), times(weights, is_live)
        results.append(stages[qk_matmul_output_mode])
    return results


def with_live_rows(bias: Value, axis: int) -> tuple[Value, Value]:
    """The bias with zeros in each row that hides every key, and 1 for each other row."""
    sees_a_key = op("Greater", ops.reduce("Max", bias, [axis]), -np.inf)
    return where(sees_a_key, bias, 0), ops.cast(sees_a_key, bias.dtype)


def _bias(mask: Value | None, allowed: list[Value], scores: Value) -> Value | None:
    """What is added to the scores: minus infinity where a key may not be seen."""
    if mask:
        have, need = mask.dims[-1], scores.dims[-1]
        if isinstance(have, int) and isinstance(need, int):
            mask = ops.pad(mask, {-1: (0, need - have)}, 0 if mask.dtype == bool else -np.inf)
        if mask.dtype == bool:
            allowed = [*allowed, mask]
            mask = None
    added = mask and ops.cast(mask, scores.dtype)
    if not allowed:
        return added
    return where(combine("And", allowed), added or constant(0, scores.dtype), -np.inf)


@decomposes("RotaryEmbedding")
def rotary_embedding(
    _: Site,
    x: Value,
    cos: Value,
    sin: Value,
    places: Value | None = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Value:
    heads = split_heads(x, num_heads)
    width = size(heads, 3)
    turned = rotary_embedding_dim or width
    cos, sin = (unsqueeze(op("Gather", t, places) if places else t, 1) for t in (cos, sin))
    if interleaved:
        a, b = (ops.select(heads, {3: range(first, turned, 2)}) for first in (0, 1))
    else:
        a, b = chunks(ops.select(heads, {3: range(turned)}), 3, 2)
    parts = [a * cos - b * sin, a * sin + b * cos]
    if interleaved:
        parts = [op("Reshape", ops.stack(parts, 4), [0, 0, 0, turned])]
    if turned < width:
        parts.append(ops.select(heads, {3: range(turned, width)}))
    y = ops.concat(parts, 3)
    return join_heads(y) if x.rank == 3 else y
