import numpy as np
import pytest

from edgeproof.contract import Request
from edgeproof.errors import Refusal
from edgeproof.graph.decompose.nms import with_padded_nms
from edgeproof.graph.export import to_onnx
from edgeproof.profile.device import Device
from edgeproof.profile.model import Deployment
from edgeproof.targets.litert.android import convert
from edgeproof_runners.base import Job
from tests.support.android import Converted
from tests.support.decomposition import each, integers, uniform
from tests.support.flows import check_on_litert, expected, flow
from tests.support.models import assert_same, prepared, run_ort

FAR = np.iinfo(np.int64).max
SOME, ONE, ALL, NONE = [1, 0, 1, 1, 0], [0, 0, 0, 1, 0], [1] * 5, [0] * 5


def after_mask(body, shape=(5, 4), empty=True, **arguments):
    """Nodes that read k: the rows of x that a mask keeps."""
    masks = [{"m": mask} for mask in (ONE, ALL, NONE)[: 2 + empty]]
    nodes = f"k = Compress<axis=0>(x, m) {body}"
    return flow(nodes, *masks, m=np.array(SOME, bool), x=shape, **arguments)


FOLLOWERS = {
    "unary": after_mask("y = Sigmoid(k) y1 = Relu(k) y2 = Clip(k, half) y3 = Cast<to=7>(k)"),
    "decomposed": after_mask("y = Erf(k) y1 = Softplus(k) y2 = Pow(k, two) y3 = HardSigmoid(k)"),
    "broadcast": after_mask(
        "y = Mul(k, w) c = Greater(k, w) y1 = Where(c, k, w) y2 = Max(k, w, half)", w=(4,)
    ),
    "pairs": after_mask("a = Unsqueeze(k, v1) y = Sub(a, k) y1 = Squeeze(a, v1)"),
    "shape": after_mask("y = Shape(k) y1 = Size(k) y2 = Shape<end=1>(k) y3 = ConstantOfShape(y)"),
    "reshape": after_mask(
        "y = Reshape(k, to) y1 = Flatten<axis=0>(k) y2 = Transpose(y)", weights={"to": [0, 2, 2]}
    ),
    "concat_and_split": after_mask(
        "y = Concat<axis=0>(k, x, k) y1, y2 = Split<axis=1, num_outputs=2>(k)"
        "y3, y4 = Split<num_outputs=2>(y)"
    ),
    "slice": after_mask(
        "y = Slice(k, v1, far) y1 = Slice(k, v_last, low, v0, v_last) y2 = Slice(k, v1, v2, v1)",
        weights={"far": [FAR], "low": [-FAR]},
    ),
    "gather": after_mask("y = Gather(k, minus_one) y1 = Gather<axis=1>(k, v2)", empty=False),
    "sums": after_mask("y = ReduceSum(k, v0) y1 = ReduceProd<keepdims=0>(k) y2 = ReduceL2(k, v1)"),
    "extremes": after_mask("y = ReduceMax(k, v0) y1 = ReduceMin<keepdims=0>(k, v1)"),
    "mean_and_places": after_mask(
        "y = ReduceMean(k, v0) y1 = ArgMax(k) y2 = ArgMin<axis=1, select_last_index=1>(k)",
        empty=False,
    ),
    "softmax": after_mask("y = Softmax(k) y1 = Softmax<axis=0>(k)"),
    "head": after_mask(
        "g = Gemm<transB=1>(k, w, b) y = LayerNormalization(g, b) y1 = MatMul(y, b)",
        weights={"w": (6, 4), "b": (6,)},
    ),
    "cumulative_sum": after_mask("y = CumSum<reverse=1, exclusive=1>(k, zero)"),
    "sort": after_mask("n = Shape<end=1>(k) y, y1 = TopK<axis=0, largest=0>(k, n)", empty=False),
    "expand_and_tile": after_mask(
        "y = Expand(k, to) y1 = Tile(k, by)", weights={"to": [2, 1, 1], "by": [2, 3]}
    ),
    "pad": after_mask("y = Pad(k, pads, half)", weights={"pads": [1, 0, 2, -1]}),
    "elements": after_mask(
        "i = ArgMax<axis=1>(k) y = GatherElements<axis=1>(k, i) n = Neg(y)"
        "y1 = ScatterElements<axis=1>(k, i, n)",
        empty=False,
    ),
    "convolutions": after_mask(
        "c = Conv(k, w) r = Resize(c, , twice) y = MaxPool<kernel_shape=[3,3]>(r)"
        "y1 = GlobalAveragePool(y)",
        shape=(5, 2, 6, 5),
        empty=False,
        weights={"w": (3, 2, 3, 3), "twice": [1.0, 1, 2, 2]},
    ),
    "regions": after_mask(
        "r = Abs(k) n = Shape<end=1>(k) i = ConstantOfShape<value = int64[1] {0}>(n)"
        "y = RoiAlign<output_height=2, output_width=3, sampling_ratio=2>(p, r, i)",
        p=(1, 2, 6, 5),
    ),
}

REPEATS = np.array([[3, 1, 3, 1], [0, 2, 0, 2], [3, 1, 3, 1], [0, 2, 0, 1]], np.float32)
SOURCES = {
    "non_zero": flow("y = NonZero(x)", {"x": np.zeros((2, 3, 4))}, x=integers(-1, 1, 2, 3, 4)),
    "masked_read_and_write": flow(
        """c = Greater(x, half) n = NonZero(c) i = Transpose(n) y = GatherND(x, i) u = Neg(y)
           y1 = ScatterND(x, i, u) y2 = ScatterND<reduction="add">(x, i, y)""",
        {"x": np.zeros((3, 4))},
        x=(3, 4),
    ),
    "compress_flat_by_a_short_mask": flow("y = Compress(x, m)", m=[False, True, True], x=(3, 2)),
    "compress_by_a_constant": flow(
        "y = Compress<axis=-1>(x, m)", weights={"m": [True, False, True]}, x=(2, 3)
    ),
    **{
        f"unique{options}": flow(f"y, y1, y2, y3 = Unique{options}(x)", x=REPEATS)
        for options in ("", "<sorted=0>", "<axis=0>", "<axis=-1, sorted=0>")
    },
    "slice": flow(
        "y = Slice(x, a, b, v1, c)",
        *({"a": [a], "b": [b], "c": [c]} for a, b, c in ((5, 99, 1), (-99, -99, -1), (-1, 0, -2))),
        {"a": [4], "b": [2]},
        a=[1],
        b=[-1],
        c=[2],
        x=(2, 7),
    ),
    "slice_to_the_end_of_another_axis": flow(
        "s = Concat<axis=0>(v1, v0) e = Concat<axis=0>(far, n) y = Slice(x, s, e)",
        weights={"far": [FAR]},
        n=[3],
        x=(3, 7),
    ),
    "reshape": flow("y = Reshape(x, to)", {"to": [0, -1, 2]}, to=[4, 3, 2], x=(2, 3, 4)),
    "expand": flow("y = Expand(x, to)", {"to": [1, 1, 1]}, to=[2, 1, 4], x=(3, 1)),
    "tile": flow("y = Tile(x, by)", {"by": [1, 1]}, by=[2, 3], x=(3, 2)),
    "integer_range": flow(
        "y = Range(a, b, c)", {"b": -9, "c": -3}, {"b": 0}, {"c": -1}, a=1, b=8, c=2
    ),
    "float_range": flow("y = Range(a, b, c)", {"b": -1}, a=0.5, b=2.2, c=0.25),
    **{
        f"pad_{mode}": flow(
            f'y = Pad<mode="{mode}">(x, p)', {"p": [0, 0, 0, 0]}, p=[1, 2, 2, 1], x=(3, 4)
        )
        for mode in ("constant", "edge", "reflect", "wrap")
    },
    "split": flow("y, y1 = Split<axis=1>(x, n)", {"n": [4, 1]}, n=[2, 3], x=(2, 5)),
    "top_k": flow("y, y1 = TopK<axis=0>(x, k)", {"k": [5]}, k=[2], x=(5, 3)),
    "no_reduction_axes": flow("y = ReduceSum(x, a)", a=np.zeros(0, np.int64), x=(2, 3)),
    "reduction_axes": flow("y = ReduceSum(x, a)", {"a": [-1]}, a=[0], x=(2, 3, 4)),
}

CORNERS = np.concatenate([uniform(0, 4, 2, 30, 2), uniform(5, 9, 2, 30, 2)], -1)
TIED = (integers(0, 5, 2, 3, 30) / 5).astype(np.float32)
NMS = "y = NonMaxSuppression(b, s, limit, overlap, half)"
NMS_WEIGHTS = {"limit": [6], "overlap": [0.4]}
SUPPRESSIONS = {
    "tied_scores": flow(NMS, {"s": TIED * 0}, weights=NMS_WEIGHTS, b=CORNERS, s=TIED),
    "limits_from_the_data": flow(NMS, {"limit": [0]}, b=CORNERS, s=TIED, **NMS_WEIGHTS),
    "centres_and_no_limit": flow(
        "y = NonMaxSuppression<center_point_box=1>(b, s, far, half)",
        weights={"far": [FAR]},
        b=CORNERS,
        s=(2, 1, 30),
    ),
    "overlap_equal_to_the_limit": flow(
        "y = NonMaxSuppression(b, s, v2, half)", b=[[[0.0, 0, 1, 2], [0, 0, 1, 1]]], s=(1, 1, 2)
    ),
    "after_a_threshold": flow(
        """c = Greater(p, half) kb = Compress<axis=1>(b, c) ks = Compress<axis=2>(s, c)
           n = NonMaxSuppression(kb, ks, limit, overlap) i = Gather<axis=1>(n, two)
           y = Gather<axis=1>(kb, i)""",
        {"p": np.zeros(30)},
        weights=NMS_WEIGHTS,
        p=(30,),
        b=CORNERS,
        s=TIED,
    ),
}


@each(FOLLOWERS | SOURCES | {f"nms_{name}": build for name, build in SUPPRESSIONS.items()})
def test_sizes_follow_the_data(build, tmp_path, cpu_runner):
    check_on_litert(build, tmp_path, cpu_runner)


def test_padded_nms_has_a_fixed_size_on_every_target(tmp_path, cpu_runner):
    model, samples = SUPPRESSIONS["tied_scores"]()
    graph, profile = prepared(model, samples[0], tmp_path)
    deployment = Deployment(precision="fp32", padded_nms=True)
    artifact = convert(graph, Request(profile, deployment, Device(targets=("android",))), tmp_path)
    assert artifact.outputs[0].shape == (2 * 3 * 6, 3)
    assert any("padded to 36 rows" in note.reason for note in artifact.notes)
    assert not any("depends on the data" in node.reason for node in artifact.placement.nodes)
    results = cpu_runner.run(Job(artifact.path, samples, tmp_path)).outputs
    for feeds, result in zip(samples, results, strict=True):
        used = expected(model, feeds)["y"]
        padded = {"y": np.concatenate([used, np.full((36 - len(used), 3), -1)])}
        assert_same(result, padded)
        assert_same(run_ort(to_onnx(with_padded_nms(graph), 21), feeds), padded)


def test_padded_nms_needs_a_bound(tmp_path):
    model, samples = SUPPRESSIONS["after_a_threshold"]()
    with pytest.raises(Refusal, match="needs a fixed number of boxes"):
        with_padded_nms(prepared(model, samples[0], tmp_path)[0])


def test_one_refusal_lists_every_node_that_cannot_follow(tmp_path):
    body = "c = Compress<axis=2>(x, m) y = Conv(c, w) y1 = Unsqueeze(c, a)"
    model, (feeds,) = flow(body, m=[True] * 4, a=[0], x=(1, 2, 4, 4), w=(1, 2, 1, 1))()
    with pytest.raises(Refusal) as refusal:
        Converted(model, feeds, tmp_path)
    assert {finding.node for finding in refusal.value.findings} == {"y", "y1"}
