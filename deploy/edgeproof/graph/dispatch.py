"""Tables of functions whose signatures are the specifications of operators."""

import inspect
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

from edgeproof.errors import Unsupported
from edgeproof.graph.ir import Node

_Function = TypeVar("_Function", bound=Callable[..., Any])
_signature = cache(inspect.signature)


class Table(dict[str, Callable[..., Any]]):
    """Each function takes a context, the node's inputs, and its attributes by keyword."""

    def __call__(self, *ops: str) -> Callable[[_Function], _Function]:
        def register(function: _Function) -> _Function:
            self.update(dict.fromkeys(ops, function))
            return function

        return register

    def apply(self, context: Any, node: Node) -> Any:
        """Call the node's function. An attribute that it does not name is refused, not ignored."""
        function = self[node.op]
        try:
            _signature(function).bind(context, *node.inputs, **node.attrs)
        except TypeError:
            raise Unsupported(_mismatch(_signature(function), node)) from None
        return function(context, *node.inputs, **node.attrs)


def _mismatch(signature: inspect.Signature, node: Node) -> str:
    parameters = signature.parameters.values()
    named = {p.name: p for p in parameters if p.kind == p.KEYWORD_ONLY}
    if missing := [n for n, p in named.items() if p.default is p.empty and n not in node.attrs]:
        return f'its attribute "{missing[0]}" is missing'
    takes_any = any(p.kind == p.VAR_KEYWORD for p in parameters)
    if not takes_any and (unknown := sorted(node.attrs.keys() - named)):
        return f'its attribute "{unknown[0]}" is not supported'
    return f"it is not supported with {len(node.inputs)} inputs"
