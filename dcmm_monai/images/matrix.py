"""Connectivity matrices and regions' time series, as analysis packages and spreadsheets write them."""

import csv
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise, product
from pathlib import Path

import numpy as np
import scipy.io
import scipy.sparse

from dcmm_monai.errors import UserError
from dcmm_monai.images.limits import MAX_REGIONS
from dcmm_monai.images.memory import InMemory, Source
from dcmm_monai.images.picture import reading
from dcmm_monai.tables import as_number, is_missing, read_text

MATRIX_SUFFIXES = (".csv", ".tsv", ".txt", ".1d", ".npy", ".mat")
_MAX_TEXT_BYTES = 32 * MAX_REGIONS**2
_FEWEST_TIMES, _MOST_TIMES = 20, 20_000
_FEWEST_SERIES = 5  # columns; a list of edges or of coordinates has fewer


@dataclass(frozen=True)
class Matrix:
    """(n, n) connections with an empty diagonal, and the regions' names where the file gives them."""

    values: np.ndarray
    regions: tuple[str, ...] = ()


def load_matrix(path: Source) -> Matrix:
    with reading(path):
        if isinstance(path, InMemory):
            values = np.array(path.value, np.float64)
            values = _correlations(values) if values.ndim == 2 and len(values) > len(values.T) else values
            _check_shape(values.shape)
            return Matrix(_complete(values))
        if path.suffix.casefold() not in MATRIX_SUFFIXES:
            raise UserError(f"is not a connectivity matrix ({', '.join(MATRIX_SUFFIXES)})")
        matrix = {".npy": _read_npy, ".mat": _read_mat}.get(path.suffix.casefold(), _read_text)(path)
        values, regions = np.array(matrix.values, np.float64), matrix.regions
        if _is_afni(path) or len(values) > len(values.T):
            values = _correlations(values)
        return Matrix(_complete(values), regions[-len(values) :])


def _is_afni(path: Path) -> bool:
    """A .1D file holds time series whatever its shape: a short scan has fewer time points than regions."""
    return path.suffix.casefold() == ".1d"


def _correlations(series: np.ndarray) -> np.ndarray:
    """Pearson's r (n, n) of (time points, n) series. A constant or empty region, outside the scan, gets 0."""
    top = series[: len(series.T)]
    if top.shape == top.T.shape and np.allclose(top, top.T, equal_nan=True):
        raise UserError(f"holds a {len(top)} × {len(top)} matrix in {len(series)} rows, where time series are expected")
    if (steps := np.diff(series[:, 0]))[0] > 0 and np.allclose(steps, steps[0], rtol=0.01):
        series = series[:, 1:]  # The time itself.
    series = np.where(np.isnan(series).all(0), 0, series)
    if not np.isfinite(series).all():
        time, region = np.argwhere(~np.isfinite(series))[0] + 1
        raise UserError(f"time point {time} of region {region} is missing or infinite")
    varying, values = np.ptp(series, axis=0) > 0, np.zeros((len(series.T),) * 2)
    values[np.ix_(varying, varying)] = np.corrcoef(series[:, varying].T) if varying.any() else 0
    return values


def _complete(values: np.ndarray) -> np.ndarray:
    """Clear the diagonal, which holds 0, 1, Inf or NaN by the software's habit, and mirror a lone triangle."""
    np.fill_diagonal(values, 0)
    below = np.tri(len(values), k=-1, dtype=bool)
    for triangle in (below, below.T):
        if not np.nan_to_num(values[triangle]).any():
            values = np.where(triangle, values.T, values)
    if not np.isfinite(values).all():
        row, column = np.argwhere(~np.isfinite(values))[0] + 1
        raise UserError(f"the connection between regions {row} and {column} is missing or infinite")
    if not values.any():
        raise UserError("the matrix has no connections")
    return values


def _check_shape(shape: Sequence[int], afni: bool = False) -> None:
    rows, columns = shape if len(shape) == 2 else (0, -1)
    series = rows >= _FEWEST_TIMES and (afni or (columns >= _FEWEST_SERIES and rows > columns + 2))
    if not series and (afni or rows != columns):
        advice = (
            f"Time series need a column for each region, and a row for each of at least {_FEWEST_TIMES} time points"
        )
        size = " × ".join(map(str, shape))
        raise UserError(
            f"has {size} values. {advice}"
            if afni
            else f"the matrix is {size}, not square. {advice}, more than there are regions"
        )
    if columns > MAX_REGIONS:
        raise UserError(f"{columns:,} regions is more than the limit of {MAX_REGIONS:,}")
    if rows > _MOST_TIMES:
        raise UserError(f"{rows:,} time points is more than the limit of {_MOST_TIMES:,}")


def _read_npy(path: Path) -> Matrix:
    values = np.load(path, mmap_mode="r").squeeze()
    _check_shape(values.shape)
    return Matrix(values)


def _read_mat(path: Path) -> Matrix:
    if scipy.io.matlab.matfile_version(path)[0] == 2:
        raise UserError("is in MATLAB's format 7.3; save it with the option -v7")
    variables = scipy.io.whosmat(path)
    tables = {name: shape for name, shape, kind in variables if min(shape) > 1 and kind not in ("char", "cell")}
    square = {name: shape for name, shape in tables.items() if shape[0] == shape[1]} or tables
    if len(square) != 1:
        raise UserError(f"holds {len(square)} matrices, where one is expected: {', '.join(square) or 'none found'}")
    [(name, shape)] = square.items()
    _check_shape(shape)
    lists = [other for other, sides, kind in variables if kind == "cell" and sorted(sides) == [1, shape[1]]]
    content = scipy.io.loadmat(path, variable_names=[name, *lists], squeeze_me=True)
    values = content[name].toarray() if scipy.sparse.issparse(content[name]) else content[name]
    return Matrix(values, tuple(map(str, content[lists[0]])) if len(lists) == 1 else ())


def _read_text(path: Path) -> Matrix:
    rows = _cells(path)
    top, side = rows[0], [row[0] for row in rows]
    corner = not top[0] and _counts_up(top[1:])  # pandas and R number the regions that have no names
    names: list[str] = []
    if corner or _are_names(top[1:]) or (len(rows) > len(top) and _counts_up(top)):
        rows, side = rows[1:], side[1:]
        names = top
    if _are_names(side) and (len(rows) > len(rows[0]) or _is_afni(path)):
        raise UserError(
            f"its {len(rows)} rows are named, and it is not square. Time series need a column for each region"
        )
    if corner or _are_names(side) or (len(rows[0]) == len(rows) + 1 and _counts_up(side)):
        rows = [row[1:] for row in rows]
        names = names[-len(rows[0]) :]
        if _are_names(names) and names != side and sorted(names) == sorted(side):
            raise UserError("the rows and the columns list the regions in different orders")
        names = side if _are_names(side) else names
    for number, row in enumerate(rows, 1):
        if len(row) != len(rows[0]):
            raise UserError(f"row {number} of the matrix has {len(row)} values, but row 1 has {len(rows[0])}")
    _check_shape((len(rows), len(rows[0])), _is_afni(path))
    _check_commas([cell for row in rows for cell in row])
    values = [[_number(cell) for cell in row] for row in rows]
    for number, parsed in enumerate(values):
        if None in parsed:
            raise UserError(f"row {number + 1} of the matrix: {rows[number][parsed.index(None)]!r} is not a number")
    return Matrix(np.array(values), tuple(names) if _are_names(names) else ())


def _check_commas(cells: Sequence[str]) -> None:
    """Counts such as 528 and 1,196 could be read with a decimal comma."""
    marked = [cell for cell in cells if "," in cell]
    counts = any(cell.isdecimal() and int(cell) > 1 for cell in cells) if marked else False
    if counts and all(re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+", cell) for cell in marked):
        raise UserError(f"the comma in {marked[0]} could mark thousands or decimals; save it without thousands marks")


def _cells(path: Path) -> list[list[str]]:
    """The table's cells, without titles, comments and empty margins."""
    if (size := path.stat().st_size) > _MAX_TEXT_BYTES:
        raise UserError(f"{size:,} bytes is more than a matrix at the limit of {MAX_REGIONS:,} regions takes")
    lines = [
        line for line in read_text(path).split("\n") if line.strip(" ") and not re.match(r"#(?!\S+[!?]|N/A)", line)
    ]
    filled = [line for line in lines if line.strip(" \t;,")]
    if len(filled) < 2:
        raise UserError("holds no matrix")
    if len(filled) > 2 * _MOST_TIMES:
        raise UserError(f"{len(filled):,} rows is more than the limit of {_MOST_TIMES:,} time points")
    separator = next((mark for mark in "\t;," if mark in filled[-1]), " ")
    table = csv.reader(map(str.strip, lines) if separator == " " else lines, delimiter=separator, skipinitialspace=True)
    rows = [[cell.strip() for cell in row] for row in table]
    if _is_bare_triangle(rows):
        return rows
    rows = [row for row in rows if any(row)]
    while len(rows) > 2 and _are_names(rows[0][:1]) and not any(rows[0][1:]):
        del rows[0]
    return rows if any(row[-1] for row in rows) else [row[:-1] for row in rows]


def _is_bare_triangle(rows: list[list[str]]) -> bool:
    """Whether the diagonal and one side of it are blank. The empty row and column are then a region's, not margins."""
    named_rows = not rows[0][0] or _are_names([row[0] for row in rows])
    for top, side in product(range(1 + any(rows[0])), range(1 + named_rows)):
        if all(len(row) - side == len(rows) - top for row in rows[top:]):
            filled = np.array([[bool(cell) for cell in row[side:]] for row in rows[top:]])
            if not (np.triu(filled).any() and np.tril(filled).any()):
                return True
    return False


def _number(cell: str) -> float | None:
    number = as_number(cell)
    return None if math.isnan(number) and not is_missing(cell.lstrip("+-")) else number


def _are_names(cells: Sequence[str]) -> bool:
    """Most of them, so that one mistyped number is reported and not taken for a name."""
    return 2 * sum(_number(cell) is None for cell in cells) > len(cells)


def _counts_up(cells: Sequence[str]) -> bool:
    return all(cell.isdecimal() for cell in cells) and all(int(a) < int(b) for a, b in pairwise(cells))
