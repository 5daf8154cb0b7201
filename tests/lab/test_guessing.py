from pathlib import Path

import onnx
import pytest

from tests.support.commands import edgeproof, stored

pytestmark = pytest.mark.usefixtures("project")


def test_init_works_out_a_decoders_sizes_and_takes_no_cache_for_a_picture():
    layers = range(12)
    past = ", ".join(f"float[batch, 3, past_length, 4] past_{i}" for i in layers)
    joined = ", ".join(f"past_{i}" for i in layers)
    text = f"""
        <ir_version: 9, opset_import: ["" : 17]>
        decoder (float[batch, 3, length, 4] x, float[batch, "past_length + length"] mask, {past})
            => (float[?, ?, ?, ?] y) <int64[1] last = {{-1}}> {{
            all = Sum({joined})  keys = Concat<axis=2>(all, x)
            column = Unsqueeze(mask, last)  y = Mul(keys, column)
        }}"""
    onnx.save(onnx.parser.parse_model(text), "decoder.onnx")
    edgeproof("init", "decoder.onnx")
    profile = Path("decoder.yaml").read_text()
    assert "and 6 more" in profile
    assert profile.count("channels_last") <= 1
    edgeproof("android", "decoder.yaml", "--on", "host-cpu", "--out", "out")
    shapes = {port["name"]: port["shape"] for port in stored("out")["inputs"]}
    assert shapes["mask"][1] == shapes["past_0"][2] + shapes["x"][2]
