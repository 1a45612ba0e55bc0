import io
import json
import zipfile
from datetime import date, timedelta

import numpy as np
import openpyxl
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from openpyxl.drawing.image import Image as SheetImage
from openpyxl.drawing.spreadsheet_drawing import AnchorMarker, OneCellAnchor
from PIL import Image

import vqadata as vd
from vqadata.formats.parsers.list_cells import parse_literal


def create_sheet(*rows):
    sheet = openpyxl.Workbook().active
    for row in rows:
        sheet.append(row)
    return sheet


@pytest.fixture
def load_sheet(tmp_path):
    def load(sheet, **options):
        sheet.parent.save(tmp_path / "q.xlsx")
        return vd.load(tmp_path / "q.xlsx", **options)

    return load


def test_class_labels_are_decoded_at_any_depth(tmp_path):
    label = {"_type": "ClassLabel", "names": ["cat", "dog"]}
    features = {
        "answers": {"_type": "List", "feature": label},
        "tags": [label],
        "objects": {"_type": "Sequence", "feature": {"name": label}},
    }
    columns = {"answers": [[0, 1, 1]], "tags": [[1]], "objects": [{"name": [0], "area": [1]}]}
    table = pa.table({"question": ["Which?"], **columns})
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    pq.write_table(table.replace_schema_metadata(metadata), tmp_path / "q.parquet")
    assert vd.load(tmp_path / "q.parquet").select(*columns).row(0) == (
        ["cat", "dog", "dog"], ["dog"], {"name": ["cat"], "area": [1]},
    )  # fmt: skip


def test_lists_as_numpy_prints_them():
    expected_by_cell = {
        str(np.array([2, 2, 10])): ["2", "2", "10"],
        str(np.array([-1.0, 2.5, np.nan])): ["-1", "2.5"],
        str(np.array([True, False])): ["true", "false"],
        str(list(np.array(["red", "it's"]))): ["red", "it's"],
        str([np.int64(2), np.True_]): ["2", "true"],
        repr(np.array(["a", "b c"], dtype=object)): ["a", "b c"],
        str(np.array(["a", np.nan], dtype=object)): ["a"],
        "[unknown word]": ["[unknown word]"],
    }
    data = vd.load({"question": list(expected_by_cell), "answers": list(expected_by_cell)})
    assert dict(data.select("question", "answers").rows()) == expected_by_cell


@pytest.mark.parametrize(
    "cells", [{"answers": str(np.arange(2000))}, {"answers": "['a' ... 'z']"}, {"choices": "[['a', 'b']]"}]
)
def test_elided_or_nested_list_is_rejected(cells):
    with pytest.raises(vd.InputError, match="not a complete list"):
        vd.load([{"question": "Q?", **cells}])


@given(st.lists(st.text(max_size=5), max_size=4), st.text("[]{}(),:'\"\\ 1a.-", max_size=20))
def test_printed_lists_round_trip_and_other_text_never_raises(items, text):
    assert parse_literal(repr(items)) == parse_literal(f"[{' '.join(map(repr, items))}]") == items
    assert isinstance(parse_literal(text), list | dict | str | int | float | None)


def test_interval_answer_is_not_a_list_of_references():
    data = vd.load({"question": ["P?", "Q?"], "answer": ["[0, 1]", "{1, 2}"]})
    assert data.select("answers").rows() == [(["[0, 1]"],), (["{1, 2}"],)]


def test_one_object_among_the_answers_is_rejected_until_the_column_is_mapped():
    cells = {"question": ["P?", "Q?"], "answer": ["jar", '{"text": ["cat"]}']}
    with pytest.raises(vd.InputError, match=r"record 2, are objects.*answer=answer\.FIELD"):
        vd.load(cells)
    assert (
        vd.load(cells, columns={"answer": "answer"}).select("answer").to_series().to_list() == cells["answer"]
    )


def test_trailing_nan_is_an_absent_choice_unless_it_is_correct():
    cells = {"A": ["x", "x"], "B": ["y", "y"], "C": ["nan", "nan"], "D": ["nan", "nan"], "answer": ["A", "C"]}
    data = vd.load({"question": ["P?", "Q?"], **cells})
    assert data.select("choices", "answer").rows() == [(["x", "y"], "x"), (["x", "y", "nan"], "nan")]


@pytest.mark.parametrize("instruction", ["", "\nAnswer with the letter."])
def test_last_inline_choice_may_have_several_lines(instruction):
    data = vd.load(
        [{"question": f"Which?\nA. x = 1\nprint(x)\nB. y = 2\nprint(y){instruction}", "answer": "B"}]
    )
    assert data.select("question", "answer").row(0) == (f"Which?{instruction}", "y = 2\nprint(y)")


def test_blank_split_is_rejected_unless_the_split_is_known(tmp_path):
    rows = pl.DataFrame({"question": ["P?", "Q?"], "split": ["test", " "]})
    rows.write_csv(tmp_path / "data.csv")
    rows.write_csv(tmp_path / "test.csv")
    with pytest.raises(vd.InputError, match="blank in 1 row, such as record 2"):
        vd.load(tmp_path / "data.csv")
    assert vd.load(tmp_path / "test.csv").splits == vd.load(rows, as_split="test").splits == {"test": 2}


def test_typed_text_is_recovered_from_a_workbook(load_sheet):
    cells_by_text = {
        "no\r\nentry": ("no_x000D_\nentry", "General"),
        "scan_x0041_": ("scan_x0041_", "General"),
        "1/3": (1 / 3, "# ?/?"),
        "-1 1/2": (-1.5, "#\\ ?/?"),
        "3/2": (1.5, "?/?"),
        "2/8": (0.25, "# ?/8"),
        "0.123": (0.123, "# ?/?"),
        "25:30": (timedelta(hours=25, minutes=30), "[h]:mm"),
        "2020-03-04": (date(2020, 3, 4), "m/d/yyyy"),
    }
    sheet = create_sheet(["question", "answer"])
    for number, (value, number_format) in enumerate(cells_by_text.values()):
        sheet.append([f"What is {number}?", value])
        sheet.cell(sheet.max_row, 2).number_format = number_format
    assert load_sheet(sheet).select("answer").to_series().to_list() == list(cells_by_text)


@pytest.mark.parametrize(
    ("header", "value", "number_format", "message"),
    [
        ("image", "#VALUE!", "General", "spreadsheet error #VALUE!"),
        ("patient_id", "#N/A", "General", "spreadsheet error #N/A"),
        ("answer", "=2+3", "General", "row 3, has a formula without a calculated value"),
        ("answer", date(2026, 1, 2), "d-mmm", "a date that Excel made"),
        ("answer", date(2026, 1, 1), "mmm-yy", "a date that Excel made"),
    ],
)
def test_unreadable_cell_is_rejected_or_dropped(load_sheet, header, value, number_format, message):
    sheet = create_sheet(["question", header, "note"], ["P?", "x", value], ["Q?", value])
    sheet["B3"].number_format = sheet["C2"].number_format = number_format
    with pytest.raises(vd.InputError, match=message):
        load_sheet(sheet)
    data = load_sheet(sheet, drop_invalid=True)
    assert (data.select("question", "note").rows(), len(data.dropped)) == ([("P?", str(value))], 1)


@pytest.mark.parametrize(("cached_value", "expected"), [("5", "5"), ("0", None)])
def test_cached_formula_value_is_read_unless_it_is_a_placeholder(tmp_path, cached_value, expected):
    create_sheet(["question", "answer"], ["P?", "x"], ["Q?", "=2+3"]).parent.save(content := io.BytesIO())
    with zipfile.ZipFile(content) as original, zipfile.ZipFile(tmp_path / "q.xlsx", "w") as rewritten:
        for name in original.namelist():
            rewritten.writestr(
                name,
                original.read(name)
                .replace(b"</f>", f"</f><v>{cached_value}</v>".encode())
                .replace(b"<v />", b"")
                .replace(b"<v></v>", b""),
            )
    data = vd.load(tmp_path / "q.xlsx", drop_invalid=True)
    assert dict(data.select("question", "answer").rows()).get("Q?") == expected


def add_image(sheet, colour, anchor):
    Image.new("RGB", (4, 4), colour).save(content := io.BytesIO(), "PNG")
    sheet.add_image(SheetImage(io.BytesIO(content.getvalue())), anchor)
    return content.getvalue()


def test_images_placed_in_a_sheet_belong_to_their_rows(load_sheet):
    sheet = create_sheet(["Title"], ["question", "image"], ["P?"], [], ["Q?"], ["R?"], ["S?"], ["T?"])
    add_image(sheet, "black", "B1")
    red = add_image(sheet, "red", "B3")
    blue = add_image(sheet, "blue", OneCellAnchor(AnchorMarker(col=1, row=3, rowOff=14 * 12_700)))
    green = add_image(sheet, "green", "B6")
    sheet.merge_cells("B6:B7")
    data = load_sheet(sheet)
    rows = data.questions.join(data.images, on="image_id", how="left").select("question", "bytes").collect()
    assert dict(rows.rows()) == {"P?": red, "Q?": blue, "R?": green, "S?": green, "T?": None}


def test_logo_beside_the_table_is_not_a_question_image(load_sheet):
    sheet = create_sheet(["question", "image"], ["P?", "a.png"], ["Q?", "b.png"])
    add_image(sheet, "red", "E2")
    assert "bytes" not in load_sheet(sheet).images.collect_schema()
