import numpy as np
import onnx

from edgeproof.graph.decompose import decompose
from edgeproof.graph.export import to_onnx
from edgeproof.profile.model import Profile
from edgeproof.sources.onnx.reader import load_source
from edgeproof.sources.prepare import prepare
from tests.support.decomposition import COMMON, case, decomposed, each, integers
from tests.support.models import assert_same, run_ort

GROUPED = {"q": (2, 6, 3, 8), "k": (2, 2, 5, 8), "v": (2, 2, 5, 4)}
FLAT = {"q": (2, 3, 24), "k": (2, 3, 8), "v": (2, 3, 8)}
TABLES = {"c": (9, 2), "s": (9, 2)}
SEEN = np.arange(5) <= np.arange(3)[:, None] + 1

CASES = {
    "grouped_heads": case("y = Attention(q, k, v)", opset=23, **GROUPED),
    "flat_and_causal": case(
        "y = Attention<q_num_heads=6, kv_num_heads=2, is_causal=1>(q, k, v)", opset=23, **FLAT
    ),
    "boolean_mask": case("y = Attention<scale=0.2>(q, k, v, m)", opset=23, m=SEEN, **GROUPED),
    "added_mask_and_cap": case(
        "y = Attention<softcap=2.0>(q, k, v, m)", opset=23, m=(2, 1, 3, 5), **GROUPED
    ),
    "past": case(
        'y, y1, y2 = Attention<q_num_heads=6, kv_num_heads=2, is_causal=1>(q, k, v, "", pk, pv)',
        opset=23,
        pk=(2, 2, 4, 4),
        pv=(2, 2, 4, 4),
        **FLAT,
    ),
    **{
        f"rotary_{interleaved}": case(
            f"y = RotaryEmbedding<interleaved={interleaved}, rotary_embedding_dim=4>(x, c, s, p)",
            opset=23,
            x=(2, 3, 5, 6),
            p=integers(0, 8, 2, 5),
            weights=TABLES,
        )
        for interleaved in (0, 1)
    },
}


@each(CASES)
def test_values_are_kept(build, check):
    check(build)


def test_a_row_that_sees_no_key_is_zero(check):
    def expected(q, k, v, m):
        return {"y": np.stack([v[:, :, 1], np.zeros_like(v[:, :, 0])], 2)}

    shapes = dict.fromkeys("qkv", (1, 2, 2, 4))
    mask = [[False, True], [False, False]]
    check(case("y = Attention(q, k, v, m)", opset=23, m=mask, **shapes), expected)


def test_shared_keys_are_not_copied(tmp_path):
    graph = decomposed(*CASES["grouped_heads"](), tmp_path)
    assert {node.op for node in graph.nodes} == {"Mul", "Reshape", "Transpose", "MatMul", "Softmax"}


OPEN_SIZES = {
    "attention": CASES["flat_and_causal"],
    "einsum": case('y = Einsum<equation="bsd,bse->bde">(a, b)', a=(2, 3, 4), b=(2, 3, 5)),
    "dynamic_quantization": case(
        "q, s, z = DynamicQuantizeLinear(x) y = MatMulInteger(q, w, z)",
        x=(2, 3, 8),
        weights={"w": integers(0, 255, 8, 5, dtype=np.uint8)},
    ),
}


@each(OPEN_SIZES)
def test_the_batch_and_the_sequence_can_stay_open(build, tmp_path):
    model, feeds = build()
    for port in model.graph.input:
        for dim, name in zip(port.type.tensor_type.shape.dim, ("batch", "steps")):
            dim.dim_param = name
    onnx.save(model, path := tmp_path / "open.onnx")
    graph = prepare(load_source(path), Profile(model=path), {}, dynamic=True)
    graph = decompose(graph, lambda node: node.op in COMMON)
    assert not {node.op for node in graph.nodes} & {node.op_type for node in model.graph.node}
    assert_same(run_ort(to_onnx(graph, 17), feeds), run_ort(model, feeds))


def test_blank_rows_are_zeroed_as_pytorch_exports_it(check):
    mask = np.where([[0, 0, 0, 0, 1, 1], [0] * 6, [1] * 6], 0, -np.inf).astype(np.float32)
    body = "s = Add(x, m) p = Softmax(s) n = IsNaN(p) y = Where(n, zero, p)"
    check(case(body, x=(2, 3, 6), m=mask, weights={"zero": 0.0}))
