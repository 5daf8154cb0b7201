"""report.html: one file, with no script and nothing to fetch."""

from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from edgeproof.report import charts, cost, guards, text, wording
from edgeproof.report.model import Report

_environment = Environment(
    loader=FileSystemLoader(Path(__file__).with_name("page")),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    finalize=lambda value: value if isinstance(value, Markup) else text.printable(value),
)
_environment.globals |= {"charts": charts, "cost": cost, "guards": guards, "wording": wording}
_environment.filters |= {"number": text.number, "size": text.size}


def to_html(report: Report) -> bytes:
    return _environment.get_template("report.html").render(report=report).encode()
