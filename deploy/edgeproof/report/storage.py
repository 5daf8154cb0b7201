"""Reports written to a folder and read back."""

import json
from os import PathLike
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_jsonable_python

from edgeproof.errors import InputError
from edgeproof.report.html import to_html
from edgeproof.report.junit import report_suite, to_xml
from edgeproof.report.model import FORMAT, Report, Unfinished

JSON, HTML, JUNIT = "report.json", "report.html", "junit.xml"
_OUR_KEYS = {"format", "verdict", "converted"}


def to_json(report: Report | Unfinished) -> bytes:
    # JSON has no Infinity or NaN, so they become strings. pydantic's own writer would do that,
    # but it refuses a file name that is not UTF-8.
    data = json.loads(json.dumps(to_jsonable_python(report)), parse_constant=str)
    return json.dumps(data, indent=1).encode() + b"\n"


def render(report: Report) -> dict[str, bytes]:
    """Each file, in the order of publishing: report.json vouches for the rest, so it is last."""
    return {HTML: to_html(report), JUNIT: to_xml([report_suite(report)]), JSON: to_json(report)}


def peek(folder: Path, name: str = JSON) -> dict[str, Any]:
    """A folder's report.json as plain data; empty if there is none of ours."""
    try:
        data = json.loads((folder / name).read_bytes())
    except (OSError, ValueError):
        return {}
    return data if isinstance(data, dict) and data.keys() >= _OUR_KEYS else {}


def read_report(path: str | PathLike[str]) -> Report:
    """Open a report.json, or the one in a folder."""
    path = Path(path) / JSON if Path(path).is_dir() else Path(path)
    try:
        data = json.loads(path.read_bytes())
        number, verdict = int(data["format"]), data["verdict"]
    except OSError as error:
        raise InputError(f"{path}: cannot read the report: {error.strerror}") from error
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path}: this is not a whole report.json of edgeproof's") from error
    if number > FORMAT:
        raise InputError(f"{path}: format {number} is newer than this edgeproof\n  Upgrade it.")
    if verdict == "unfinished":
        raise InputError(f"{path}: that job did not finish: {data.get('error')}\n  Run it again.")
    try:
        return TypeAdapter(Report).validate_python(data)
    except ValidationError as error:
        first = error.errors()[0]
        field = ".".join(map(str, first["loc"]))
        raise InputError(f"{path}: the report is damaged at {field}: {first['msg']}") from error
