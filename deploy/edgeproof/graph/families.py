"""Groups of ONNX operators that passes and targets treat alike."""

ARITHMETIC = frozenset({"Add", "Sub", "Mul", "Div", "Pow", "Mod", "Max", "Min", "Sum", "Mean"})
COMPARISONS = frozenset({"Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"})
LOGIC = frozenset({"And", "Or", "Xor"})
BITWISE = frozenset({"BitwiseAnd", "BitwiseOr", "BitwiseXor", "BitShift"})
BROADCASTING = ARITHMETIC | COMPARISONS | LOGIC | BITWISE | {"Where"}
"""Elementwise, with every input broadcast to the result's shape."""

ELEMENTWISE = BROADCASTING | (
    {"Abs", "Cast", "Ceil", "Clip", "Cos", "Elu", "Erf", "Exp", "Floor", "Gelu", "HardSigmoid"}
    | {"HardSwish", "IsInf", "IsNaN", "LeakyRelu", "Log", "Mish", "Neg", "Not", "Reciprocal"}
    | {"Relu", "Round", "Sigmoid", "Sign", "Sin", "Softplus", "Sqrt", "Swish", "Tanh"}
)

RESHAPES = frozenset({"Reshape", "Flatten", "Squeeze", "Unsqueeze"})
REDUCTIONS = frozenset(
    f"Reduce{kind}"
    for kind in (
        "Sum",
        "Mean",
        "Max",
        "Min",
        "Prod",
        "L1",
        "L2",
        "LogSum",
        "LogSumExp",
        "SumSquare",
    )
)
QDQ = ("QuantizeLinear", "DequantizeLinear")
QUANTIZED = frozenset(
    {*QDQ, "DynamicQuantizeLinear", "MatMulInteger", "ConvInteger", "QLinearMatMul", "QLinearConv"}
    | {"DynamicQuantizeMatMul", "MatMulIntegerToFloat", "QAttention", "QGemm"}
)
"""The operators that round to 8-bit codes or multiply them, ONNX Runtime's own among them."""

RANDOM = frozenset(
    {"RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
    | {"Bernoulli", "Multinomial"}
)


# Operator -> the opset in which attributes became inputs, and the position that each then took.
ATTRIBUTES_TURNED_INPUTS: dict[str, tuple[int, dict[str, int]]] = {
    **dict.fromkeys(REDUCTIONS, (18, {"axes": 1})),
    **dict.fromkeys(("ReduceSum", "Squeeze", "Unsqueeze"), (13, {"axes": 1})),
    "Clip": (11, {"min": 1, "max": 2}),
    "DFT": (20, {"axis": 2}),
    "Dropout": (12, {"ratio": 1}),
    "Pad": (11, {"pads": 1, "value": 2}),
    "Slice": (10, {"starts": 1, "ends": 2, "axes": 3}),
    "Split": (13, {"split": 1}),
    "TopK": (10, {"k": 1}),
    "Upsample": (9, {"scales": 1}),
}
