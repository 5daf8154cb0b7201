"""One-layer decoders with past and present tensors, in the two forms that exporters write."""

import numpy as np
import onnx

from tests.support.models import tiny_model

WORDS, WIDTH, HEADS, SHARED, DEPTH, POSITIONS = 258, 64, 4, 2, 16, 48
_END = "a = MatMul(o, wo) h = Add(x, a) n = LayerNormalization(h, gain) logits = MatMul(n, head)"
_OPTIMUM = """e = Gather(table, input_ids) p = Gather(places, position_ids) x = Add(e, p)
    q = MatMul(x, wq) k = MatMul(x, wk) v = MatMul(x, wv)
    q4 = Reshape(q, by_head) k4 = Reshape(k, by_head) v4 = Reshape(v, by_head)
    qh = Transpose<perm=[0,2,1,3]>(q4) kh = Transpose<perm=[0,2,1,3]>(k4)
    vh = Transpose<perm=[0,2,1,3]>(v4)
    present_key = Concat<axis=2>(past_key, kh) present_value = Concat<axis=2>(past_value, vh)
    kt = Transpose<perm=[0,1,3,2]>(present_key) raw = MatMul(qh, kt) scores = Mul(raw, scale)
    keys = CumSum(attention_mask, one) queries = Unsqueeze(position_ids, last)
    latest = Add(queries, one) seen = LessOrEqual(keys, latest) masked = Where(seen, scores, lowest)
    weights = Softmax(masked) oh = MatMul(weights, present_value)
    ot = Transpose<perm=[0,2,1,3]>(oh) o = Reshape(ot, flat)"""
_GROUPED = """x = Gather(table, input_ids) q = MatMul(x, wq) k = MatMul(x, wk) v = MatMul(x, wv)
    count = ReduceSum<keepdims=0>(attention_mask, last) less = Sub(count, one)
    lengths = Cast<to=6>(less) shape = Shape(attention_mask) size = Gather(shape, one)
    total = Cast<to=6>(size)
    o, present_key, present_value = com.microsoft.GroupQueryAttention
        <num_heads=4, kv_num_heads=2, do_rotary=1>
        (q, k, v, past_key, past_value, lengths, total, cos, sin)"""


def save_decoder(path, form, *, past="past", length="length"):
    random, shared = np.random.default_rng(1), HEADS if form == "optimum" else SHARED
    sizes = {"wq": WIDTH, "wk": shared * DEPTH, "wv": shared * DEPTH, "wo": WIDTH, "head": WORDS}
    weights = {k: random.normal(0, 0.25, (WIDTH, n)).astype("f") for k, n in sizes.items()}
    angles = np.outer(range(POSITIONS), 100.0 ** -np.linspace(0, 1, DEPTH // 2)).astype("f")
    weights |= {"table": (WORDS, WIDTH), "places": (POSITIONS, WIDTH), "gain": np.ones(WIDTH, "f")}
    weights |= {"cos": np.cos(angles), "sin": np.sin(angles), "one": 1, "last": [-1]}
    weights |= {"by_head": [0, 0, -1, DEPTH], "flat": [0, 0, WIDTH], "scale": 0.25, "lowest": -1e38}
    dims = {"input_ids": [1, length], "attention_mask": [1, "total"]}
    dims |= {"position_ids": [1, length]} if form == "optimum" else {}
    inputs = {name: np.zeros(1, np.int64) for name in dims} | {"past_key": (1,), "past_value": (1,)}
    body = f"{_OPTIMUM if form == 'optimum' else _GROUPED} {_END}"
    outputs = ["logits", "present_key", "present_value"]
    model, _ = tiny_model(body, weights=weights, outputs=outputs, **inputs)
    model.opset_import.add(domain="com.microsoft", version=1)
    for port in model.graph.input:
        shape = dims.get(port.name, ["batch", shared, past, DEPTH])
        port.CopyFrom(
            onnx.helper.make_tensor_value_info(port.name, port.type.tensor_type.elem_type, shape)
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path)
