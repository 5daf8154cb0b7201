"""A failure in the user's code or in a library, as a message."""

import re
import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from edgeproof.errors import InputError

_LIBRARIES = (sysconfig.get_path("stdlib"), str(Path(__file__).parents[3]), "<")
_MOST_LINES = 4


@contextmanager
def explained(what: str, remedy: str = "") -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        lines = [f"{what}:", *_said(error), *_place(error), *filter(None, [remedy])]
        raise InputError("\n  ".join(lines)) from error


def _said(error: BaseException) -> list[str]:
    """The exporter wraps the cause in a page of advice for its own developers."""
    while type(error).__module__.startswith("torch.onnx") and error.__cause__:
        error = error.__cause__
    text = re.sub(r"\x1b\[[\d;]*m", "", str(error)).strip().partition("\n\n")[0]
    return f"{type(error).__name__}: {text}".removesuffix(": ").splitlines()[:_MOST_LINES]


def _place(error: BaseException) -> list[str]:
    """The last line of the user's own code that ran."""
    own = [
        f"at {frame.filename}:{frame.lineno}: {frame.line}"
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith(_LIBRARIES) and "-packages" not in frame.filename
    ]
    return own[-1:]
