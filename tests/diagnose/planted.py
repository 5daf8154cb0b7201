"""A residual network of 200 nodes, and faults to plant in it."""

from contextlib import contextmanager
from unittest import mock

import numpy as np
import onnx

from edgeproof.diagnose.explain import explain
from edgeproof.pipeline.plan import Options, make_plan
from edgeproof.precision.int8 import plan
from edgeproof.precision.ranges import Range
from edgeproof.targets.litert import guards
from edgeproof.targets.tensorrt import cuda
from tests.support.models import tiny_model

CHANNELS, SIDE = 8, 6


def network(blocks, seed=0):
    """A block is a{n} = Conv, r{n} = Relu, b{n} = Conv, s{n} = Add, named as their tensors."""
    rng = np.random.default_rng(seed)
    x = stream = rng.normal(size=(CHANNELS, SIDE * SIDE))
    lines, weights = [], {}
    for n in range(blocks):
        u, v = (np.linalg.qr(rng.normal(size=(CHANNELS, CHANNELS)))[0] for _ in range(2))
        # The branch shrinks the stream as much as it adds to it, so that 50 keep their size.
        v = 0.5 * v - 0.25 * u.T
        branch = v @ np.maximum(u @ stream, 0)
        bias = -branch.mean(axis=1)
        stream = stream + branch + bias[:, None]
        weights |= {f"u{n}": u[..., None, None], f"v{n}": v[..., None, None], f"c{n}": bias}
        before, after = f"s{n - 1}" if n else "x", f"s{n}" if n < blocks - 1 else "y"
        lines += [
            f"[a{n}] a{n} = Conv({before}, u{n})  [r{n}] r{n} = Relu(a{n})",
            f"[b{n}] b{n} = Conv(r{n}, v{n}, c{n})  [s{n}] {after} = Add({before}, b{n})",
        ]
    weights = {name: np.float32(values) for name, values in weights.items()}
    return "\n".join(lines), weights, np.float32(x).reshape(1, CHANNELS, SIDE, SIDE)


def save(folder, body, weights, x):
    model, feeds = tiny_model(body, weights=weights, x=x, opset=17)
    onnx.save(model, folder / "net.onnx")
    np.savez(folder / "net.npz", **feeds)


def explained(folder, target, path="net.onnx", **flags):
    options = Options(inputs=folder / "net.npz", out=folder / "out", **flags)
    return explain(make_plan(folder / path, target, options))


def overflow(folder, rng, blocks=50):
    """One branch works at a large scale, and comes back from it."""
    body, weights, x = network(blocks, rng.integers(1000))
    n = rng.integers(blocks)
    weights[f"u{n}"] *= 6e4
    weights[f"v{n}"] /= 6e4
    save(folder, body, weights, x * 2)
    with mock.patch.object(guards, "within_range", lambda graph, *_: graph):  # It would mend this.
        return f"a{n}", explained(folder, "android", precision="fp16")


def clipped_range(folder, rng, blocks=50, target="android"):
    save(folder, *network(blocks, rng.integers(1000)))
    # On the DLA the operands of an Add share the widest scale, which would mend the fault.
    node = f"{rng.choice(list('rbs' if target == 'android' else 'r'))}{rng.integers(blocks - 1)}"
    (folder / "net.yaml").write_text(
        f"model: net.onnx\ntargets: {{{target}: {{gates: {{relative_l2: 0.05}}}}}}"
    )
    with narrow_range(node):
        on = "host-cpu" if target == "android" else "host"
        explanation = explained(folder, target, "net.yaml", precision="int8", on=on)
    # LiteRT adds the stream up in float, so a sum's range is used by the Conv that reads it alone.
    return f"a{int(node[1:]) + 1}" if node[0] == "s" else node, explanation


@contextmanager
def narrow_range(tensor):
    calibrate = plan.calibrate

    def faulty(*arguments, **options):
        ranges = calibrate(*arguments, **options)
        for key, seen in ranges.items():
            value = getattr(key, "source", key)
            if value and value.name == tensor:
                ranges[key] = Range(seen.low / 20, seen.high / 20)
        return ranges

    with mock.patch.object(plan, "calibrate", faulty):
        yield


def wrong_kernel(folder, rng, blocks=50):
    save(folder, *network(blocks, rng.integers(1000)))
    node = f"{rng.choice(list('arbs'))}{rng.integers(blocks)}"
    with miscomputing(node):
        return node, explained(folder, "cuda", precision=rng.choice(["fp16", "fp32"]).item())


@contextmanager
def miscomputing(name, when=lambda graph, node: True):
    """The device runs one node wrongly, in whatever model holds it."""
    convert = cuda.convert

    def faulty(*arguments):
        artifact = convert(*arguments)
        model = onnx.load(artifact.path)
        for node in model.graph.node:
            is_it = node.name.partition("_")[0] == name and node.op_type != "Cast"
            if is_it and when(model.graph, node):
                spoil(node, model.graph)
        onnx.save(model, artifact.path)
        return artifact

    with mock.patch.object(cuda, "convert", faulty):
        yield


def spoil(node, graph):
    if node.op_type == "Conv":  # It reads its weights transposed.
        [tensor] = [t for t in graph.initializer if t.name == node.input[1]]
        tensor.raw_data = onnx.numpy_helper.to_array(tensor).swapaxes(0, 1).tobytes()
    else:
        node.op_type = {"Relu": "Abs", "Add": "Sub"}[node.op_type]
