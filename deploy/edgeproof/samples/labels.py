"""Each sample's class, from its subfolder's name or from a CSV file."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import takewhile
from pathlib import Path, PurePosixPath

from edgeproof.errors import InputError
from edgeproof.samples.stream import Labels

_LABEL_HEADINGS = {"label", "class", "category", "target"}
_FILE_HEADINGS = {"file", "filename", "file name", "path", "name", "image", "sample", "id"}
_WHOLE = re.compile(r"(\d{1,9})([.,]0+)?")
_NO_CLASS = re.compile(
    r"[-\u2212]\d*|[-\u2212]?\d+[.,]\d+|#.+[!?]|#?n/?a|nan|null|\?", re.IGNORECASE
)
"""What people, spreadsheets and data frames write where they have no class."""
_FORM = "Give each sample a row of its file name, a comma and its class."

Row = tuple[int, list[str]]
"""A line number and its cells."""


def labels_from_folders(names: Sequence[str]) -> Labels | None:
    if not all("/" in name for name in names):
        return None
    folders = [name.partition("/")[0] for name in names]
    return _numbered(folders, folders)


def labels_from_csv(path: Path, names: Sequence[str]) -> Labels:
    """Read rows of a file and its class. Titles, headings and totals are passed over."""
    index = _Index(names)
    rows, files = _table(path, index)

    def is_entry(cells: list[str]) -> bool:
        file = _cell(cells, files)
        return index.find(file) is not None or index.is_file_name(file)

    entries = [(line, cells) for line, cells in rows if is_entry(cells)]
    column = _label_column(entries, [cells for line, cells in rows if line < entries[0][0]], files)
    found: dict[int, str] = {}
    for line, cells in entries:
        position, label = index.find(cells[files]), _cell(cells, column)
        if position is not None and found.setdefault(position, label) != label:
            raise InputError(
                f'line {line} labels "{names[position]}" as "{label}", '
                f'but an earlier line has "{found[position]}". Keep one of them.'
            )
    if missing := [name for i, name in enumerate(names) if not found.get(i)]:
        raise InputError(
            f'{len(missing)} of {len(names)} samples have no label, such as "{missing[0]}". {_FORM}'
        )
    every_label = {label: line for line, cells in entries[::-1] if (label := _cell(cells, column))}
    if not all(map(_WHOLE.fullmatch, found.values())):
        _check_names(every_label)
    _check_spelling(every_label)
    return _numbered([found[i] for i in range(len(names))], every_label)


class _Index:
    """A sample goes by its path, file name or stem, in any letter case, where no other does."""

    def __init__(self, names: Sequence[str]) -> None:
        paths = [PurePosixPath(_composed(name)) for name in names]
        pairs = {
            (spelling.casefold(), position)
            for position, path in enumerate(paths)
            for spelling in (str(path), path.name, path.stem)
        }
        counts = Counter(spelling for spelling, _ in pairs)
        self._loose = {spelling: position for spelling, position in pairs if counts[spelling] == 1}
        self._exact = {str(path): position for position, path in enumerate(paths)}
        self._depths = [len(path.parts) for path in paths]
        self._suffixes = tuple({path.suffix.lower() for path in paths} - {""})

    def find(self, file: str) -> int | None:
        """The file may be named from a folder above the samples', as in `val/cats/1.jpg`."""
        parts = file.replace("\\", "/").split("/")
        for start in range(len(parts)):
            tail = "/".join(parts[start:])
            found = self._exact.get(tail, self._loose.get(tail.casefold()))
            if found is not None and (not start or len(parts) - start == self._depths[found]):
                return found
        return None

    def is_file_name(self, cell: str) -> bool:
        return cell.lower().endswith(self._suffixes)


def _table(path: Path, index: _Index) -> tuple[list[Row], int]:
    """The rows, split where that names the most samples, and the column with their names."""
    try:
        lines = _composed(path.read_text(encoding="utf-8-sig")).split("\n")
        tables = [_rows(lines, delimiter) for delimiter in ",;\t"]
    except (UnicodeDecodeError, csv.Error) as error:
        raise InputError(f'it is not UTF-8 text ({error}). Save it as "CSV UTF-8".') from error
    # A whole file name outweighs a bare stem, which a row number can equal by chance.
    matches = {
        (number, column, found): 1 + index.is_file_name(cell)
        for number, rows in enumerate(tables)
        for _, cells in rows
        for column, cell in enumerate(cells)
        if (found := index.find(cell)) is not None
    }
    if not matches:
        raise InputError(f"no row begins with the name of a sample and a comma. {_FORM}")
    scores = Counter(key[:2] for key, weight in matches.items() for _ in range(weight))
    number, column = min(scores, key=lambda place: (-scores[place], place))
    columns = [place[1] for place, _ in scores.most_common() if place[0] == number]
    return tables[number], _past_row_numbers(tables[number], column, columns, index)


def _past_row_numbers(rows: list[Row], best: int, columns: list[int], index: _Index) -> int:
    """Samples with numbers for names match a column that counts the rows as well as their own."""
    entries = [cells for _, cells in rows if _cell(cells, best).isdecimal()]
    numbers = [int(cells[best]) for cells in entries]
    if not numbers or numbers[0] > 1 or numbers != list(range(numbers[0], numbers[-1] + 1)):
        return best
    above = [cells for _, cells in takewhile(lambda row: row[1] != entries[0], rows)]

    def is_headed(column: int, headings: set[str]) -> bool:
        return any(_cell(cells, column).lower() in headings for cells in above)

    filled = {i for cells in entries for i, cell in enumerate(cells) if cell}
    for column in columns if len(filled) > 2 else ():
        named = [i for cells in entries if (i := index.find(_cell(cells, column))) is not None]
        if column == best or is_headed(column, _LABEL_HEADINGS) or len(set(named)) < len(named):
            continue
        if is_headed(column, _FILE_HEADINGS) or not is_headed(best, _FILE_HEADINGS - {"id"}):
            return column
    return best


def _rows(lines: list[str], delimiter: str) -> list[Row]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    return [(reader.line_num, [cell.strip() for cell in row]) for row in reader]


def _label_column(entries: list[Row], above: list[list[str]], files: int) -> int:
    filled = {i for _, cells in entries for i, cell in enumerate(cells) if cell} - {files}
    if len(filled) <= 1:
        return min(filled, default=files + 1)
    headed = [i for i in filled if any(_cell(row, i).lower() in _LABEL_HEADINGS for row in above)]
    if len(headed) != 1:
        raise InputError(
            f"it has {len(filled)} columns beside the file names. "
            'Put the heading "label" above the one with the classes.'
        )
    return headed[0]


def _cell(cells: list[str], column: int) -> str:
    return cells[column] if column < len(cells) else ""


def _composed(text: str) -> str:
    """macOS stores an accent apart from its letter, and editors do not."""
    return unicodedata.normalize("NFC", text)


def _check_names(lines: Mapping[str, int]) -> None:
    """One stray word would turn all the numbers into names, or move every name after it."""
    words = [label for label in lines if not _WHOLE.fullmatch(label)]
    odd = words if 2 * len(words) <= len(lines) else filter(_NO_CLASS.fullmatch, words)
    if label := min(odd, key=lines.__getitem__, default=None):
        raise InputError(
            f'line {lines[label]} has the label "{label}", which is no class like the others. '
            "Give it its class, or remove the row and its sample."
        )


def _check_spelling(labels: Iterable[str]) -> None:
    spellings: dict[str, str] = {}
    for label in sorted(labels):
        plain = " ".join(unicodedata.normalize("NFKC", label).casefold().split()).rstrip(".")
        if (other := spellings.setdefault(plain, label)) != label:
            raise InputError(
                f'the classes "{other}" and "{label}" differ only in case, spacing or a stop. '
                "Spell each class one way, or use class numbers."
            )


def _numbered(labels: Sequence[str], every_label: Iterable[str]) -> Labels:
    """Numbers are taken as they are. Names count in sorted order, as training loaders do."""
    wholes = [_WHOLE.fullmatch(label) for label in labels]
    if all(wholes):
        return Labels(tuple(int(whole[1]) for whole in wholes if whole))
    numbers = {name: number for number, name in enumerate(sorted(set(every_label)))}
    return Labels(tuple(numbers[label] for label in labels), tuple(numbers))
