"""The results of two whole runs, compared job by job."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path, PurePath

from edgeproof.errors import InputError, plural
from edgeproof.lab.comparison import Comparison, Row, compare_saved, worst_first
from edgeproof.lab.statistics import Status, Thresholds
from edgeproof.report import junit
from edgeproof.report.model import Report
from edgeproof.report.storage import JSON, JUNIT, read_report

Results = Mapping[str, Report | str]
"""By the job's folder: its report, or why it has none."""

_JOBS_NAMED = 3


def is_run(path: Path) -> bool:
    return path.is_dir() and not (path / JSON).exists()


def compare_runs(base_path: Path, new_path: Path, limits: Thresholds) -> Comparison:
    (base, base_stale), (new, new_stale) = _read(base_path), _read(new_path)
    # A removed job's folder stays behind, with a report that would pass for ever.
    new = {name: result for name, result in new.items() if name not in new_stale - base_stale}
    renamed = _renamed(base, new)
    base = {renamed.get(name, name): result for name, result in base.items()}
    rows, noted = [], dict[str, list[str]]()
    for name in sorted({*base, *new}):
        before, after = base.get(name), new.get(name)
        if isinstance(before, Report) and isinstance(after, Report):
            comparison = compare_saved(("the base", before), ("the new side", after), limits)
            rows += [replace(row, job=name) for row in _abridged(comparison)]
            for note in comparison.notes:
                noted.setdefault(note, []).append(name)
        else:
            rows.append(replace(_unpaired(before, after), job=name))
    count = len({row.job for row in rows})
    notes = [_note(note, jobs, count) for note, jobs in noted.items()]
    return Comparison(str(base_path), str(new_path), worst_first(rows), notes)


def _read(root: Path) -> tuple[Results, set[str]]:
    """The results at any depth, and those of them that were not part of the folder's last run."""
    if not root.is_dir():
        raise InputError(f"{root}: there is no such folder")
    results: dict[str, Report | str] = {}
    for path in sorted(root.rglob(JSON)):
        folder = path.parent.relative_to(root)
        if not any(part.startswith(".") for part in folder.parts):
            try:
                results[folder.as_posix()] = read_report(path)
            except InputError as error:
                results[folder.as_posix()] = str(error).removeprefix(f"{path}: ")
    listed = junit.errors_by_job(root / JUNIT)
    results |= {name: error for name, error in listed.items() if error}
    if not results:
        raise InputError(
            f"{root} holds no results\n  Give the folder that `edgeproof run --out` wrote."
        )
    return results, results.keys() - listed.keys() if listed else set()


def _renamed(base: Results, new: Results) -> dict[str, str]:
    """A job's folder is named for its model, so it changes when the profile names another file."""
    gone, added = _by_profile(base, new), _by_profile(new, base)
    return {name: added[key] for key, name in gone.items() if key in added}


def _by_profile(results: Results, others: Results) -> dict[tuple[str, ...], str]:
    keys = {
        name: (PurePath(result.job).stem, result.target, result.device)
        for name, result in results.items()
        if isinstance(result, Report) and name not in others
    }
    counts = Counter(keys.values())
    return {key: name for name, key in keys.items() if counts[key] == 1}


def _abridged(comparison: Comparison) -> Iterator[Row]:
    """A job's rows that need no attention become one."""
    quiet = [row for row in comparison.rows if row.status == "pass"]
    yield from (row for row in comparison.rows if row.status != "pass" and not row.optional)
    if quiet:
        yield Row(", ".join(row.scenario for row in quiet), "", "", "", "pass")


def _unpaired(before: Report | str | None, after: Report | str | None) -> Row:
    cells = [
        side.verdict if isinstance(side, Report) else "error" if side else "missing"
        for side in (before, after)
    ]
    if after is None:
        # A broken profile goes by its path, so it seems to go when it is mended.
        lost = isinstance(before, Report)
        return Row("job", cells[0], cells[1], "the job has gone", "fail" if lost else "warn")
    if isinstance(after, str):
        return Row("job", cells[0], cells[1], after.partition("\n")[0], "fail")
    status: Status = "fail" if after.verdict == "failed" else "pass"
    return Row("job", cells[0], cells[1], "there is nothing to compare it with", status)


def _note(note: str, jobs: list[str], count: int) -> str:
    if len(jobs) == count:
        return note
    more = len(jobs) - _JOBS_NAMED
    others = f" and {plural(more, 'more job')}" if more > 0 else ""
    return f"{', '.join(jobs[:_JOBS_NAMED])}{others}: {note}"
