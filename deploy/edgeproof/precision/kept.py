"""The `keep_high` setting."""

from collections.abc import Iterable

from edgeproof.errors import InputError
from edgeproof.profile.validation import suggest


def check_kept(keep_high: Iterable[str], nodes: Iterable[str]) -> None:
    """A name that matches nothing would leave its layer in int8 without a word."""
    known = dict.fromkeys(nodes)
    for name in keep_high:
        if name not in known:
            raise InputError(
                f'keep_high names "{name}", but no operator of the converted model comes from '
                f"such a node. It may be merged into a neighbour.\n  {suggest(name, list(known))}"
            )
