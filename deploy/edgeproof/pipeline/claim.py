"""A folder held by one run at a time, with a hidden work area in it."""

import fcntl
import logging
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from edgeproof.errors import InputError

log = logging.getLogger(__name__)

_WORK = ".edgeproof-work"


@contextmanager
def claimed(folder: Path) -> Iterator[Path]:
    """Gives the work area, not yet made. A folder that is made here and left empty goes."""
    try:
        with ExitStack() as stack:
            made = [path for path in (folder, *folder.parents) if not path.exists()]
            stack.callback(os.close, _lock(folder))
            stack.callback(_tidy, folder, made)
            shutil.rmtree(folder / _WORK, ignore_errors=True)  # A killed run's.
            yield folder / _WORK
    except OSError as error:
        raise _unusable(folder, error) from error


def write_whole(work: Path, name: str, content: bytes) -> None:
    """Put a file in the claimed folder in one step."""
    work.mkdir(exist_ok=True)
    (work / name).write_bytes(content)
    (work / name).replace(work.parent / name)


def _lock(folder: Path) -> int:
    """The kernel holds this lock on the folder itself, so it cannot outlive the process."""
    while True:
        folder.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            handle = os.open(folder, os.O_RDONLY)
            stack.callback(os.close, handle)
            try:
                fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                log.info("Waiting for another run in %s", folder)
                fcntl.flock(handle, fcntl.LOCK_EX)
            # The run that we waited for may have removed it.
            if folder.exists() and os.path.samestat(os.fstat(handle), folder.stat()):
                stack.pop_all()
                return handle


def _tidy(folder: Path, made: Iterable[Path]) -> None:
    shutil.rmtree(folder / _WORK, ignore_errors=True)
    with suppress(OSError):
        for path in made:
            path.rmdir()


def _unusable(folder: Path, error: OSError) -> InputError:
    if isinstance(error, FileExistsError | NotADirectoryError) and not folder.is_dir():
        return InputError(
            f"{folder}: the output folder is a file, or lies inside one\n"
            "  Give a folder with --out."
        )
    return InputError(
        f"{error.filename or folder}: {error.strerror or error}\n"
        f"  Check the free space and permissions of {folder}, or give another folder with --out."
    )
