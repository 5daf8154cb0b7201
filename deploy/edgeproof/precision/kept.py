"""The `keep_high` setting: names of source nodes, or glob patterns of them."""

from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase

from edgeproof.errors import Finding, InputError
from edgeproof.profile.validation import suggest

_GONE = "keep_high names it, but it was folded into constants or merged into a neighbour"


def matching(pattern: str, nodes: Collection[str]) -> list[str]:
    """A node's own name comes first, as it may hold brackets."""
    return [pattern] if pattern in nodes else [n for n in nodes if fnmatchcase(n, pattern)]


def kept_nodes(keep_high: Iterable[str], nodes: Collection[str]) -> tuple[str, ...]:
    """A name that matches nothing would leave its layer in int8 without a word."""
    kept: dict[str, None] = {}
    for pattern in keep_high:
        if not (found := matching(pattern, nodes)):
            raise InputError(
                f'keep_high names "{pattern}", but the model has no such node.\n'
                f"  {suggest(pattern, list(nodes))}"
            )
        kept |= dict.fromkeys(found)
    return tuple(kept)


def without_effect(keep_high: Iterable[str], converted: Collection[str]) -> list[Finding]:
    """`converted` are the source nodes that still have an operator of their own."""
    remedy = "If that neighbour is to stay high, name it."
    return [Finding(p, "node", _GONE, remedy) for p in keep_high if not matching(p, converted)]
