"""The output folder: results appear whole or not at all, and only our own files are replaced.

Work goes on in a hidden folder inside it, so that publishing is a few renames. report.json is the
last of them, and lists our files with their hashes. From the start of a run until then it says
"unfinished", so whatever stops the run, no earlier "passed" is left looking current.
"""

import glob
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from edgeproof.errors import InputError
from edgeproof.graph.printer import RECORDS
from edgeproof.pipeline.claim import claimed, write_whole
from edgeproof.pipeline.plan import DEFAULT_OUT, Options
from edgeproof.report.model import File, LayerError, Report, Unfinished
from edgeproof.report.storage import HTML, JSON, JUNIT, peek, read_report, render, to_json

_SET_ASIDE = ".edgeproof-withdrawn.json"
"""An earlier report.json, on a disk too full to write over it. It still tells our files."""


class OutputFolder:
    """Made by `output_folder`."""

    def __init__(self, work: Path) -> None:
        self.path, self.results, self.debug = work.parent, work / "results", work.parent / "debug"
        self._work = work
        self._inputs: Sequence[Path] = ()
        self._earlier = _earlier_files(self.path)
        self._replaced = peek(self.path)

    def scratch(self, name: str) -> Path:
        """An empty folder that lasts until the run ends."""
        folder = self._work / name
        folder.mkdir()
        return folder

    def keep(self, files: Iterable[Path]) -> None:
        for file in files:
            if file.parent != self.results:
                shutil.copyfile(file, self.results / file.name)

    def protect(self, inputs: Sequence[Path]) -> None:
        self._inputs = inputs

    def check_replaceable(self) -> None:
        for path in (self.path / result.name for result in self.results.iterdir()):
            if self._is_input(path):
                raise InputError(
                    f"{path} is an input of this run, which would write over it\n"
                    "  Give another folder with --out."
                )
            if os.path.lexists(path) and path.name not in (file.name for file in self._earlier):
                raise _foreign(path)

    def publish(self, report: Report) -> Report:
        self.check_replaceable()
        report = replace(report, warnings=(*report.warnings, *self._other_source(report)))
        reports = render(report)
        for name, content in reports.items():
            (self.results / name).write_bytes(content)
        names = [file.name for file in report.converted]
        stale = [self.path / file.name for file in self._earlier if file.name not in names]
        # Listed before they move, so that a kill cannot leave one of ours looking foreign.
        self._earlier += report.converted
        self._mark_unfinished("the run was killed")
        for path in stale:
            if not self._is_input(path):
                path.unlink(missing_ok=True)
        for name in (*names, *reports):
            (self.results / name).replace(self.path / name)
        return report

    def withdraw(self, reason: str) -> None:
        if peek(self.path):
            for name in (JUNIT, HTML):
                (self.path / name).unlink(missing_ok=True)
            self._mark_unfinished(reason)

    def _mark_unfinished(self, reason: str) -> None:
        content = to_json(Unfinished(error=reason, converted=self._earlier))
        try:
            write_whole(self._work, JSON, content)
        except OSError:
            if (self.path / JSON).exists():  # A full disk still lets a file be renamed.
                (self.path / JSON).replace(self.path / _SET_ASIDE)
            raise
        (self.path / _SET_ASIDE).unlink(missing_ok=True)

    def _other_source(self, report: Report) -> Iterator[str]:
        """Models of one file name, as every Hugging Face export has, get one default folder."""
        earlier = [file["sha256"] for file in self._replaced.get("source", ())]
        if earlier and earlier != [file.sha256 for file in report.source]:
            yield (
                f"These results replace those of another source model in {self.path}, from "
                f"{self._replaced.get('job')} on {self._replaced.get('created')}. "
                "To keep both, give each its own --out."
            )

    def _is_input(self, path: Path) -> bool:
        return path.exists() and any(path.samefile(file) for file in self._inputs)


@contextmanager
def output_folder(path: Path) -> Iterator[OutputFolder]:
    """Take the folder's lock, and withdraw an earlier run's verdict."""
    with claimed(path) as work:
        folder = OutputFolder(work)
        try:
            folder.withdraw("the run is in progress, or was killed")
            folder.results.mkdir(parents=True)
            for record in folder.debug.glob(RECORDS):
                record.unlink()
            yield folder
        except BaseException as error:
            with suppress(OSError):
                folder.withdraw(str(error) or "the run was interrupted")
            raise


def withdraw(path: Path, reason: str) -> None:
    """Withdraw the verdict in a folder, if it has one. Its own run will say what stops that."""
    if peek(path):
        with suppress(InputError), claimed(path) as work:
            OutputFolder(work).withdraw(reason)


def withdraw_job(folders: Iterable[Path], job: Path, reason: str) -> None:
    """Withdraw the verdict in each of the folders that holds a result of this profile or model."""
    for folder in folders:
        if os.path.realpath(peek(folder).get("job", "")) == os.path.realpath(job):
            withdraw(folder, reason)


@contextmanager
def withdraw_on_failure(path: Path, target: str | None, options: Options) -> Iterator[None]:
    """Cover a failure that comes before the folder is known, such as a broken profile."""
    try:
        yield
    except Exception as error:
        if options.out:
            withdraw(options.out, str(error))
        else:
            device = glob.escape(Path(options.device).stem.lower()) if options.device else "*"
            withdraw_job(DEFAULT_OUT.glob(f"*/{target}-{device}"), path, str(error))
        raise


def add_layers(folder: Path, layers: Iterable[LayerError]) -> None:
    """Put the error by layer into the reports in a folder, if it has any."""
    with claimed(folder) as work:
        if "checks" in peek(folder):
            for name, content in render(replace(read_report(folder), layers=tuple(layers))).items():
                write_whole(work, name, content)


def replace_own(path: Path, content: bytes | None, is_ours: Callable[[Path], bool]) -> None:
    """Write or remove a file that covers many jobs."""
    with claimed(path.parent) as work:
        if path.exists() and not is_ours(path):
            raise _foreign(path)
        if content:
            write_whole(work, path.name, content)
        else:
            path.unlink(missing_ok=True)


def _earlier_files(folder: Path) -> tuple[File, ...]:
    """An earlier run's files that are as it left them. Reports that are not ours stop this one."""
    earlier = peek(folder)
    for name in (JSON, HTML, JUNIT):
        if not earlier and os.path.lexists(folder / name):
            raise _foreign(folder / name)
    earlier = earlier or peek(folder, _SET_ASIDE)
    listed = {(file["name"], file["sha256"]) for file in earlier.get("converted", ())}
    paths = (folder / name for name in dict(listed))
    found = (File.of(path) for path in paths if path.parent == folder and path.is_file())
    return tuple(file for file in found if (file.name, file.sha256) in listed)


def _foreign(path: Path) -> InputError:
    return InputError(
        f"{path} was not written by edgeproof, or has been changed since, and this run would "
        "replace it\n  Move it away, or give another folder with --out."
    )
