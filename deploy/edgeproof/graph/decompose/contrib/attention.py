"""ONNX Runtime's kinds of attention, as the standard Attention and RotaryEmbedding."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from edgeproof.errors import Unsupported
from edgeproof.graph import build, ops
from edgeproof.graph.build import op
from edgeproof.graph.decompose.attention import join_heads, split_heads
from edgeproof.graph.decompose.contrib.table import expands
from edgeproof.graph.decompose.forms import (
    along,
    choice,
    count_along,
    entry,
    length,
    plus,
    size,
    squeeze,
    unsqueeze,
    where,
)
from edgeproof.graph.ir import Value, constant


def _parts(x: Value, widths: Sequence[int]) -> list[Value]:
    return [ops.select(x, {-1: range(*ends)}) for ends in pairwise(accumulate(widths, initial=0))]


def _padding_bias(mask: Value, keys: Value, fill: float) -> Value:
    """A mask is the length of each row, or 0 and 1 for each key or each pair of query and key."""
    if mask.rank == 1 and (mask.dims[0] == keys.dims[0] or not mask.is_static):
        is_seen = op("Less", count_along(keys, 2), along(ops.cast(mask, np.int64), 0, 4))
    elif mask.rank in (2, 3):
        is_seen = op("Greater", unsqueeze(mask, *range(1, 5 - mask.rank)), 0)
    else:
        raise Unsupported(
            f"its mask of shape {list(mask.dims)} is not supported",
            "Export it with a mask of shape [batch, keys].",
        )
    return where(is_seen, constant(0, keys.dtype), fill)


def _unpacked(*given: Value | None) -> list[Value]:
    """[batch, length, heads, n, depth] holds n of the queries, keys and values."""
    parts = []
    for x in filter(None, given):
        packed = range(size(x, 3)) if x.rank == 5 else ()
        parts += [op("Reshape", entry(x, 3, index), [0, 0, -1]) for index in packed] or [x]
    if len(parts) != 3:
        raise Unsupported(f"its inputs hold {len(parts)} of the queries, keys and values")
    return parts


@expands("MultiHeadAttention")
def multi_head_attention(
    _: str,
    q: Value,
    k: Value | None = None,
    v: Value | None = None,
    bias: Value | None = None,
    mask: Value | None = None,
    added: Value | None = None,
    past_k: Value | None = None,
    past_v: Value | None = None,
    *,
    num_heads: int,
    scale: float = 0.0,
    unidirectional: int = 0,
    mask_filter_value: float = -10000.0,
) -> list[Value]:
    q, k, v = _unpacked(q, k, v)
    if bias:
        width = size(q, 2)
        biases = _parts(bias, [width, width, size(bias, 0) - 2 * width])
        q, k, v = (x + own if x.rank == 3 else x for x, own in zip((q, k, v), biases))
    q, k, v = (split_heads(x, num_heads) for x in (q, k, v))
    if unidirectional and q.dims[2] != k.dims[2] and q.is_static and k.is_static:
        raise Unsupported("it is causal, but has not as many queries as new keys")
    if mask:
        keys = ops.concat([past_k, k], 2) if past_k else k
        added = plus(_padding_bias(mask, keys, mask_filter_value), added)
    y, *present = build.ops(
        "Attention",
        3,
        q,
        k,
        v,
        added,
        past_k,
        past_v,
        is_causal=unidirectional,
        scale=scale or None,
    )
    return [join_heads(y), *(present if past_k else (k, v))]


@expands("Attention")
def attention(
    name: str,
    x: Value,
    weights: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    past: Value | None = None,
    added: Value | None = None,
    **attrs: Any,
) -> list[Value]:
    return packed_attention(name, plus(x @ weights, bias), mask, past, added, **attrs)


def packed_attention(
    name: str,
    qkv: Value,
    mask: Value | None,
    past: Value | None,
    added: Value | None,
    *,
    qkv_hidden_sizes: Sequence[int] = (),
    do_rotary: int = 0,
    past_present_share_buffer: int = 0,
    rotary_embedding_dim: int = 0,
    **attrs: Any,
) -> list[Value]:
    choice("do_rotary", do_rotary, [0])
    choice("past_present_share_buffer", past_present_share_buffer, [0])
    q, k, v = _parts(qkv, qkv_hidden_sizes or [size(qkv, 2) // 3] * 3)
    past_k, past_v = (past and entry(past, 0, index) for index in (0, 1))
    y, k, v = multi_head_attention(name, q, k, v, None, mask, added, past_k, past_v, **attrs)
    return [y, ops.stack([k, v], 0)] if k.dims[3] == v.dims[3] else [y]


@expands("PackedMultiHeadAttention")
def packed_multi_head_attention(
    name: str,
    q: Value,
    k: Value | None,
    v: Value | None,
    bias: Value | None,
    token_offset: Value,
    ends: Value,
    **attrs: Any,
) -> Value:
    """The rows of a batch come end to end with no padding, and `ends` says where they part."""
    is_past = op("LessOrEqual", ops.cast(ends, np.int64), unsqueeze(count_along(q, 0), 1))
    row = ops.reduce("Sum", ops.cast(is_past, np.int32), [1])
    same_row = unsqueeze(op("Equal", row, ops.reshape(row, [-1])), 0, 1)
    added = where(same_row, constant(0, q.dtype), -np.inf)
    batch = (unsqueeze(q, 0), k and unsqueeze(k, 0), v and unsqueeze(v, 0))
    return squeeze(multi_head_attention(name, *batch, bias, None, added, **attrs)[0], 0)


@expands("PackedAttention")
def packed_projected_attention(
    name: str,
    x: Value,
    weights: Value,
    bias: Value,
    token_offset: Value,
    ends: Value,
    *,
    qkv_hidden_sizes: Sequence[int] = (),
    **attrs: Any,
) -> Value:
    q, k, v = _parts(x @ weights, qkv_hidden_sizes or [size(weights, 1) // 3] * 3)
    return packed_multi_head_attention(name, q, k, v, bias, token_offset, ends, **attrs)


@expands("RotaryEmbedding")
def rotary_embedding(
    _: str,
    x: Value,
    places: Value,
    cos: Value,
    sin: Value,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    is_packed_batching: int = 0,
    scale: float = 1.0,
) -> Value:
    choice("is_packed_batching", is_packed_batching, [0])
    choice("scale", scale, [1])
    if places.rank < 2:  # The first position alone.
        places = unsqueeze(places + count_along(x, -2), 0)
    turned = rotary_embedding_dim or 2 * size(cos, 1)
    heads = None if x.rank == 4 else num_heads or size(x, 2) // turned
    attrs = {"interleaved": interleaved, "num_heads": heads, "rotary_embedding_dim": turned}
    return op("RotaryEmbedding", x, cos, sin, places, **attrs)


@expands("GroupQueryAttention")
def group_query_attention(
    name: str,
    q: Value,
    k: Value | None,
    v: Value | None,
    past_k: Value | None,
    past_v: Value | None,
    last: Value,
    total_length: Value,
    cos: Value | None = None,
    sin: Value | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    softcap: float = 0.0,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
) -> list[Value]:
    """`last` is where each row ends. The cache grows if it is shorter than the total length."""
    if k is None or v is None:
        width = size(q, 2) // (num_heads + 2 * kv_num_heads)
        q, k, v = _parts(q, [width * heads for heads in (num_heads, kv_num_heads, kv_num_heads)])
    q, k, v = split_heads(q, num_heads), split_heads(k, kv_num_heads), split_heads(v, kv_num_heads)
    filled = ops.reshape(ops.cast(last, np.int64), [-1]) + 1
    starts = op("Max", filled - length(q, 2), 0)  # A first prompt may be padded at its end.
    places = unsqueeze(starts, 1) + count_along(q, 2)
    if do_rotary and cos and sin:
        q, k = (
            rotary_embedding(name, x, places, cos, sin, interleaved=rotary_interleaved)
            for x in (q, k)
        )
    if past_k and past_v and past_k.dims[2] != 0:
        room = {2: (0, max(total_length.ints()[0] - size(past_k, 2), 0))}
        k, v = (
            op("TensorScatter", ops.pad(past, room), new, starts)
            for past, new in ((past_k, k), (past_v, v))
        )
    behind = unsqueeze(places, 1, 3) - count_along(k, 2)
    is_seen = op("GreaterOrEqual", behind, 0)
    if local_window_size >= 0:
        is_seen = op("And", is_seen, op("Less", behind, local_window_size))
    y = op("Attention", q, k, v, is_seen, scale=scale or None, softcap=softcap)
    return [join_heads(y), k, v]
