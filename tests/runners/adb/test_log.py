"""Placement from the log, whose lines follow LiteRT's source (see fake_phone.REPLACING)."""

import pytest

from edgeproof_runners.adb import log
from edgeproof_runners.base import Delegation
from tests.runners.adb.fake_phone import REPLACING

CPU = "TfLiteXNNPackDelegate"
CASES = {  # name: (taken, of, delegate, partitions, subgraph) for each line, placement, back end
    "whole": ([(9, 9, "LITERT_CL", 1, 0)], Delegation(9, 9, 1), "OpenCL"),
    "part": ([(6, 9, "LITERT_OPENGL", 3, 0), (3, 4, CPU, 3, 0)], Delegation(9, 6, 1), "OpenGL"),
    "cpu_alone": ([(9, 9, CPU, 1, 0)], Delegation(9, 0, 0), None),
    "loop_body_alone": ([(2, 2, "LITERT_CL", 1, 1)], Delegation(11, 2, 1), "OpenCL"),
    "silent": ([], None, None),
}


@pytest.mark.parametrize(("lines", "placement", "back_end"), CASES.values(), ids=CASES)
def test_each_delegates_line_is_read(lines, placement, back_end):
    text = "".join(f"INFO: other\n{REPLACING.format(*line)}\n" for line in lines)
    assert (log.delegation(text, operators=9), log.back_end(text)) == (placement, back_end)


def test_the_kernel_names_its_back_end_too():
    line = "I0000 00:00:1.2 77 delegate_kernel.cc:911] Initializing OpenGL-based API from graph."
    assert log.back_end(line) == "OpenGL"
