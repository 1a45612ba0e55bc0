import csv
import gzip
import json
import zipfile
from datetime import time

import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import vqadata as vd

COLUMNS = ["question_id", "image_id", "question", "answer"]
ROWS = [
    ("007", "1", "Which agent, of the three?", "007"),
    ("7", "1", 'Is the 5" nail bent; or not?', "None"),
    ("a", "2", "Which country code?", "NA"),
    ("b", "2", "Wie heißt\ndas?", "null"),
    ("c", "3", "How much?", "1.50"),
]
RECORDS = [dict(zip(COLUMNS, row, strict=True)) for row in ROWS]
FRAME = pl.DataFrame(RECORDS)


def load_rows(*sources, **options):
    return vd.load(*sources, **options).select(*COLUMNS).rows()


@pytest.fixture
def write_file(tmp_path):
    def write(content, name="questions.csv"):
        path = tmp_path / name
        content = content if isinstance(content, str | bytes) else json.dumps(content)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


def write_workbook(path, **sheets):
    workbook = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = workbook.create_sheet(title)
        for row in rows:
            sheet.append(row)
    workbook.save(path)
    return path


WRITERS = {
    "q.csv": FRAME.write_csv,
    "q.tsv": lambda path: FRAME.write_csv(path, separator="\t"),
    "q.json": FRAME.write_json,
    "q.jsonl": FRAME.write_ndjson,
    "cr.jsonl": lambda path: path.write_bytes(FRAME.write_ndjson().replace("\n", "\r").encode()),
    "lines.json": FRAME.write_ndjson,
    "q.parquet": FRAME.write_parquet,
    "q.arrow": FRAME.write_ipc,
    "stream.arrow": FRAME.write_ipc_stream,
    "q.xlsx": lambda path: write_workbook(path, Questions=[["My questions"], [], COLUMNS, *ROWS]),
    "q.csv.gz": lambda path: path.write_bytes(gzip.compress(FRAME.write_csv().encode())),
    "wrapped.json": lambda path: path.write_text(json.dumps({"licenses": [{"id": 1}] * 9, "data": RECORDS})),
    "by_column.json": lambda path: path.write_text(json.dumps(FRAME.to_dict(as_series=False))),
    "by_id.json": lambda path: path.write_text(
        json.dumps({row[0]: dict(zip(COLUMNS[1:], row[1:], strict=True)) for row in ROWS})
    ),
    **{
        f"{orient}.json": lambda path, orient=orient: pd.DataFrame(RECORDS).to_json(path, orient=orient)
        for orient in ("records", "index", "columns", "split", "table")
    },
}


@pytest.mark.full
@pytest.mark.parametrize("name", WRITERS)
def test_every_container_loads_the_same_rows_as_a_file_directory_or_archive(tmp_path, name):
    (directory := tmp_path / "directory").mkdir()
    WRITERS[name](directory / name)
    (directory / "README.md").write_text("| question | answer |\n|---|---|\n| a | b |\n")
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        archive.write(directory / name, name)
    assert load_rows(directory / name) == load_rows(directory) == load_rows(tmp_path / "all.zip") == ROWS


@pytest.mark.parametrize(
    "frame", [FRAME, FRAME.lazy(), RECORDS, pd.DataFrame(RECORDS), pa.Table.from_pylist(RECORDS)]
)
def test_in_memory_tables_load(frame):
    assert load_rows(frame) == ROWS


@pytest.mark.parametrize(
    ("preamble", "headers", "separator", "line_ending", "padding", "trailer"),
    [
        ("\ufeff", COLUMNS, ";", "\r\n", "", ""),
        ("", COLUMNS, "|", "\r", "", ""),
        ("", ["Question ID", "IMAGE-ID", " Question ", "Answer"], ",", "\n", "  ", ""),
        ("Questions\nby us, in May\n\n", COLUMNS, ",", "\n", "", "\n,,,\n  \n"),
        ("sep=;\n", COLUMNS, ";", "\n", "", "question_id;image_id;question;answer\n"),
    ],
)
def test_csv_dialect_preamble_and_padding_do_not_change_rows(
    tmp_path, preamble, headers, separator, line_ending, padding, trailer
):
    with (path := tmp_path / "q.csv").open("w", newline="", encoding="utf-8") as file:
        file.write(preamble)
        rows = [headers, *([padding + cell + padding for cell in row] for row in ROWS)]
        quoting = csv.QUOTE_ALL if line_ending == "\r" else csv.QUOTE_MINIMAL
        csv.writer(file, delimiter=separator, lineterminator=line_ending, quoting=quoting).writerows(rows)
        file.write(trailer)
    assert load_rows(path) == ROWS


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('question, answer\nWhat?, "red, white"\n', [("What?", "red, white")]),
        ('question,answer\nWhat?, "red"\n', [("What?", "red")]),
        ('question,answer\nA 5" nail?,yes\nA 6" nail?,no\n', [('A 5" nail?', "yes"), ('A 6" nail?', "no")]),
        ('question\tanswer\n"Stop" or what?\t"go"\n', [('"Stop" or what?', '"go"')]),
        (",question,answer,,\n,What?,'=1+1,,\n,Who?,'tis\n", [("What?", "=1+1"), ("Who?", "'tis")]),
        ("question\nRed, or blue?\n", [("Red, or blue?", None)]),
        ("question,answer\nWhat?,\n#1 is?,[unknown]\n", [("What?", None), ("#1 is?", "[unknown]")]),
        ("question,answer\nN?,2.0\nM?,\n", [("N?", "2"), ("M?", None)]),
        ("question,answer\n", []),
    ],
)
def test_irregular_csv_cells_are_parsed(write_file, text, expected):
    assert vd.load(write_file(text)).select("question", "answer").rows() == expected


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("q.csv", "question,answer,id\nA?,x,1\nB?,y", "line 3, has 2 cells.*truncated"),
        ("q.csv", 'question,answer\n"A\nB?",x\nRed, or blue?,y\n', "line 4, has 3 cells.*quotation marks"),
        ("q.csv", 'question,answer\nA?,"x\nB?,y\n', "line 2, has a quoted cell"),
        ("q.csv", "question,answer\nWie heißt das?,x\n".encode("cp1252"), "line 2, is not UTF-8"),
        ("q.csv", "question,answer\nA?,x\n".encode("utf-16"), "not UTF-8"),
        ("q.csv", "question,answer,answer\nA?,x,y\n", "several columns called 'answer'"),
        ("q.csv", "Frage,Antwort\nA?,x\n", "'Frage', 'Antwort'.*--column question="),
        ("q.csv", "id,question\n1,A?\n2,B?\n1,C?\n", "Duplicate question_id.*records 1 and 3"),
        ("q.csv", "question,answers\nA?,x; y\nB?,z; z\n", "are not lists.*--column answer=answers"),
        ("q.csv", "question,answers\nA?,x|y\nB?,z\nC?,z\n", "such as 'x.y', are not lists"),
        ("q.csv", 'question,answers\nA?,"x, x, y"\nB?,"y, z"\nC?,z\n', "are not lists"),
        ("q.csv", "question,ans0,ans1,label\nA?,x,y,1\n", "column 'label' are not among.*option_1"),
        (
            "q.csv",
            "question,answer,question 2,answer 2\nA?,x,B?,y\n",
            "'question 2' is an additional question",
        ),
        ("q.csv", "prompt,answer,image,caption\nA?,x,a.png,A cat\n", "--column question="),
        ("q.json", [{"question": "A?", "answers": ["x", "y"], "answer": "B"}], "name their column choices"),
        ("q.json", [{"question": "A?", "answers": {"text": ["x"]}}], "column 'answers'.*are objects"),
        ("q.json", [{"question": "A?", "image": {"path": "a.png"}}], "column 'image'.*are objects"),
        ("q.csv", "question,options,answer\nA?,x / y,x\n", "column 'options'.*are not lists"),
        ("q.csv", "question,answers\nA?,\"['x', 'y\"\n", "record 1.*not a complete list"),
        (
            "q.csv",
            "id,question\n1,A?\nTotal,\n",
            "record 2 has neither a question nor an image, only 'Total'",
        ),
        ("q.json", "// note\n" + json.dumps(RECORDS), "not JSON: it starts with '// note'"),
        ("q.json", json.dumps(RECORDS)[:-40], "truncated"),
        ("q.json", '{"1": {"question": "A?"}, "1": {"question": "B?"}}', "duplicate key"),
        ("q.jsonl", FRAME.write_ndjson()[:-20], "line 5"),
        ("q.parquet", b"PAR1" + bytes(40), "truncated or corrupt"),
        ("q.xls", b"\xd0\xcf\x11\xe0" + bytes(40), "legacy or encrypted Excel"),
    ],
)
def test_invalid_or_ambiguous_file_is_rejected_with_the_cause(write_file, name, content, message):
    with pytest.raises(vd.InputError, match=f"(?s){message}") as error_info:
        vd.load(write_file(content, name))
    assert name in str(error_info.value)


def test_json_ids_and_answers_become_lossless_strings(write_file):
    pairs = [(1, 2), ("x", "two"), (12345678901234567890, True), ("01", 2.5), (5, None)]
    records = [{"id": key, "question": "Q?", "answer": answer} for key, answer in pairs]
    assert vd.load(write_file(records, "q.json")).select("question_id", "answer").rows() == [
        ("1", "2"), ("x", "two"), ("12345678901234567890", "true"), ("01", "2.5"), ("5", None),
    ]  # fmt: skip


@pytest.mark.parametrize("empty_field", [{"answer": ""}, {"answers": ["", ""]}])
def test_empty_string_is_null(write_file, empty_field):
    data = vd.load(write_file([{"question": "Q?", "image": "", **empty_field}], "q.json"))
    assert data.select("image_id", "answer", "answers").rows() == [(None, None, [])]


def test_json_with_vqa_field_names_is_read_as_a_generic_table(write_file):
    record = {"question_id": 1, "image_id": 2}
    assert vd.load(write_file([record | {"question": "Q?", "set": "val"}], "q.json")).splits == {
        "validation": 1
    }
    answered = record | {"Question": "Q?", "answers": ["x"]}
    assert load_rows(write_file([answered], "q.json")) == [("1", "2", "Q?", "x")]


def test_python_values_keep_late_fields_indexes_and_mixed_types():
    records = [{"question": f"{number}?"} for number in range(200)] + [{"question": "Q?", "answer": "x"}]
    assert load_rows(records)[-1][2:] == ("Q?", "x")
    cells = {"qid": [1, "b", 3], "question": ["P?", "Q?", "R?"], "answer": [2, "yes", None]}
    expected = [("1", None, "P?", "2"), ("b", None, "Q?", "yes"), ("3", None, "R?", None)]
    assert load_rows(cells) == load_rows(pd.DataFrame(cells).set_index("qid")) == expected


def test_merged_cell_applies_to_every_row_it_spans(tmp_path):
    rows = [["Scans"], [], ["Question", "Image", "Patient"], ["P?", "a.png", "P1"], ["Q?"], ["R?", "b.png"]]
    workbook = openpyxl.load_workbook(path := write_workbook(tmp_path / "q.xlsx", Scans=rows))
    for cell_range in ("A1:C2", "B4:B5", "C4:C6"):
        workbook["Scans"].merge_cells(cell_range)
    workbook.save(path)
    assert vd.load(path).select("image_id", "Patient").rows() == [("a.png", "P1")] * 2 + [("b.png", "P1")]


def test_merged_cells_are_read_from_any_xml_serialisation(tmp_path):
    rows = [["question", "image"], ["P?", "a.png"], ["Q?"]]
    workbook = openpyxl.load_workbook(write_workbook(tmp_path / "original.xlsx", Scans=rows))
    workbook["Scans"].merge_cells("B2:B3")
    workbook.save(tmp_path / "original.xlsx")
    with (
        zipfile.ZipFile(tmp_path / "original.xlsx") as original,
        zipfile.ZipFile(tmp_path / "q.xlsx", "w") as rewritten,
    ):
        for name in original.namelist():
            rewritten.writestr(name, original.read(name).replace(b' ref="B2:B3"', b"\n ref='B2:B3'"))
    assert vd.load(tmp_path / "q.xlsx").select("image_id").rows() == [("a.png",), ("a.png",)]


def test_unmapped_headers_and_null_group_values_log_warnings(write_file, caplog):
    data = vd.load(write_file("question,Bild,Antwort,anon_patient_id\nA?,a.png,x,1\nB?,a.png,y,\n"))
    assert data.metadata.groups == ("anon_patient_id",)
    for message in (
        "'Antwort', pass --column answer=",
        "--column image=",
        "anon_patient_id is missing in 1 row,",
    ):
        assert message in caplog.text


def test_images_option_without_an_image_column_is_rejected(write_file, tmp_path):
    with pytest.raises(vd.InputError, match="--column image=HEADER"):
        vd.load(write_file("Scan file,Question\na.png,A?\n"), images=tmp_path)


def test_chat_reply_is_an_answer_key_only_with_lettered_choices(write_file):
    turns = [("Which?\nA. B\nB. C", "B"), ("Where?", '[{"box": [1, 2]}]')]
    conversations = [
        {"messages": [{"from": "human", "value": q}, {"from": "gpt", "value": a}]} for q, a in turns
    ]
    assert vd.load(write_file(conversations, "q.json")).select("answers").rows() == [
        (["C"],),
        (['[{"box": [1, 2]}]'],),
    ]


def test_sheet_titles_and_json_keys_become_splits(write_file, tmp_path):
    train_records = [{"question": f"Is this question {number} of many?"} for number in range(8000)]
    assert vd.load(write_file({"train": train_records, "val": RECORDS}, "q.json")).splits == {
        "train": 8000,
        "validation": 5,
    }
    workbook = write_workbook(
        tmp_path / "q.xlsx", Notes=[["x"]], Train=[COLUMNS, *ROWS], Test=[["question", "answer"], ["N?", 2.0]]
    )
    data = vd.load(workbook)
    assert data.splits == {"train": 5, "test": 1}
    assert data.to_polars("test")["answer"].to_list() == ["2"]


@pytest.mark.parametrize(
    "cells",
    [
        {"answers": [["it's", "2", "a, b"]]},
        {"answer": [["it's", "2", "a, b"]]},
        {"answers": ['["it\'s", "2", "a, b"]']},
        {"answers": ['["it\'s", 2, "a, b"]']},
        {"answer": ["[\"it's\", '2', 'a, b']"]},
        {"answers": ["[\"it's\" '2'\n 'a, b']"]},
        {"answers": [r"['it\'s' '2' 'a, b']"]},
        {"answers": [str([{"answer": text, "answer_id": 1} for text in ("it's", "2", "a, b")])]},
        {"Answer 10": ["a, b"], "Answer 1": ["it's"], "Answer 2": [2], "Answer 3": [None]},
        {"Answer": ["it's"], "Answer 2": [2], "Answer 3": ["a, b"]},
    ],
)
def test_every_list_encoding_gives_the_same_answers(cells):
    assert vd.load({"question": ["Q?"], **cells}).select("answers").item().to_list() == ["it's", "2", "a, b"]


CHOICES = [["cat", "dog", "None"], ["2", "1", "B"], ["x", "y", "z"]]


def load_correct_choices(columns=None, **cells):
    data = vd.load({"question": ["P?", "Q?", "R?"], **cells}, columns=columns)
    return data.select("correct_choice", "answer").rows()


@pytest.mark.parametrize(
    "options",
    [
        {"choices": CHOICES},
        {"options": list(map(str, CHOICES))},
        {"options": [dict(zip("ABC", row, strict=True)) for row in CHOICES]},
        dict(zip("ABC", zip(*CHOICES, strict=True), strict=True)),
        dict(zip(["Option 1", "Option 2", "Option 3"], zip(*CHOICES, strict=True), strict=True)),
    ],
)
@pytest.mark.parametrize(
    "key", [["A", "B", "C"], ["(a)", "(b)", "(c)"], [0, 1, 2], ["1", "2", "3"], ["Cat", "1", "C. z"]]
)
def test_the_key_may_be_a_letter_a_number_or_the_text(options, key):
    assert load_correct_choices(**options, answer=key) == [(0, "cat"), (1, "1"), (2, "z")]


def test_ambiguous_key_base_is_rejected_until_a_column_is_mapped():
    cells = {"choices": CHOICES, "label": [1, 2, 1]}
    with pytest.raises(vd.InputError, match=r"correct_choice=label.*choice_number=label"):
        load_correct_choices(**cells)
    assert load_correct_choices({"correct_choice": "label"}, **cells) == [(1, "dog"), (2, "B"), (1, "y")]
    assert load_correct_choices({"choice_number": "label"}, **cells) == [(0, "cat"), (1, "1"), (0, "x")]


def test_index_header_means_indices_even_if_choices_are_numbers():
    assert load_correct_choices(choices=[["2", "0", "1"]] * 3, answer_idx=[0, 1, 2]) == [
        (0, "2"),
        (1, "0"),
        (2, "1"),
    ]


def test_keys_with_empty_choices_open_ended_rows_and_withheld_answers():
    cells = {"A": ["x", None, "x"], "B": [None, None, "y"], "C": ["z", None, None]}
    assert load_correct_choices(**cells, answer=["C", "A", "?"]) == [(2, "z"), (None, "A"), (None, None)]
    with pytest.raises(vd.InputError, match="record 3 has 'C'"):
        load_correct_choices(**cells, answer=["C", "A", "C"])


def test_keys_mixed_with_reference_lists_and_an_index_column():
    cells = {"choices": [CHOICES[0], None, CHOICES[2]], "answer": ["B", '["u", "u", "v"]', "A"]}
    assert load_correct_choices(**cells, index=[3, 4, 5]) == [(1, "dog"), (None, "u"), (0, "x")]


def test_inline_choices_are_extracted_from_the_question():
    questions = [
        "Which?\nOptions: A: a cat, or two, B: a dog",
        "Which?\nA. x\nB. y\nGive the letter.",
        "Grade?",
    ]
    data = vd.load({"question": questions, "answer": ["A", "B", "A"]})
    assert data.select("question", "choices", "answer").rows() == [
        ("Which?", ["a cat, or two", "a dog"], "a cat, or two"),
        ("Which?\nGive the letter.", ["x", "y"], "y"),
        ("Grade?", None, "A"),
    ]


def test_mapped_header_is_required_in_only_one_file(write_file, caplog):
    files = write_file("Frage,Lösung\nA?,x\n", "train.csv"), write_file("frage\nB?\n", "test.csv")
    data = vd.load(*files, columns={"question": "Frage", "answer": "Lösung"})
    assert sorted(data.select("question", "answer", "split").rows()) == [
        ("A?", "x", "train"),
        ("B?", None, "test"),
    ]
    assert "no column 'Lösung'" in caplog.text
    with pytest.raises(vd.InputError, match="Did you mean 'Lösung'"):
        vd.load(*files, columns={"question": "Frage", "answer": "Losung"})


def test_passthrough_columns_get_lossless_dtypes(write_file):
    data = vd.load(
        write_file("question,age,code,weight,hard,video_id\nA?,31,007,0.5,TRUE,1\nB?,,12,2,false,2\n")
    )
    assert data.select("age", "code", "weight", "hard", "video_id").rows() == [
        (31, "007", 0.5, True, "1"),
        (None, "12", 2.0, False, "2"),
    ]
    assert data.metadata.groups == ("video_id",)
    assert vd.load(write_file('question,box\nA?,"[1, 2.5]"\n')).select("box").rows() == [([1, 2.5],)]
    assert vd.load({"question": ["A?"], "code": ["12"]}).select("code").item() == "12"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('[{"question": "Q?", "x": ' + "[" * 40 + "]" * 40 + "}]", "nested more than 16"),
        ('[{"question": "Q?"}, {"question": "Q?", "x": ' + "[" * 900 + "]" * 900 + "}]", "nested|recursion"),
        ('[{"question": "Q?", "x": ' + '{"a":' * 100_000, "recursion"),
        (json.dumps([{"question": "Q?", "answers": ["x" * 1_000_001]}]), "limit is 1,000,000"),
        (json.dumps([{"question": "Q?", f"k{n}": 1} for n in range(30_000)]), "limit is 1,000"),
    ],
    ids=range(5),
)
def test_input_beyond_a_limit_is_rejected(write_file, content, message):
    with pytest.raises(vd.InputError, match=message):
        vd.load(write_file(content, "q.json"))


@pytest.mark.parametrize("header", ["*", "^a.*$"])
def test_header_that_polars_treats_as_a_pattern_is_rejected(write_file, header):
    as_json = json.dumps([{"question": "Q?", header: "x"}])
    for file in (write_file(f"question,answer,{header}\nQ?,a,x\n"), write_file(as_json, "q.json")):
        with pytest.raises(vd.InputError, match="Rename it"):
            vd.load(file)


def test_multiple_correct_choices_are_rejected():
    with pytest.raises(vd.InputError, match="record 1 has several correct choices"):
        vd.load({"question": ["Q?"], "choices": [["cat", "dog", "hen"]], "answer": [["A", "C"]]})


def test_split_names_are_unicode_normalised():
    assert vd.load({"question": ["A?", "B?"], "split": ["\xe9val", "e\u0301val"]}).splits == {"\xe9val": 2}


def test_full_width_split_name_is_the_same_split():
    assert vd.load({"question": ["A?", "B?"], "split": ["test", "\uff54est"]}).splits == {"test": 2}


def test_excel_number_formats_are_applied(tmp_path):
    cells_by_text = {
        "10:30": (time(10, 30), "h:mm"),
        "9:05 PM": (time(21, 5), "h:mm AM/PM"),
        "08:00:15": (time(8, 0, 15), "hh:mm:ss"),
        "12.5%": (0.125, "0.00%"),
        "$5": (5, '"$"#,##0_);[Red]("$"#,##0)'),
        "50%": (50, "0\\%"),
        "25%": (0.25, "0%_)"),
        "$1.459": (1.459, '"$"0.000'),
        "-$5.00": (-5, "\\$#,##0.00"),
        "£2.50": (2.5, "[$£-809]#,##0.00"),
        "007": (7, "000"),
        "2.5": (2.5, "General"),
    }
    sheet = (workbook := openpyxl.Workbook()).active
    sheet.append(["question", "answer"])
    for number, (value, number_format) in enumerate(cells_by_text.values()):
        sheet.append([f"What is {number}?", value])
        sheet.cell(sheet.max_row, 2).number_format = number_format
    workbook.save(tmp_path / "typed.xlsx")
    assert vd.load(tmp_path / "typed.xlsx").select("answer").to_series().to_list() == list(cells_by_text)


def test_list_column_may_be_all_null_in_one_file(tmp_path):
    (tmp_path / "train.csv").write_text('question,tags\nA?,"[""x""]"\n')
    (tmp_path / "test.csv").write_text("question,tags\nB?,\n")
    assert dict(vd.load(tmp_path).select("question", "tags").rows()) == {"A?": ["x"], "B?": None}
