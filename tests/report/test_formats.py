import json
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import jsonschema
import pytest

from edgeproof import InputError, read_report
from edgeproof.checks.gates import Check
from edgeproof.report.storage import render
from edgeproof.report.terminal import summary
from edgeproof.report.text import number
from tests.support.commands import edgeproof, stored, write
from tests.support.reports import HOSTILE, SPELT_OUT, table_rows

STORED = sorted(Path(__file__).with_name("stored").glob("*.json"))
PUBLISHED = Path(__file__).parents[2] / "docs/report.schema.json"


def validate(data):
    jsonschema.validate(data, json.loads(PUBLISHED.read_text()))


def holds(whole, part):
    if isinstance(part, dict):
        return all(key in whole and holds(whole[key], part[key]) for key in part)
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(holds, whole, part))
    return whole == part


@pytest.mark.parametrize("path", STORED, ids=lambda path: path.name)
def test_reports_of_earlier_releases_open_with_nothing_lost(path):
    """These files are never changed. A new format adds one."""
    data = json.loads(path.read_text())
    assert holds(json.loads(render(read_report(path))["report.json"]), data)
    validate(data)


def test_the_published_schema_is_current():
    assert PUBLISHED.read_text() == edgeproof("schema", "report"), (
        "run: edgeproof schema report > docs/report.schema.json"
    )


def test_finished_and_unfinished_reports_fit_the_schema(project):
    edgeproof("cuda", "net.onnx", "--on", "host-cpu", "--out", "o")
    validate(stored("o"))
    assert {"edgeproof", "onnx", "onnxruntime"} <= stored("o")["versions"].keys()
    with pytest.raises(jsonschema.ValidationError):
        validate(stored("o") | {"checks": [{"gate": 1}]})
    edgeproof("cuda", "gone.onnx", "--out", "o", status=2)
    validate(stored("o"))


def test_an_infinite_value_is_still_valid_json(full_report, tmp_path):
    report = replace(full_report, checks=(Check("psnr", "accuracy", "passed", float("inf"), 40),))
    content = render(report)["report.json"]
    validate(json.loads(content, parse_constant=pytest.fail))
    (tmp_path / "report.json").write_bytes(content)
    assert read_report(tmp_path) == report


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[:500], "not a whole report"),
        (lambda text: text.replace('"format": 1', '"format": 2'), "newer than this"),
        (lambda text: text.replace('"p50_ms": ', '"p5": '), "damaged at latency.p50_ms"),
    ],
)
def test_a_report_that_cannot_be_read_says_why(tmp_path, damage, message):
    write(tmp_path / "report.json", damage(STORED[0].read_text()))
    with pytest.raises(InputError, match=message):
        read_report(tmp_path)


def junit(report):
    return ElementTree.fromstring(render(report)["junit.xml"])


def test_junit_has_one_case_for_each_gate(full_report):
    root = junit(full_report)
    tags = {"passed": "system-out", "failed": "failure", "not checked": "skipped"}
    expected = [tags[check.status] for check in full_report.checks]
    assert [case[0].tag for case in root.iter("testcase")] == expected
    counts = [len(expected), expected.count("failure"), expected.count("skipped")]
    assert [int(root.get(key)) for key in ("tests", "failures", "skipped")] == counts
    assert all(counts)


def test_junit_fails_where_only_strictness_does(full_report):
    report = replace(full_report, verdict="failed", checks=(Check("p50_ms", "latency"),))
    assert (junit(report).get("failures"), junit(report).get("skipped")) == ("1", "1")


def test_names_stay_text_in_json_xml_markdown_and_the_terminal(hostile_results):
    folder, said = hostile_results
    assert stored(folder)["outputs"][0]["name"] == HOSTILE
    cases = ElementTree.parse(folder / "junit.xml").iter("testcase")
    assert f"relative_l2 of {SPELT_OUT}" in [case.get("name") for case in cases]
    rows = table_rows(edgeproof("compare", folder, folder))
    assert [f"relative_l2 of {SPELT_OUT}", "+0.0 %", "pass"] in [[r[0], *r[3:]] for r in rows]
    assert f'CumSum "{SPELT_OUT}"' in said
    assert said.replace("\n", "").isprintable()


def test_a_software_gpus_time_is_labelled_as_no_latency(full_report):
    report = replace(full_report, latency=None, software_time=full_report.latency)
    for text in (summary(report, Path()), render(report)["report.html"].decode()):
        assert all("no latency" in line for line in text.splitlines() if "p90 " in line)
        assert "p90 " in text


def test_nodes_that_fall_back_for_one_reason_share_a_line(full_report):
    node = next(node for node in full_report.placement.nodes if not node.accelerated)
    nodes = tuple(replace(node, source=f"n{i}", reads=()) for i in range(50))
    report = replace(full_report, placement=replace(full_report.placement, nodes=nodes))
    assert f'"n1" and 48 more: {node.reason}' in summary(report, Path())
    assert b"n49" in render(report)["report.html"]


@pytest.mark.parametrize(
    ("value", "text"), [(0.999961234, "0.99996123"), (0.5, "0.5"), (1, "1"), (12345.6, "12,346")]
)
def test_numbers_keep_the_digits_that_matter(value, text):
    assert number(value) == text
