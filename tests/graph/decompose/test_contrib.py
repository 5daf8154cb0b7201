import numpy as np
import pytest

from edgeproof.errors import Refusal
from tests.support.decomposition import case, codes, decomposed, each, integers, uniform

U8 = np.uint8
X = (2, 3, 8)
NORM = {"g": (8,), "b": (8,)}
GRID = {"s": 0.05, "z": U8(120), "ys": 0.04, "yz": U8(101)}
PADDING = np.int32([[1, 1, 1], [1, 1, 0]])
TABLES = {"c": (16, 8), "n": (16, 8)}
WEIGHT = {"w": codes(U8, 8, 5), "ws": uniform(0.01, 0.02, 5), "wz": codes(U8, 5), "b": (5,)}


def fused(body, **arguments):
    return case(body.replace("= ms.", "= com.microsoft."), **arguments)


def grouped(attributes, steps, room, last, total, batch=2):
    return fused(
        f"y, new_k, new_v = ms.GroupQueryAttention<num_heads=4, kv_num_heads=2, {attributes}>"
        "(q, k, v, pk, pv, last, total, c, n)".replace(
            ", c, n", ", c, n" * ("rotary" in attributes)
        ),
        q=(batch, steps, 64),
        k=(batch, steps, 32),
        v=(batch, steps, 32),
        pk=(batch, 2, room, 16),
        pv=(batch, 2, room, 16),
        last=np.int32(last),
        weights={"total": np.int32(total), **TABLES},
    )


CASES = {
    "conv": fused(
        'y = ms.FusedConv<activation="Clip", activation_params=[-1.0, 0.5]>(x, w, b)',
        x=(1, 3, 5, 6),
        weights={"w": (4, 3, 2, 2), "b": (4,)},
    ),
    "gemm": fused(
        'y = ms.FusedGemm<activation="LeakyRelu", activation_alpha=0.2, transB=1>(x, w, b)',
        x=(3, 8),
        weights={"w": (5, 8), "b": (5,)},
    ),
    "matmul": fused(
        "y = ms.FusedMatMul<alpha=0.5, transB=1, transBatchA=1, transBatchB=1>(a, b)",
        a=(3, 2, 8),
        b=(5, 2, 8),
    ),
    "gelus": fused(
        "y = ms.Gelu(x) y1 = ms.BiasGelu(x, b) y2 = ms.FastGelu(x, b) y3 = ms.QuickGelu(x)",
        x=X,
        weights={"b": (8,)},
    ),
    "rms_norm": fused("y = SimplifiedLayerNormalization(x, g)", x=X, weights={"g": (8,)}),
    "skip_norm": fused(
        'y, "", "", y1 = ms.SkipLayerNormalization(x, r, g, b, g)', x=X, r=X, weights=NORM
    ),
    "skip_rms_norm": fused(
        'y, "", "", y1 = ms.SkipSimplifiedLayerNormalization(x, r, g, b)', x=X, r=X, weights=NORM
    ),
    "embedding": fused(
        "y, y1 = ms.EmbedLayerNormalization(t, m, w, p, e, g, b, m)",
        t=integers(0, 9, 2, 3, dtype=np.int32),
        m=PADDING,
        weights={"w": (10, 8), "p": (6, 8), "e": (2, 8), **NORM},
    ),
    **{
        f"attention_{name}": fused(
            "y = ms.Attention<num_heads=2>(x, w, b, m)",
            x=X,
            m=mask,
            weights={"w": (8, 24), "b": (24,)},
        )
        for name, mask in {"mask": PADDING, "lengths": np.int32([3, 2])}.items()
    },
    "attention_with_a_past": fused(
        'y, y1 = ms.Attention<num_heads=2, unidirectional=1>(x, w, b, "", p)',
        x=X,
        p=(2, 2, 2, 5, 4),
        weights={"w": (8, 24), "b": (24,)},
    ),
    "multi_head": fused(
        "y = ms.MultiHeadAttention<num_heads=2>(q, k, v, b, m, a)",
        **{"q": (2, 5, 8), "k": X, "v": (2, 3, 6), "m": PADDING, "a": (1, 2, 5, 3)},
        weights={"b": (22,)},
    ),
    "rotary": fused(
        "y = ms.RotaryEmbedding(x, p, c, n)", x=(2, 3, 32), p=integers(0, 9, 2, 3), weights=TABLES
    ),
    "rotary_from_an_offset": fused(
        "y = ms.RotaryEmbedding<interleaved=1>(x, p, c, n)", x=(2, 2, 3, 16), p=[4], weights=TABLES
    ),
    "grouped_step_in_a_fixed_cache": grouped("do_rotary=1", 1, 8, [5, 2], 6),
    "grouped_step_in_a_growing_cache": grouped("local_window_size=3", 1, 5, [5, 5], 6),
    "grouped_prompt": grouped("do_rotary=1, softcap=3.0", 4, 8, [3], 4, batch=1),
    "dynamic_product": fused("y = ms.DynamicQuantizeMatMul(x, w, ws, wz, b)", x=X, weights=WEIGHT),
    "quantized_attention": fused(
        "y = ms.QAttention<num_heads=2>(x, w, b, s, ws, m, z, z)",
        x=codes(U8, *X),
        m=PADDING,
        weights={"w": codes(U8, 8, 24), "b": (24,), "ws": 0.002, "s": 0.05, "z": U8(120)},
    ),
    "quantized_gemm": fused(
        "y = ms.QGemm(x, s, z, w, ws, wz, b, ys, yz)",
        x=codes(U8, 3, 8),
        weights={**GRID, **WEIGHT, "b": integers(-999, 999, 5, dtype=np.int32)},
    ),
    **{
        name: fused(
            f"y = ms.MatMulNBits<K=40, N=5, bits=4, block_size=16>({reads})",
            x=(2, 40),
            weights={"w": codes(U8, 5, 3, 8), "s": (5, 3), "zeros": codes(U8, 5, 2)},
        )
        for name, reads in {"four_bits": "x, w, s", "four_bits_shifted": "x, w, s, zeros"}.items()
    },
    **{
        name: fused(
            f"y = ms.MatMulBnb4<K=24, N=5, block_size=16, quant_type={kind}>(x, w, s)",
            x=(2, 24),
            weights={"w": codes(U8, 60), "s": uniform(0.5, 2, 8)},
        )
        for kind, name in enumerate(("bitsandbytes_fp4", "bitsandbytes_nf4"))
    },
    **{
        name: fused(
            f"y = ms.GatherBlockQuantized<block_size=16>({reads})",
            t=integers(0, 6, 2, 3),
            weights={"w": codes(U8, 7, 16), "s": (7, 2), "zeros": codes(U8, 7, 1)},
        )
        for name, reads in {"table": "w, t, s", "table_shifted": "w, t, s, zeros"}.items()
    },
    "quantized_arithmetic": fused(
        "y = ms.QLinearAdd(x, s, z, r, ys, yz, t, z) y1 = ms.QLinearMul(x, s, z, r, ys, yz, t, z)"
        " y2 = ms.QLinearConcat<axis=1>(t, z, x, s, z, x, ys, yz)",
        x=codes(U8, *X),
        r=codes(U8, 8),
        weights={**GRID, "t": 0.0937},
    ),
    "quantized_unary": fused(
        "y = ms.QLinearLeakyRelu<alpha=0.13>(x, s, z, t, yz) y1 = ms.QLinearSigmoid(x, s, z, t, yz)"
        " y2 = ms.QLinearGlobalAveragePool(x, s, z, t, yz)",
        x=codes(U8, *X),
        weights={**GRID, "t": 0.0137},
    ),
}


ROWS = {"offsets": np.int32([[0, 1, 2], [3, 4, 5]]), "ends": np.int32([0, 3, 5])}
PICTURE = (2, 3, 5, 8)
# ONNX Runtime has these on a GPU only, so the reference is that of `checks.kernels`.
GPU_ONLY = {
    "packed_qkv": fused("y = ms.MultiHeadAttention<num_heads=2>(x)", x=(2, 3, 2, 3, 4)),
    "packed_kv": fused("y = ms.MultiHeadAttention<num_heads=2>(q, kv)", q=X, kv=(2, 5, 2, 2, 4)),
    "unpadded": fused(
        'y = ms.PackedMultiHeadAttention<num_heads=2>(x, "", "", "", offsets, ends)',
        x=(5, 2, 3, 4),
        **ROWS,
    ),
    "unpadded_and_projected": fused(
        "y = ms.PackedAttention<num_heads=2>(x, w, b, offsets, ends)",
        x=(5, 8),
        weights={"w": (8, 24), "b": (24,)},
        **ROWS,
    ),
    "group_norm": fused(
        "y = ms.GroupNorm<groups=2, activation=1>(x, g, b)", x=PICTURE, weights=NORM
    ),
    "skip_group_norm": fused(
        "y, y1 = ms.SkipGroupNorm<groups=4, activation=0>(x, g, b, r, g)",
        x=PICTURE,
        r=(2, 8),
        weights=NORM,
    ),
    "gates": fused(
        "y = ms.BiasSplitGelu(x, b) y1 = ms.BiasAdd(x, b, r)", x=X, r=X, weights={"b": (8,)}
    ),
    "channels_last_conv": fused(
        "y = ms.NhwcConv<pads=[1, 0, 1, 0]>(x, w, b)",
        x=PICTURE,
        weights={"w": (4, 3, 2, 8), "b": (4,)},
    ),
}


@each(GPU_ONLY)
def test_operators_that_the_cpu_lacks_keep_their_values(build, check, reference):
    check(build, reference(build))


@each(CASES)
def test_values_are_kept(build, check):
    check(build)


def test_an_option_that_is_not_implemented_is_refused(tmp_path):
    with pytest.raises(Refusal, match="smooth_softmax"):
        decomposed(*grouped("smooth_softmax=1", 1, 8, [5, 2], 6)(), tmp_path)
