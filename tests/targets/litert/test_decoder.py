"""A Llama-style decoder step with a fixed-size cache, fed its own cache."""

import numpy as np
import pytest

from tests.support.android import Converted
from tests.support.models import run_ort, tiny_model

WORDS, WIDTH, HEADS, SHARED, DEPTH, ROOM, LAYERS, TOKENS = 96, 32, 4, 2, 8, 24, 2, 20
CACHE = (1, SHARED, ROOM, DEPTH)

# As PyTorch spells each step out, and as the operators of opset 24 say it.
NORMS = {
    "pieces": """{y}_sq = Pow({x}, two) {y}_ms = ReduceMean({y}_sq, last) {y}_e = Add({y}_ms, eps)
        {y}_r = Sqrt({y}_e) {y}_i = Reciprocal({y}_r) {y}_u = Mul({x}, {y}_i)
        {y} = Mul(gain, {y}_u)""",
    "fused": "{y} = RMSNormalization({x}, gain)",
}
TURNS = {
    "pieces": """{y}_a, {y}_b = Split<axis=-1, num_outputs=2>({x}) {y}_n = Neg({y}_b)
        {y}_r = Concat<axis=-1>({y}_n, {y}_a) {y}_c = Mul({x}, cos) {y}_s = Mul({y}_r, sin)
        {y} = Add({y}_c, {y}_s)""",
    "fused": "{y} = RotaryEmbedding({x}, cos_table, sin_table, places)",
}
WRITES = {
    "pieces": "{y} = ScatterND({cache}, rows, {x})",
    "fused": "{y} = TensorScatter({cache}, {x}, place)",
}
ATTENTIONS = {
    "pieces": """k5@ = Unsqueeze(new_k@, third) ke@ = Expand(k5@, repeated)
        v5@ = Unsqueeze(new_v@, third) ve@ = Expand(v5@, repeated)
        kk@ = Reshape(ke@, all_heads) vv@ = Reshape(ve@, all_heads)
        kt@ = Transpose<perm=[0,1,3,2]>(kk@) raw@ = MatMul(qr@, kt@) sc@ = Mul(raw@, scale)
        sm@ = Add(sc@, mask) p@ = Softmax(sm@) o@ = MatMul(p@, vv@)""",
    "fused": 'o@ = Attention(qr@, new_k@, new_v@, "", "", "", filled)',
}
START = """x0 = Gather(embedding, token) places = Unsqueeze(place, first) filled = Add(place, one)
    half_cos = Gather(cos_table, place) cos = Concat<axis=-1>(half_cos, half_cos)
    half_sin = Gather(sin_table, place) sin = Concat<axis=-1>(half_sin, half_sin)
    later = Greater(slots, place) hidden = Cast<to=1>(later) mask = Mul(hidden, lowest)
    column = Expand(place, per_head) rows = Concat<axis=-1>(head_rows, column)"""


def layer(style, index):
    lines = [NORMS[style].format(x=f"x{index}", y="n@")]
    for name in "qkv":
        lines.append(f"{name}f@ = MatMul(n@, w{name}@) {name}h@ = Reshape({name}f@, by_head)")
        lines.append(f"{name}t_@ = Transpose<perm=[0,2,1,3]>({name}h@)")
    lines += [
        TURNS[style].format(x="qt_@", y="qr@"),
        TURNS[style].format(x="kt_@", y="kr@"),
        WRITES[style].format(cache="k@", x="kr@", y="new_k@"),
        WRITES[style].format(cache="v@", x="vt_@", y="new_v@"),
        ATTENTIONS[style],
        "ot@ = Transpose<perm=[0,2,1,3]>(o@) of@ = Reshape(ot@, flat) a@ = MatMul(of@, wo@)",
        "h@ = Add(x@, a@)",
        NORMS[style].format(x="h@", y="m@"),
        "g@ = MatMul(m@, wg@) s@ = Sigmoid(g@) gs@ = Mul(g@, s@) u@ = MatMul(m@, wu@)",
        f"gu@ = Mul(gs@, u@) d@ = MatMul(gu@, wd@) x{index + 1} = Add(h@, d@)",
    ]
    return " ".join(lines).replace("@", str(index))


def decoder(style):
    rng = np.random.default_rng(3)

    def matrix(rows, columns):
        return rng.normal(0, 1.5 * rows**-0.5, (rows, columns)).astype(np.float32)

    narrow = SHARED * DEPTH
    shapes = {"q": (WIDTH, WIDTH), "k": (WIDTH, narrow), "v": (WIDTH, narrow), "o": (WIDTH, WIDTH)}
    shapes |= {"g": (WIDTH, 48), "u": (WIDTH, 48), "d": (48, WIDTH)}
    angles = np.outer(range(ROOM), 100.0 ** -np.linspace(0, 1, DEPTH // 2)).astype(np.float32)
    weights = {
        f"w{name}{i}": matrix(*shape) for i in range(LAYERS) for name, shape in shapes.items()
    }
    weights |= {"embedding": 12 * matrix(WORDS, WIDTH), "head": matrix(WIDTH, WORDS)}
    weights |= {"gain": rng.uniform(0.5, 1.5, WIDTH).astype(np.float32)}
    weights |= {"cos_table": np.cos(angles), "sin_table": np.sin(angles), "slots": np.arange(ROOM)}
    weights |= {"two": 2.0, "eps": 1e-5, "scale": DEPTH**-0.5, "lowest": np.finfo(np.float32).min}
    weights |= {"one": 1, "first": [0], "third": [2], "last": [-1]}
    weights |= {"by_head": [1, 1, -1, DEPTH], "flat": [1, 1, WIDTH], "per_head": [1, SHARED, 1, 1]}
    weights |= {"repeated": [1, SHARED, HEADS // SHARED, ROOM, DEPTH]}
    weights |= {"all_heads": [1, HEADS, ROOM, DEPTH]}
    weights |= {"head_rows": [[[[0, head]] for head in range(SHARED)]]}
    caches = {f"{name}{i}": np.zeros(CACHE, np.float32) for i in range(LAYERS) for name in "kv"}
    end = NORMS[style].format(x=f"x{LAYERS}", y="final") + " logits = MatMul(final, head)"
    body = " ".join([START, *(layer(style, i) for i in range(LAYERS)), end])
    outputs = ["logits", *(f"new_{name}" for name in caches)]
    return tiny_model(
        body, opset=24, weights=weights, outputs=outputs, token=[[1]], place=[0], **caches
    )


def generated(step, feeds):
    tokens = []
    for place in range(TOKENS):
        results = step(feeds | {"place": np.array([place])})
        tokens.append(int(results.pop("logits").argmax()))
        caches = {name.removeprefix("new_"): cache for name, cache in results.items()}
        feeds = caches | {"token": np.array([tokens[-1:]])}
    return tokens


@pytest.mark.parametrize("style", NORMS)
@pytest.mark.parametrize(("place", "precision"), [("cpu", "fp32"), ("gpu", "fp16")])
def test_every_token_is_the_sources(style, place, precision, tmp_path, request):
    model, feeds = decoder(style)
    converted = Converted(model, feeds, tmp_path, precision=precision)
    runner = request.getfixturevalue(f"{place}_runner")

    def step(feeds):
        converted.feeds = feeds
        results, placement = converted.run(runner)
        assert placement.fallback_nodes == 0
        return results

    leads = []

    def source(feeds):
        results = run_ort(model, feeds)
        leads.append(np.diff(np.sort(results["logits"].ravel()))[-1])
        return results

    expected = generated(source, feeds)
    assert len(set(expected)) > TOKENS // 2  # It has not settled on one word.
    # Half precision moves a score by about 0.01, so it may settle a closer race either way.
    ties = [place for place, lead in enumerate(leads) if lead < 0.02 and precision == "fp16"]
    clear = min(ties, default=TOKENS)
    assert clear > TOKENS * 3 // 4
    assert generated(step, feeds)[:clear] == expected[:clear]
