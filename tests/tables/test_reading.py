import csv
import io
import math

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dcmm_monai.errors import UserError
from dcmm_monai.tables import as_number, as_quantity, is_missing, locate, read_table, reading

WORDS = st.text("ab7é0 ,;\t\"'|", min_size=1, max_size=6).map(lambda text: f"x{text}y")


def saved(folder, content, name="table.csv"):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


@given(
    rows=st.lists(st.tuples(WORDS, WORDS), min_size=1, max_size=5),
    separator=st.sampled_from(",;\t|"),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
    above=st.sampled_from([[], [["Study, 2024; final"]], [["Images", "", ""], []]]),
    header=st.sampled_from([("image", "patient_id"), (" IMAGE ", "Patient ID"), ("Image", "PatientId")]),
    mark=st.sampled_from(["", "\ufeff"]),
)
def test_a_table_reads_the_same_however_it_is_saved(tmp_path_factory, rows, separator, ending, above, header, mark):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator=ending).writerows([*above, header, ["", ""], *rows, []])
    table = read_table(saved(tmp_path_factory.mktemp("t"), mark + text.getvalue()), ["image"])
    assert [(row["image"], row["patient_id"]) for row in table.rows] == rows
    assert table.rows[0].line == len(above) + 3


@pytest.mark.parametrize("required", [[], ["id"]])
def test_decimal_commas_are_not_separators(tmp_path, required):
    table = read_table(saved(tmp_path, "Sizes\nid;a;b;c\n007;1,5;−2,5;3,5\n7;NA;;1,0\n"), required)
    assert [(row["id"], row.number("a"), row.number("b")) for row in table.rows] == [
        ("007", 1.5, -2.5),
        ("7", None, None),
    ]


def test_a_workbook_reads_as_it_is_shown(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet("data")
    for row in (["Title"], [], ["ID", "Size"], [7, 1.5], ["007", 2.0]):
        sheet.append(row)
    sheet["A4"].number_format = "0000"
    book.save(tmp_path / "t.xlsx")
    rows = read_table(tmp_path / "t.xlsx", ["id"]).rows
    assert [(row.line, *row.cells) for row in rows] == [(4, "0007", "1.5"), (5, "007", "2")]
    book.copy_worksheet(sheet)
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(UserError, match="sheets data, data Copy"):
        read_table(tmp_path / "t.xlsx", ["id"])


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("t.csv", "", "is empty"),
        ("t.csv", "image,size\n", "no rows"),
        ("t.csv", "image,size\na,1,5\n", "row 2: has 3 cells under 2 headers"),
        ("t.csv", 'image,size\n"a,1\nb,2\n', "quotation mark"),
        ("t.csv", "image,Image\na,b\n", "2 columns are named"),
        ("t.csv", "a.png,Jane Doe\n", "no column 'image'; a header row must name them$"),
        ("t.csv", b"image\n\x81\x8d\n", "not text in UTF-8"),
        ("t.tsv", 'image\tnote\na\t"\nb\tx\nc\t"\nd\tx\n', "line 2: a quotation mark .* down to line 4"),
        ("t.csv", 'image,note,size\na,x,1\nb,"big,1\nc,5",2\n', "line 3: a quotation mark"),
        ("t.xlsx", "image\na\n", "cannot be read as a workbook"),
        ("t.xls", "image\na\n", "cannot be read as a workbook"),
    ],
)
def test_an_unclear_table_is_refused_with_the_cause(tmp_path, name, content, cause):
    with pytest.raises(UserError, match=cause):
        read_table(saved(tmp_path, content, name), ["image"]).column("image")


def test_rows_are_limited(tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "MAX_ROWS", 3)
    assert len(read_table(saved(tmp_path, "a\n1\n2\n3\n\n\n")).rows) == 3
    with pytest.raises(UserError, match="limit of 3 rows"):
        read_table(saved(tmp_path, "a\n1\n2\n3\n4\n"))


def test_paths_from_other_systems_are_found(tmp_path):
    (tmp_path / "Scans").mkdir()
    file = saved(tmp_path / "Scans", "", "Zoe\u0308.JPG")
    assert locate(tmp_path, "scans\\Zoë.jpg").samefile(file)
    with pytest.raises(UserError, match="was not found"):
        locate(tmp_path, "scans/Zoe.jpg")


def test_a_remark_beside_a_workbooks_columns_is_no_fault(tmp_path):
    book = openpyxl.Workbook()
    for row in (["image", "label"], ["a.png", "x", None, "check again"], ["b.png", "y"]):
        book.active.append(row)
    book.save(tmp_path / "t.xlsx")
    assert read_table(tmp_path / "t.xlsx", ["image"]).column("label") == ["x", "y"]


@pytest.mark.parametrize("count", [1, 20, 2000])
@pytest.mark.parametrize(
    ("encoding", "word"),
    [
        *(("cp1252", word) for word in ("très sûr", "niño", "5 µm – x", "Ærø")),
        *((encoding, word) for encoding in ("utf-8", "utf-8-sig", "utf-16") for word in ("肺炎", "bénin", "Ã©")),
    ],
)
def test_text_is_decoded(tmp_path, encoding, word, count):
    labels = ["normal", word] * count
    text = "image,label\n" + "".join(f"img/{index:03}.png,{label}\n" for index, label in enumerate(labels))
    assert read_table(saved(tmp_path, text.encode(encoding)), ["image"]).column("label") == labels


def test_notes_of_several_lines_inches_and_a_row_of_totals_are_no_fault(tmp_path):
    text = 'image,size,note\na,1,"seen\nlarge, round, and pale"\nb,2,5" wide\nTotal,3,\n'
    assert read_table(saved(tmp_path, text), ["image"]).column("note") == ["seen\nlarge, round, and pale", '5" wide']


@pytest.mark.parametrize("place", [0, 1])
def test_a_data_dictionary_is_not_the_table(tmp_path, place):
    book = openpyxl.Workbook()
    for row in (["image", "label", "age"], ["a.png", "x", 40]):
        book.active.append(row)
    dictionary = book.create_sheet("Meanings", place)
    for row in (["Column", "Meaning"], ["image", "The file"], ["label", "The class"], ["age", "In years"]):
        dictionary.append(row)
    book.save(tmp_path / "t.xlsx")
    assert read_table(tmp_path / "t.xlsx", ["image"]).column("image") == ["a.png"]


def test_cells_that_hold_no_value():
    errors = ["#VALUE!", "#DIV/0!", "#NAME?", "#N/A", "#NV", "#¡VALOR!", "Err:502", "#####"]
    assert all(map(is_missing, ["", " NA", "n.a.", "<NA>", "Not  available", "not applicable", "Unknown", *errors]))
    assert not any(map(is_missing, ["none", "no", "0", "#3", "not circumscribed", "unknown primary", "+"]))


def test_numbers_with_bounds_units_and_thousands():
    ages = ["90", "90+", "90 +", "≥90", ">= 90", "90 or older", "090Y", "90,0 years", "90+ years"]
    assert set(map(as_quantity, ages)) == {90}
    assert 89 < as_quantity(">89") < 89.1 and 0.9 < as_quantity("<1") < 1
    assert all(math.isnan(as_quantity(text)) for text in ("adult", "40-49", "4a", "+", ""))
    assert set(map(as_number, ["1,030.25", "1.030,25", "1 030,25", "1030,25"])) == {1030.25}
    assert (as_number("1,030"), as_number("1,030,000")) == (1.03, 1_030_000)
