"""A document checked against a section's fields, with mistakes told in the user's terms."""

import difflib
import re
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar, get_args

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from edgeproof.errors import InputError
from edgeproof.profile.base import Section
from edgeproof.profile.document import Document, Keys

S = TypeVar("S", bound=Section)

_EXPECTED = {
    "model_type": "it should hold `key: value` lines",
    "dict_type": "it should hold `key: value` lines",
    "tuple_type": "it should be a list, such as [a, b]",
    "path_type": "it should be a path",
    "int_parsing": "it should be a whole number",
    "float_parsing": "it should be a number, with a point for decimals and no unit",
    "bool_parsing": "it should be true or false",
}


def validate(section: type[S], document: Document, data: dict[str, Any]) -> S:
    """Raise one InputError that lists every mistake."""
    try:
        return section.model_validate(data, context={"folder": document.path.parent})
    except ValidationError as failure:
        # A union fails once for each member: the first will do.
        messages: dict[Keys, str] = {}
        for error in failure.errors():
            keys = error["loc"] if error["type"] == "missing" else document.known(error["loc"])
            messages.setdefault(keys, f"{document.where(*keys)}: {_explain(section, keys, error)}")
        raise InputError("\n".join(messages.values())) from None


def suggest(word: str, choices: Iterable[str]) -> str:
    """The likely meaning of a slip, or else the choices."""
    by_lower = {choice.lower(): choice for choice in choices}
    if close := difflib.get_close_matches(word.strip().lower(), by_lower, n=1):
        return f'Did you mean "{by_lower[close[0]]}"?'
    return f"Choose from: {', '.join(by_lower.values())}."


def _explain(section: type[Section], keys: Keys, error: ErrorDetails) -> str:
    kind, found = error["type"], error["input"]
    name = ".".join(map(str, keys)) or "the profile"
    if kind == "extra_forbidden":
        return f'unknown key "{keys[-1]}"\n  {suggest(str(keys[-1]), _fields(section, keys[:-1]))}'
    if kind == "missing":
        return f'"{name}" is missing'
    if kind == "value_error":
        return f"{name}: {error['ctx']['error']}"
    if found == {}:
        return f"{name} has no value\n  Give it one, or delete the line."
    if kind == "literal_error":
        choices = re.findall(r"'([^']*)'", error["ctx"]["expected"])
        name = name.removesuffix(f".{found}")
        return f'{name} cannot be "{found}"\n  {suggest(str(found), choices)}'
    expected = _EXPECTED.get(kind, error["msg"].replace("Input should", "it should"))
    return f'{name} is "{found}": {expected}' if isinstance(found, str) else f"{name}: {expected}"


def _fields(section: type[Section], keys: Keys) -> Iterable[str]:
    """The keys that a nested section takes. Steps that are not fields index a mapping or list."""
    steps = iter(keys)
    for key in steps:
        annotation = section.model_fields[str(key)].annotation
        if getattr(annotation, "__origin__", None) in (dict, tuple, list):
            next(steps, None)
        section = next(_sections(annotation))
    return section.model_fields


def _sections(annotation: Any) -> Iterator[type[Section]]:
    if hasattr(annotation, "model_fields"):
        yield annotation
    for argument in get_args(annotation):
        yield from _sections(argument)
