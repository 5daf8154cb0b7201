"""A YAML file as plain data that remembers its lines.

Scalars stay text until a field says what they are. So `1e-3` is a number where one is wanted,
while `version: 10.10`, `serial: 0123` and an output named `495` keep their spelling.
"""

from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, SequenceNode

from edgeproof.errors import InputError

MAX_BYTES = 256 * 1024
MAX_VALUES = 50_000
MAX_DEPTH = 20

Keys = tuple[str | int, ...]


class Document:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._lines: dict[Keys, int] = {}
        self._values = 0
        root = _compose(path)
        if not isinstance(root, MappingNode):
            raise InputError(
                f"{path}: this is not a profile, as it has no `key: value` lines\n"
                "  `edgeproof init MODEL.onnx` writes one to start from."
            )
        self.data: dict[str, Any] = self._read(root, (), 0)

    def known(self, keys: Keys) -> Keys:
        """The longest start of a path of keys that the file has."""
        while keys and keys not in self._lines:
            keys = keys[:-1]
        return keys

    def where(self, *keys: str | int) -> str:
        return f"{self.path}:{self._lines.get(self.known(keys), 1)}"

    def _read(self, node: Node, keys: Keys, depth: int) -> Any:
        self._values += 1
        if self._values > MAX_VALUES or depth > MAX_DEPTH:
            raise InputError(
                f"{self.where(*keys)}: with its aliases expanded, the file is past the limit of "
                f"{MAX_VALUES:,} values or {MAX_DEPTH} levels\n"
                "  Look for an alias that includes itself, or aliases of aliases."
            )
        if isinstance(node, MappingNode):
            return self._read_mapping(node, keys, depth + 1)
        if isinstance(node, SequenceNode):
            self._lines |= {(*keys, i): _line(item) for i, item in enumerate(node.value)}
            return [self._read(item, (*keys, i), depth + 1) for i, item in enumerate(node.value)]
        # An empty value is an empty section. A gate left blank is thus an error, and not no gate.
        return {} if str(node.tag).endswith(":null") else node.value

    def _read_mapping(self, node: MappingNode, keys: Keys, depth: int) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        lines: dict[str, int] = {}
        for key, value in node.value:
            name, where = key.value, f"{self.path}:{_line(key)}"
            if not isinstance(name, str):
                raise InputError(f"{where}: a key must be a name; put this one in quotes")
            if name in lines:
                raise InputError(
                    f'{where}: duplicate key "{name}", first on line {lines[name]}\n'
                    "  Keep one of the two."
                )
            lines[name] = _line(key)
            if not key.tag.endswith(":merge"):
                self._lines[(*keys, name)] = lines[name]
                own[name] = self._read(value, (*keys, name), depth)
                continue
            for part in value.value if isinstance(value, SequenceNode) else [value]:
                if not isinstance(part, MappingNode):
                    raise InputError(f"{where}: `<<` takes the alias of a mapping")
                merged = self._read(part, keys, depth) | merged
        return merged | own


def _line(node: Node) -> int:
    return node.start_mark.line + 1


def _compose(path: Path) -> Node | None:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot read the profile: {error.strerror}") from error
    if len(content) > MAX_BYTES:
        raise InputError(f"{path}: the file is past a profile's limit of {MAX_BYTES // 1024} KiB")
    yaml = YAML(typ="safe", pure=True)
    yaml.max_depth = MAX_DEPTH
    try:
        documents = [root for root in yaml.compose_all(content) if root.value != ""]
    except MaxDepthExceededError:
        raise InputError(f"{path}: the file is past the limit of {MAX_DEPTH} levels") from None
    except MarkedYAMLError as error:
        context = f", {error.context}" if error.context else ""
        raise InputError(
            f"{path}:{error.problem_mark.line + 1}: this is not valid YAML: "
            f"{error.problem}{context}\n"
            "  Use plain spaces, not tabs or the no-break ones of pasted text, and put text that "
            "holds : # [ or { in 'quotes'."
        ) from error
    except YAMLError as error:
        reason = str(error).splitlines()[0]
        raise InputError(
            f"{path}: this is not UTF-8 text ({reason})\n  Save it as UTF-8."
        ) from error
    if len(documents) > 1:
        raise InputError(
            f"{path}:{_line(documents[1])}: a second document starts here, after `---`\n"
            "  Give each profile a file of its own."
        )
    return documents[0] if documents else None
