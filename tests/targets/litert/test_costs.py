"""What a report says of why a model is slow."""

from tests.support.commands import edgeproof, save_model, stored

BODY = "[wide] a = Conv<pads=[1,1,1,1]>(x, w) r = Tanh(a) [narrow] y = Conv(r, v)"
WEIGHTS = {"w": (16, 3, 3, 3), "v": (4, 16, 1, 1)}
PIXELS = 16 * 20


def test_the_report_counts_products_and_kernels_with_the_costliest_node_first(project, gpu_runner):
    save_model("net", BODY, WEIGHTS)
    said = edgeproof("android", "net.onnx", "--out", "out")
    report = stored("out")
    assert report["cost"]["after"]["products"] == PIXELS * (16 * 27 + 4 * 16)
    assert report["cost"]["costliest"][0]["node"] == "wide"
    assert 2 <= report["kernels"] <= 6
    assert f"{report['kernels']} GPU kernels" in said
    assert 'Costliest: "wide"' in edgeproof("inspect", "net.onnx", "--target", "android")


def test_the_profilers_times_go_by_source_node(project):
    save_model("net", BODY, WEIGHTS)
    edgeproof("android", "net.onnx", "--on", "host-cpu", "--out", "out")
    names = list(stored("out")["latency"]["layers_ms"])
    assert [name.partition(":")[0] for name in names if ":" in name] == ["wide", "narrow"]
    assert any(name.endswith("after wide") for name in names)


def test_compare_fails_on_more_products_where_no_latency_is_measured(project, gpu_runner):
    save_model("base", BODY, WEIGHTS)
    save_model("new", BODY, WEIGHTS, x=(1, 3, 32, 20))
    rows = edgeproof("compare", "base.onnx", "new.onnx", "--target", "android", status=1)
    assert "| products | 159 k | 317 k | +100.0 % | fail |" in rows
    assert "| GPU kernels |" in rows
