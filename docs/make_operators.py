"""Bring the tables of operators.md up to date with the code: python docs/make_operators.py"""

from pathlib import Path

import onnx

from edgeproof.graph.decompose import decomposes
from edgeproof.graph.decompose.contrib import expands, expands_classical
from edgeproof.graph.families import RESHAPES
from edgeproof.graph.trace.scope import controls
from edgeproof.targets.litert.builder import lowers, lowers_dynamic
from edgeproof.targets.litert.dynamic import restates
from edgeproof.targets.litert.forms import CONDITIONS
from edgeproof.targets.litert.lowerings.long_tail import CPU_ONLY
from edgeproof.targets.tensorrt.dla.reconstructions import reconstructs
from edgeproof.targets.tensorrt.dla.rules import has_rules
from edgeproof.targets.tensorrt.parser.rules import _SINCE as TENSORRT_SINCE

PAGE = Path(__file__).with_name("operators.md")
MARK = "<!-- make_operators.py writes everything below this line. -->\n"
# Preparation turns these into other operators or into constants.
PREPARED = {"Constant", "Identity", "Scatter", "Upsample", *controls}
PREPARED |= {"ConstantOfShape", "Range", "Shape", "Size"}


def android(op):
    if op in CPU_ONLY:
        return "rewritten or CPU" if op in decomposes else "CPU"
    if op in lowers or op in RESHAPES or op == "Transpose":
        return "native or rewritten" if op in CONDITIONS else "native"
    if op in decomposes:
        return "rewritten"
    return "CPU" if op in lowers_dynamic or op in restates else "refused"


def dla(op):
    if has_rules(op) or op in RESHAPES:
        return "native or rewritten" if op in reconstructs or op in decomposes else "native"
    if op in reconstructs or op in decomposes:
        return "rewritten or GPU"
    return "GPU" if op in TENSORRT_SINCE else "refused"


def cuda(op):
    if op not in TENSORRT_SINCE:
        return "rewritten" if op in decomposes else "refused"
    since = TENSORRT_SINCE[op]
    return "native" if len(since) == 1 else f"native from {'.'.join(map(str, since))}"


def listed(names):
    return ", ".join(sorted(names, key=str.lower)) + "."


def page():
    standard = {schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain}
    rows = {op: (android(op), dla(op), cuda(op)) for op in sorted(standard - PREPARED)}
    served = {op: row for op, row in rows.items() if set(row) != {"refused"}}
    lines = [
        "## Standard operators\n",
        "| Operator | android | dla | cuda |\n| --- | --- | --- | --- |",
        *(f"| {op} | {' | '.join(row)} |" for op, row in served.items()),
        "\nThese are resolved for every target while the model is [prepared](models.md), unless"
        f" they depend on the data: {listed(PREPARED)}",
        "\nAny other standard operator is folded where it reads only constants and ONNX Runtime"
        " has it, and is refused otherwise.",
        "\n## ONNX Runtime's operators\n",
        "These operators of `com.microsoft` become standard ones, for every target: "
        + listed([*expands, "DequantizeLinear", "QuantizeLinear"]),
        "\n## Classical models\n",
        f"These operators of `ai.onnx.ml` do too: {listed(expands_classical)}",
    ]
    return PAGE.read_text().partition(MARK)[0] + MARK + "\n" + "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
