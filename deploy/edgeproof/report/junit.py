"""junit.xml: one suite for each job, and one case for each gate."""

from collections.abc import Iterable
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError, SubElement, indent, parse, tostring

from edgeproof.checks.gates import Check
from edgeproof.report import wording
from edgeproof.report.model import Report
from edgeproof.report.text import number, printable, printable_lines

_OUTCOMES = {"failed": "failure", "not checked": "skipped"}
_COUNTS = {"failures": "failure", "errors": "error", "skipped": "skipped"}


def report_suite(report: Report, name: str = "") -> Element:
    suite = Element("testsuite", name=printable(name or wording.title(report)))
    suite.set("timestamp", report.created)
    for check in report.checks:
        case = _case(suite, wording.gate_name(check))
        if outcome := _OUTCOMES.get(check.status):
            SubElement(case, outcome, message=printable(_message(check)))
        else:
            SubElement(case, "system-out").text = printable(_message(check))
    if report.verdict == "failed" and suite.find("*/failure") is None:
        SubElement(_case(suite, "strict"), "failure", message=wording.tally(report))
    return suite


def error_suite(name: str, message: str) -> Element:
    """A job that stopped before its gates."""
    suite = Element("testsuite", name=printable(name))
    error = SubElement(_case(suite, "job"), "error", message=printable(message.partition("\n")[0]))
    error.text = printable_lines(message)
    return suite


def to_xml(suites: Iterable[Element]) -> bytes:
    root = Element("testsuites", name="edgeproof")
    root.extend(suites)
    for group in (root, *root):
        group.set("tests", str(len(group.findall(".//testcase"))))
        for attribute, tag in _COUNTS.items():
            group.set(attribute, str(len(group.findall(f".//{tag}"))))
    indent(root)
    return tostring(root, encoding="utf-8", xml_declaration=True) + b"\n"


def is_ours(path: Path) -> bool:
    with path.open("rb") as file:
        return b'<testsuites name="edgeproof"' in file.read(200)


def _case(suite: Element, name: str) -> Element:
    return SubElement(suite, "testcase", classname=suite.attrib["name"], name=printable(name))


def _message(check: Check) -> str:
    measured = "" if check.value is None else f"measured {number(check.value)}"
    wanted = "" if check.limit is None else f"must be {wording.limit(check)}"
    return "; ".join(filter(None, (measured, wanted, check.detail)))


def errors_by_job(path: Path) -> dict[str, str]:
    """Each job that a run's file lists, and why it did not finish. Empty with no such file."""
    try:
        suites = parse(path).getroot() if is_ours(path) else ()
    except (OSError, ParseError):
        return {}
    errors = {suite.get("name", ""): suite.find("*/error") for suite in suites}
    return {name: "" if x is None else x.get("message", "error") for name, x in errors.items()}
