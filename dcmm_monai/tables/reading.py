"""Reading a table however it was saved: its separator, its sheet and its header."""

import csv
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice, zip_longest
from pathlib import Path

from dcmm_monai.errors import Problems, UserError
from dcmm_monai.tables.table import Row, Table
from dcmm_monai.tables.text import header_key, read_text
from dcmm_monai.tables.workbooks import WORKBOOK_SUFFIXES, read_workbook

MAX_ROWS = 1_000_000
MAX_BYTES = 512 * 2**20
_HEADER_WITHIN = 50
_Wanted = Sequence[tuple[str, ...]]
_Rows = Sequence[tuple[str, ...]]


def is_table(path: Path) -> bool:
    return path.suffix.casefold() in (".csv", ".tsv", *WORKBOOK_SUFFIXES)


def read_table(
    path: Path,
    required: Sequence[str] = (),
    aliases: Mapping[str, str | tuple[str, ...]] | None = None,
    headerless: Sequence[str] | None = None,
) -> Table:
    """The table in a CSV, TSV, XLSX or XLS file.

    Args:
        required: columns that must be there. They tell the header from titles above it.
        aliases: the header to look for in place of a name, or several in order of preference.
        headerless: the columns of a file that has no header at all.
    """
    choices = {name: (given,) if isinstance(given, str) else given for name, given in (aliases or {}).items()}
    wanted = [choices.get(name, (name,)) for name in required]
    rows = _sheet(path, wanted)
    headers = rows[start := _header_at(rows, wanted)]
    if not (absent := _absent(headers, wanted)):
        keys = set(map(header_key, headers))
        chosen = {ours: max(given, key=lambda header: header_key(header) in keys) for ours, given in choices.items()}
        return _filled(Table(path, headers, chosen), rows, start + 1)
    if headerless and len(absent) == len(wanted):
        return _filled(Table(path, tuple(headerless), {}), rows, 0)
    # A row of data that is taken for the header may name a patient, so it is shown only if it is known to be one.
    has = f"it has {', '.join(filter(None, headers))}" if len(absent) < len(wanted) else "a header row must name them"
    raise UserError(f"{path}: has no column {' or '.join(map(repr, absent))}; {has}")


def _filled(table: Table, rows: _Rows, start: int) -> Table:
    problems, separated = Problems(), table.path.suffix.casefold() not in WORKBOOK_SUFFIXES
    for line, cells in enumerate(rows[start:], start + 1):
        if any(cells) and cells != table.headers:
            table.rows.append(row := Row(table, line, cells))
            if separated and any(cells[len(table.headers) :]):
                cause = f"has {len(cells)} cells under {len(table.headers)} headers"
                problems.add(row.where, f"{cause}; put values that hold the separator in quotes")
    if table.rows and re.fullmatch(r"(grand )?totals?:?", next(filter(None, table.rows[-1].cells)), re.IGNORECASE):
        table.rows.pop()
    if not table.rows:
        problems.add(str(table.path), "has no rows below its header")
    problems.raise_if_any()
    return table


def _absent(cells: Sequence[str], wanted: _Wanted) -> list[str]:
    keys = set(map(header_key, cells))
    return [choices[0] for choices in wanted if keys.isdisjoint(map(header_key, choices))]


def _header_at(rows: Sequence[Sequence[str]], wanted: _Wanted) -> int:
    """The first row that names the most wanted columns and, unlike a title, is about as full as the others."""
    filled = [sum(map(bool, cells)) for cells in rows[:_HEADER_WITHIN]]
    return min(range(len(filled)), key=lambda at: (len(_absent(rows[at], wanted)), 3 * filled[at] <= 2 * max(filled)))


def _sheet(path: Path, wanted: _Wanted) -> _Rows:
    """The rows of the one sheet that has the wanted columns, and does not merely describe another's."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise UserError(f"{path}: is larger than the limit of {MAX_BYTES >> 20} MB for a table")
        is_book = path.suffix.casefold() in WORKBOOK_SUFFIXES
        found = read_workbook(path, MAX_BYTES) if is_book else [("", _text_rows(path, wanted))]
        sheets = {name: rows for name, cells in found if any(map(any, rows := _cleaned(path, cells)))}
    except (UserError, MemoryError):
        raise
    except OSError as error:
        raise UserError(f"{path}: cannot be read ({error.strerror})") from error
    except Exception as error:  # The libraries raise a dozen kinds of error for damaged files.
        raise UserError(f"{path}: cannot be read as a {'workbook' if is_book else 'table'} ({error})") from error
    if not sheets:
        raise UserError(f"{path}: is empty")
    headers = {name: rows[_header_at(rows, wanted)] for name, rows in sheets.items()}
    fitting = [name for name in sheets if not _absent(headers[name], wanted)]
    tables = [name for name in fitting if not any(_lists(sheets[name], headers[n]) for n in fitting if n != name)]
    if len(tables := tables or fitting) > 1 and wanted:
        raise UserError(f"{path}: the sheets {', '.join(tables)} could each be the table; keep one")
    return sheets[(tables or list(sheets))[0]]


def _lists(rows: _Rows, headers: Sequence[str]) -> bool:
    """Whether a column holds most of these headers, as in a data dictionary."""
    keys, columns = set(map(header_key, headers)) - {""}, zip_longest(*rows[:1000], fillvalue="")
    return any(len(keys.intersection(map(header_key, column))) > max(1, len(keys) / 2) for column in columns)


def _text_rows(path: Path, wanted: _Wanted) -> Iterator[list[str]]:
    text = read_text(path)
    lines, top = text.split("\n"), text[: csv.field_size_limit()].split("\n")

    def fit(separator: str) -> tuple[int, int, int, str]:
        rows = list(islice(csv.reader(top, delimiter=separator, skipinitialspace=True), _HEADER_WITHIN)) or [[]]
        header = rows[_header_at(rows, wanted)]
        # Decimal commas can outnumber the separators in a row of data, but then the header stays in one piece.
        return -len(_absent(header, wanted)), sum(len(cells) > 1 for cells in rows), len(header), separator

    *_, width, separator = max(map(fit, "\t;,|"), key=lambda scores: scores[:2])
    reader = csv.reader((f"{line}\n" for line in lines), delimiter=separator, skipinitialspace=True, strict=True)
    start, tight = 0, re.compile(re.escape(separator) + ("" if f"{separator} " in lines[0] else "(?! )"))
    try:
        for cells in reader:
            # A cell may hold line breaks, but not lines that are rows of their own. Prose has a space after a comma.
            own = [line for line in lines[start : reader.line_num] if line] if reader.line_num > start + 1 else []
            if width > 1 and sum(len(tight.findall(line)) >= width - 1 for line in own) > max(1, len(own) / 2):
                raise csv.Error(f"it makes one cell of the rows down to line {reader.line_num}")
            start = reader.line_num
            yield cells
    except csv.Error as error:
        advice = "remove it, or save the table as XLSX"
        raise UserError(f"{path}, line {start + 1}: a quotation mark is out of place ({error}); {advice}") from None


def _cleaned(path: Path, rows: Iterable[Iterable[str]]) -> _Rows:
    cleaned = (tuple(map(_plain, row)) for row in rows)
    kept = list(islice(cleaned, MAX_ROWS + 1))
    if any(map(any, cleaned)):
        raise UserError(f"{path}: has more than the limit of {MAX_ROWS:,} rows")
    return kept


def _plain(cell: str) -> str:
    cell = unicodedata.normalize("NFC", cell).strip("\0\ufeff\u200b").strip()
    return cell[2:-1] if cell.startswith('="') and cell.endswith('"') else cell  # How exports protect leading zeros.
