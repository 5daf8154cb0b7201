"""report.html: one file, with no script and nothing to fetch."""

from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from edgeproof.report import charts, cost, guards, text, trends, wording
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
_environment.globals["trends"] = trends
_environment.filters |= {"number": text.number, "size": text.size}


def to_html(report: Report) -> bytes:
    return render_page("report.html", report=report)


def render_page(name: str, **values: object) -> bytes:
    return _environment.get_template(name).render(values).encode()


def is_ours(path: Path) -> bool:
    with path.open("rb") as file:
        return b'<meta name="generator" content="edgeproof">' in file.read(200)
