"""A text file with one sample a line."""

from pathlib import Path

from edgeproof.errors import InputError

MAX_BYTES = 16 << 20


def read_lines(path: Path) -> dict[int, str]:
    """The lines that are not blank, by their numbers."""
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"it is past the limit of {MAX_BYTES >> 20} MiB. Give a part of it.")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise InputError("it is not UTF-8 text. Save it as UTF-8.")
    lines = {number: line.strip() for number, line in enumerate(text.split("\n"), 1)}
    if not any(lines.values()):
        raise InputError("it holds no text. Put one sample on each line.")
    return {number: line for number, line in lines.items() if line}
