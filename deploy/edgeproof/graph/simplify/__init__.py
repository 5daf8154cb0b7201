"""Rewrites that help every target. They change a result by rounding at most."""

from collections.abc import Callable

from edgeproof.errors import Unsupported
from edgeproof.graph.ir import Graph, Node
from edgeproof.graph.rewrite import Replacement, rewrite
from edgeproof.graph.simplify.affine import fold_affine
from edgeproof.graph.simplify.idioms import recognise
from edgeproof.graph.simplify.masking import masked_assignment
from edgeproof.graph.simplify.movement import move_less
from edgeproof.graph.simplify.redundancy import Twins, without_effect


def simplify(graph: Graph) -> Graph:
    """Tidy a source's graph, and make whole the operators that were exported in pieces."""
    return fold_affine(_apply(_trimmed(graph), recognise, masked_assignment))


def tidy(graph: Graph) -> Graph:
    """The part of `simplify` that undoes no decomposition."""
    return fold_affine(_trimmed(graph))


def _trimmed(graph: Graph) -> Graph:
    return _apply(graph, without_effect, Twins().earlier, move_less)


def _apply(graph: Graph, *rules: Callable[[Node], Replacement]) -> Graph:
    def first_that_fits(node: Node) -> Replacement:
        for rule in rules:
            try:
                if (replacement := rule(node)) is not None:
                    return replacement
            except Unsupported:  # It needed a size or a value that only the run will tell.
                continue
        return None

    return rewrite(graph, first_that_fits)
