from tests.support.conformance import ON_THE_CPU, PASSED, WRONG, operator_tests, verdicts

AT_LEAST = 1250


def test_each_of_onnxs_operator_tests_passes_or_is_refused(cpu_runner, tmp_path):
    found = verdicts(operator_tests(), cpu_runner, tmp_path)
    assert found[WRONG] == []
    assert len(found[PASSED] + found[ON_THE_CPU]) >= AT_LEAST
