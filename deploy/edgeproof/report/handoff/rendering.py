"""Templates of code and Markdown, in which a model's names stay text."""

import shlex
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from edgeproof.report import text, wording
from edgeproof.report.handoff.parcel import Parcel

_PLAIN = frozenset(b" _-./:,;()[]+=") | {b for b in range(128) if chr(b).isalnum()}


def c_string(value: str) -> str:
    """Octal escapes end after three digits, where hexadecimal ones would run on."""
    data = value.encode(errors="surrogateescape")
    return '"' + "".join(chr(b) if b in _PLAIN else f"\\{b:03o}" for b in data) + '"'


def kotlin_string(value: str) -> str:
    units = memoryview(value.encode("utf-16-le", "surrogatepass")).cast("H")
    return '"' + "".join(chr(u) if u in _PLAIN else f"\\u{u:04x}" for u in units) + '"'


_environment = Environment(
    loader=FileSystemLoader(Path(__file__).with_name("templates")),
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_environment.filters |= {
    "c": c_string,
    "kotlin": kotlin_string,
    "md": text.markdown,
    "number": text.number,
    "shell": shlex.quote,
}
_environment.globals["wording"] = wording


def render(name: str, parcel: Parcel, **values: object) -> bytes:
    template = _environment.get_template(f"{name}.jinja")
    known = {"parcel": parcel, "report": parcel.report, "golden": parcel.calls[-1]}
    return template.render(known | values).encode(errors="backslashreplace")
