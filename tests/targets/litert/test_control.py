import pytest

from tests.support.decomposition import each
from tests.support.flows import DECIDED_BY_DATA, KNOWN, check_on_litert


@each(KNOWN | DECIDED_BY_DATA)
def test_every_path_gives_the_source_s_results(build, tmp_path, cpu_runner):
    check_on_litert(build, tmp_path, cpu_runner)


@pytest.mark.parametrize("name", ["branches_that_compute", "states_that_swap"])
def test_control_flow_is_reported_as_cpu_work(name, tmp_path, gpu_runner):
    _, placement = check_on_litert(DECIDED_BY_DATA[name], tmp_path, gpu_runner).run(gpu_runner)
    (node,) = (node for node in placement.nodes if node.operator in ("IF", "WHILE"))
    assert (node.source, node.accelerated) == ("y", False)
    assert "--pin" in node.remedy
    assert placement.fallback_nodes
