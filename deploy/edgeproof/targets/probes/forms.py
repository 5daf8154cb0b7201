"""One probe for each form of operator that real models have, whatever an accelerator makes of it.

The list stands apart from the rules, so that a rule that goes missing leaves its probe behind.
"""

import numpy as np

from edgeproof.targets.probes import positive, probe

X, ODD = (1, 8, 6, 6), (1, 3, 5, 7)
"""Whole groups of channels, and no size that a vector width divides."""
_INTS = np.arange(-7, 17, dtype=np.int32).reshape(1, 2, 3, 4)
_WIDE = np.linspace(-60, 60, 128).round().reshape(1, 8, 4, 4)
_UNARY = (
    *("Abs", "Ceil", "Cos", "Elu", "Erf", "Exp", "Floor", "Gelu", "HardSigmoid", "HardSwish"),
    *("LeakyRelu<alpha=0.25>", "Neg", "Relu", "Round", "Sigmoid", "Sign", "Sin", "Softplus"),
    *("Tanh", 'Gelu<approximate="tanh">'),
)
_ARITHMETIC = ("Add", "Sub", "Mul", "Max", "Min")
_COMPARISONS = ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")
_REDUCTIONS = ("ReduceMean", "ReduceSum", "ReduceMax", "ReduceMin")
_TWICE = [1.0, 1.0, 2.0, 2.0]
_FLAGS = "a = Greater(x, x1) b = Less(x, one) "

ELEMENTWISE = (
    *(probe(f"y = {op}(x)", x=X) for op in _UNARY),
    # Shaders often compute these from an exponential, which overflows.
    *(probe(f"y = {op}(x)", x=_WIDE) for op in ("Tanh", "Sigmoid", "Gelu", "Elu", "Softmax")),
    *(probe(f"y = {op}(x)", x=positive(*X)) for op in ("Log", "Sqrt", "Reciprocal")),
    probe("s = Sqrt(x) y = Reciprocal(s)", x=positive(*X)),
    probe("y = Mul(x, x)", x=X),
    probe("d = Sub(x, x1) y = Mul(d, d)", x=X, x1=X),
    *(probe("y = Clip(x, low, high)", x=X, low=a, high=b) for a, b in ((0.0, 6.0), (-1.0, 1.0))),
    probe("y = PRelu(x, slope)", x=X, slope=(1, 8, 1, 1)),
    *(probe(f"y = {op}(x, x1)", x=X, x1=X) for op in (*_ARITHMETIC, *_COMPARISONS)),
    *(probe(f"y = {op}(x, c)", x=ODD, c=(1, 3, 1, 1)) for op in _ARITHMETIC),
    *(probe("y = Mul(x, x1)", x=X, x1=s) for s in ((1, 8, 1, 1), (1, 1, 6, 6), (1, 1, 1, 1))),
    *(probe(f"y = {op}(x, x1)", x=positive(*X), x1=X) for op in ("Div", "Pow")),
    *(probe(f"y = {op}(x, x1)", x=_INTS, x1=_INTS % 5 + 1) for op in ("Add", "Mul", "Div", "Mod")),
    probe("y = BitwiseXor(x, x1)", x=_INTS, x1=_INTS * 3),
    probe("e = Equal(x, x1) y = Not(e)", x=_INTS, x1=_INTS % 5),
    *(probe(f"{_FLAGS}y = {op}(a, b)", x=X, x1=X, one=1.0) for op in ("And", "Or")),
    probe("y = Not(x)", x=_INTS > 0),
    probe("a = Greater(x, x1) y = Where(a, x, x2)", x=X, x1=X, x2=X),
    probe("y = Cast<to=6>(x)", x=X),
    probe("y = Atan(x)", x=X),
    *(probe("y = Cast<to=1>(x)", x=_INTS.clip(0).astype(kind)) for kind in ("int32", "uint8")),
)
WINDOWS = (
    probe("y = Conv(x, w, b)", x=X, w=(8, 8, 1, 1), b=(8,)),
    probe("y = Conv<pads=[1,1,1,1]>(x, w, b)", x=X, w=(8, 8, 3, 3), b=(8,)),
    probe("y = Conv<pads=[1,1,1,1]>(x, w)", x=(1, 32, 32, 32), w=(32, 32, 3, 3)),  # Winograd's.
    probe("c = Conv<strides=[2,2], pads=[1,1,1,1]>(x, w) y = Relu(c)", x=ODD, w=(5, 3, 3, 3)),
    probe("y = Conv<dilations=[2,2]>(x, w)", x=X, w=(4, 8, 3, 3)),
    probe("y = Conv<group=2>(x, w)", x=X, w=(8, 4, 3, 3)),
    probe("y = Conv<group=8, pads=[1,1,1,1]>(x, w)", x=X, w=(8, 1, 3, 3)),
    probe("y = Conv<group=8, strides=[2,2], pads=[2,2,2,2]>(x, w)", x=X, w=(8, 1, 5, 5)),
    probe("y = Conv(x, w)", x=(2, 3, 5, 7), w=(4, 3, 2, 2)),
    *(probe("y = ConvTranspose<strides=[2,2]>(x, w)", x=X, w=(8, 4, k, k)) for k in (2, 3, 4)),
    probe("y = ConvTranspose<strides=[2,2], pads=[1,1,1,1]>(x, w)", x=X, w=(8, 4, 4, 4)),
    probe("y = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(x)", x=ODD),
    probe("y = AveragePool<kernel_shape=[2,2], strides=[2,2]>(x)", x=X),
    probe("y = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(x)", x=ODD),
    *(probe(f"y = {op}(x)", x=X) for op in ("GlobalAveragePool", "GlobalMaxPool")),
    *(probe(f'y = Resize<mode="{m}">(x, , s)', x=X, s=_TWICE) for m in ("nearest", "linear")),
    probe(
        'y = Resize<mode="linear", coordinate_transformation_mode="align_corners">(x, , s)',
        x=ODD,
        s=_TWICE,
    ),
    probe("y = BatchNormalization(x, g, b, m, v)", x=X, g=(8,), b=(8,), m=(8,), v=positive(8)),
    probe("y = LRN<size=3>(x)", x=X),
)
SUMS = (
    *(probe("y = MatMul(x, w)", x=s, w=(s[-1], 12)) for s in ((1, 16), (1, 5, 16), (1, 3, 1024))),
    probe("y = MatMul(x, x1)", x=(1, 2, 5, 8), x1=(1, 2, 8, 3)),
    *(probe(f"y = {op}(x, axes)", x=ODD, axes=a) for op in _REDUCTIONS for a in ([1], [2, 3])),
    probe("y = ReduceProd(x, axes)", x=ODD, axes=[1]),
    *(
        probe(f"a = Greater(x, x1) y = {op}(a, axes)", x=ODD, x1=ODD, axes=[1])
        for op in ("ReduceMax", "ReduceMin")
    ),
    *(probe("y = Softmax<axis=1>(x)", x=s) for s in ((1, 1000, 1, 1), X, (3, 10))),
    probe("y = LayerNormalization(x, g, b)", x=(1, 5, 64), g=(64,), b=(64,)),
    probe("y = InstanceNormalization(x, g, b)", x=X, g=(8,), b=(8,)),
    *(probe("y = CumSum(x, axis)", x=s, axis=2) for s in (ODD, (1, 1, 4096, 4))),
    probe("y = ArgMax<axis=1>(x)", x=X),
    *(probe("y, y1 = TopK(x, k)", x=x, k=[2]) for x in (X, _INTS)),
)
MOVES = (
    probe("y = Reshape(x, shape)", x=X, shape=[1, 4, 12, 6]),
    *(probe(f"y = Transpose<perm={p}>(x)", x=ODD) for p in ([0, 2, 3, 1], [0, 1, 3, 2])),
    probe("y = Transpose<perm=[2,1,0,3]>(x)", x=(2, 3, 5, 7)),
    probe("y = Transpose<perm=[0,3,1,4,2]>(x)", x=(2, 3, 2, 5, 3)),
    *(probe(f"y = Concat<axis={axis}>(x, x1)", x=ODD, x1=ODD) for axis in range(4)),
    *(
        probe("y = Slice(x, start, end, axes, steps)", x=X, start=[f], end=[b], axes=[a], steps=[s])
        for a, f, b, s in ((1, 1, 6, 1), (2, 1, 4, 1), (3, 0, 6, 2), (2, 5, -9, -1))
    ),
    probe("y, y1 = Split<axis=1>(x, parts)", x=X, parts=[3, 5]),
    probe("y = Pad(x, pads)", x=ODD, pads=[0, 0, 1, 2] * 2),
    probe("y = Pad(x, pads, fill)", x=ODD, pads=[0, 0, 1, 2] * 2, fill=1.5),
    probe('y = Pad<mode="reflect">(x, pads)', x=ODD, pads=[0, 0, 1, 2] * 2),
    probe("y = Tile(x, repeats)", x=ODD, repeats=[1, 1, 2, 3]),
    probe(
        "c = Conv(x, w) d = DepthToSpace<blocksize=2>(c) y = Conv(d, v)",
        x=X,
        w=(16, 8, 1, 1),
        v=(4, 4, 3, 3),
    ),
    probe(
        "c = Conv(x, v) s = SpaceToDepth<blocksize=2>(c) r = Softmax<axis=1>(s) y = Conv(r, w)",
        x=X,
        v=(4, 8, 1, 1),
        w=(4, 16, 1, 1),
    ),
    probe("y = Gather<axis=2>(x, picks)", x=ODD, picks=[4, 0, 0, 3]),
    probe("y = Gather(table, x)", x=np.array([[3, 0, 19, 7]], np.int32), table=(20, 8)),
    probe("y = OneHot(x, depth, values)", x=np.array([3, 0, 5]), depth=6, values=[0.0, 1.0]),
)
FORMS = (*ELEMENTWISE, *WINDOWS, *SUMS, *MOVES)
