from pathlib import Path

from tests.support.commands import edgeproof, save_model, stored


def test_a_guard_left_out_on_the_samples_word_is_reported(project):
    save_model("net", "n = LpNormalization(x) y = Mul(n, w)", {"w": (6,)}, x=(4, 6))
    words = ("android", "net.onnx", "--convert-only", "--out", "out")
    assert "0 of 1 kept; left out: 1 on the samples' word" in edgeproof(
        *words, "--inputs", "net.npz"
    )
    (guard,) = stored("out")["guards"]
    assert (guard["node"], guard["kept"]) == ("n", False) and "margin of 4" in guard["reason"]
    assert guard["reason"] in Path("out/report.html").read_text()
    assert "1 of 1 kept" in edgeproof(*words)
