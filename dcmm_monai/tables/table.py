"""A user's table and its rows."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from dcmm_monai.errors import UserError
from dcmm_monai.tables.paths import locate
from dcmm_monai.tables.text import as_number, header_key, is_missing


@dataclass(frozen=True)
class Table:
    """A user's table, all of it text.

    Attributes:
        aliases: the user's own header for a column that we look up by our name for it.
    """

    path: Path
    headers: tuple[str, ...]
    aliases: Mapping[str, str]
    rows: list["Row"] = field(default_factory=list, repr=False)
    _positions: dict[str, int | None] = field(default_factory=dict, repr=False, compare=False)

    def key(self, name: str) -> str:
        return header_key(self.aliases.get(name, name))

    def position(self, name: str) -> int | None:
        if name not in self._positions:
            found = [index for index, header in enumerate(self.headers) if header_key(header) == self.key(name)]
            if len(found) > 1:
                raise UserError(f"{self.path}: {len(found)} columns are named {self.headers[found[0]]!r}; keep one")
            self._positions[name] = found[0] if found else None
        return self._positions[name]

    def has(self, name: str) -> bool:
        return self.position(name) is not None

    def require(self, names: Iterable[str]) -> None:
        if absent := [repr(self.aliases.get(name, name)) for name in names if not self.has(name)]:
            has = ", ".join(filter(None, self.headers))
            raise UserError(f"{self.path}: has no column {' or '.join(absent)}; it has {has}")

    def header(self, typed: str) -> str:
        """The header that the user means by `typed`, as the file spells it."""
        if found := [header for header in self.headers if header and header_key(header) == header_key(typed)]:
            return found[0]
        raise UserError(f"{self.path}: has no column {typed!r}; it has {', '.join(filter(None, self.headers))}")

    def column(self, name: str) -> list[str]:
        return [row[name] for row in self.rows]

    def recoded(self, codes: Mapping[str, Callable[[str], str]]) -> "Table":
        """A copy in which each named column's cells have gone through a function."""
        table = Table(self.path, self.headers, self.aliases)
        at = {self.position(name): code for name, code in codes.items()}
        for row in self.rows:
            cells = (at[index](cell) if index in at else cell for index, cell in enumerate(self._padded(row)))
            table.rows.append(Row(table, row.line, tuple(cells)))
        return table

    def extended(self, columns: Mapping[str, Sequence[str]]) -> "Table":
        """A copy with further columns, which their names find in place of any that it has."""
        added = {name: f"[{name}]" for name in columns}
        table = Table(self.path, (*self.headers, *added.values()), {**self.aliases, **added})
        for row, *cells in zip(self.rows, *columns.values(), strict=True):
            table.rows.append(Row(table, row.line, (*self._padded(row), *cells)))
        return table

    def _padded(self, row: "Row") -> tuple[str, ...]:
        return (*row.cells, *[""] * len(self.headers))[: len(self.headers)]


@dataclass(frozen=True, slots=True)
class Row:
    """One row, whose `line` is the number that a spreadsheet shows beside it."""

    table: Table = field(repr=False, compare=False)
    line: int
    cells: tuple[str, ...]

    @property
    def where(self) -> str:
        return f"{self.table.path}, row {self.line}"

    def __getitem__(self, name: str) -> str:
        position = self.table.position(name)
        return self.cells[position] if position is not None and position < len(self.cells) else ""

    def value(self, name: str) -> str:
        """The cell, or nothing where it says in some way that there is no value."""
        return "" if is_missing(self[name]) else self[name]

    def number(self, name: str) -> float | None:
        if not (text := self.value(name)):
            return None
        if math.isfinite(number := as_number(text.removesuffix("mm"))):
            return number
        raise UserError(f"{name} is {text!r}, which is not a number")

    def path(self, name: str, base: Path | None = None) -> Path:
        """The file or folder that the cell names, relative to `base` or else to the table."""
        if not self.value(name):
            raise UserError(f"no {name} is given")
        return locate(base or self.table.path.parent, self[name])
