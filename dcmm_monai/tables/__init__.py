"""Reading users' tables and writing ours."""

from dcmm_monai.tables.paths import locate
from dcmm_monai.tables.reading import is_table, read_table
from dcmm_monai.tables.table import Row, Table
from dcmm_monai.tables.text import as_number, as_quantity, header_key, is_missing, read_text, spelling
from dcmm_monai.tables.written import read_written_table, write_table

__all__ = [
    "Row",
    "Table",
    "as_number",
    "as_quantity",
    "header_key",
    "is_missing",
    "is_table",
    "locate",
    "read_table",
    "read_text",
    "read_written_table",
    "spelling",
    "write_table",
]
