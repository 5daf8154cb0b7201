"""Numbers, names and tables as text."""

import math
import re
from collections.abc import Iterable, Sequence

# Control characters, the marks that reverse text, and what XML cannot hold.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
# An underscore inside a word does nothing, and a colon only starts a link.
_MARKDOWN = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])|:(?=//)")


def printable(text: object) -> str:
    """One line in which control characters are spelt out, so that they cannot act."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], str(text))


def printable_lines(text: object) -> str:
    return "\n".join(map(printable, str(text).split("\n")))


def number(value: float | None) -> str:
    if value is None:
        return ""
    if 0.999 < value < 1:  # A similarity's digits that matter come after its nines.
        return f"{value:.{min(3 - math.floor(math.log10(1 - value)), 10)}g}"
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:.4g}"


def size(count: float) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= scale:
            return f"{count / scale:.1f} {unit}"
    return f"{count:.0f} B"


def amount(count: float) -> str:
    for unit, scale in (("T", 1e12), ("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if count >= scale:
            return f"{count / scale:.3g} {unit}"
    return f"{count:.0f}"


def table(rows: Iterable[Sequence[object]], header: Sequence[str] = (), indent: str = "") -> str:
    """Columns aligned for a terminal."""
    cells = [list(map(printable, row)) for row in (header, *rows) if row]
    widths = [max(map(len, column)) for column in zip(*cells)]
    return "\n".join((indent + "  ".join(map(str.ljust, row, widths))).rstrip() for row in cells)


def markdown(text: object) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", printable(text))


def markdown_table(rows: Iterable[Sequence[object]], header: Sequence[str]) -> str:
    lines = [header, ["---"] * len(header), *(list(map(markdown, row)) for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
