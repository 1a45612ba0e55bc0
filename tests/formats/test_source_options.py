import gzip
import json

import openpyxl
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import vqadata as vd


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def write_file(tmp_path):
    def write(name, content, encoding="utf-8"):
        (path := tmp_path / name).parent.mkdir(exist_ok=True)
        path.write_bytes((content if isinstance(content, str) else json.dumps(content)).encode(encoding))
        return path

    return write


@pytest.mark.parametrize(("encoding", "answer"), [("cp1252", "café"), ("utf-16", "café"), ("gbk", "咖啡")])
def test_encoding_applies_to_text_files_only(write_file, tmp_path, encoding, answer):
    path = write_file("data/train.csv", f"question;answer\nA?;{answer}\n", encoding)
    write_file("data/val.jsonl", f'{{"question": "B?", "answer": "{answer}"}}\n', encoding)
    write_file("data/README.md", "Ðata")
    pl.DataFrame({"question": ["C?"], "answer": [answer]}).write_parquet("data/test.parquet")
    assert vd.load("data", encoding=encoding).select("answer").rows() == [(answer,)] * 3
    (tmp_path / "q.csv.gz").write_bytes(gzip.compress(path.read_bytes()))
    assert vd.load("q.csv.gz", encoding=encoding).select("answer").item() == answer


@pytest.mark.parametrize(
    ("encoding", "message"), [("utf-99", "no encoding"), ("hex", "no encoding"), ("ascii", "not ascii text")]
)
def test_wrong_encoding_is_rejected(write_file, encoding, message):
    with pytest.raises(vd.InputError, match=message):
        vd.load(write_file("q.csv", "question\nCafé?\n"), encoding=encoding)


HEADERLESS_ROWS = [
    ["scan1", "plane", "Which plane, here?", "axial"],
    ["scan2", "organ", "Which organ?", "lung"],
]


@pytest.mark.parametrize("container", ["|", "\t", ";", ",", "xlsx", "json"])
def test_table_without_a_header_loads_by_position(write_file, container):
    if container == "xlsx":
        workbook = openpyxl.Workbook()
        for row in HEADERLESS_ROWS:
            workbook.active.append(row)
        workbook.save(path := "q.xlsx")
    elif container == "json":
        path = write_file("q.json", HEADERLESS_ROWS)
    else:
        frame = pl.DataFrame(HEADERLESS_ROWS, orient="row")
        path = write_file("q.txt", frame.write_csv(separator=container, include_header=False))
    data = vd.load(path, no_header=True, columns={"image_id": 1, "question": 3, "answer": "4", "id": "1+2"})
    assert data.select("image_id", "column_2", "question", "answer").rows() == list(
        map(tuple, HEADERLESS_ROWS)
    )
    assert data.select("question_id").rows() == [("scan1_plane",), ("scan2_organ",)]


@pytest.mark.parametrize(
    ("text", "columns", "message"),
    [
        ("A?,x\n", {"answer": 2}, "needs --column question=POSITION"),
        ("A?,x\n", {"question": 0}, "starting at 1"),
        ("A?,x\n", {"question": 1, "answer": 3}, "no column 'column_3'"),
        ("A, or B?;x\n", {"question": 1, "answer": 2}, "separator could be"),
    ],
)
def test_invalid_positions_are_rejected(write_file, text, columns, message):
    with pytest.raises(vd.InputError, match=message):
        vd.load(write_file("q.csv", text), no_header=True, columns=columns)


def test_composite_id_joins_its_parts_and_keeps_them(write_file):
    path = write_file("q.csv", "image_id,id,question\n1,1,A?\n1,2,B?\n2,1,C?\n")
    data = vd.load(path, columns={"question_id": "image_id+id"})
    assert data.select("question_id", "image_id", "id").rows() == [
        ("1_1", "1", "1"), ("1_2", "1", "2"), ("2_1", "2", "1"),
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("rows", "columns", "message"),
    [
        ("x,,A?", {"question_id": "a+b"}, "record 1 lacks a part"),
        ("x_y,z,A?\nx,y_z,B?", {"image_id": "a+b"}, "give the same image_id"),
        ("x,y,A?", {"answer": "a+b"}, "only an id"),
        ("x,y,A?", {"question_id": "a+c"}, r"no column 'a\+c'"),
        ("x,y,A?", {"answer": "a.text"}, "no column 'a.text'"),
        ("x,y,A?", {"task": "a.task"}, "nested field 'a.task'"),
    ],
)
def test_invalid_selector_is_rejected(write_file, rows, columns, message):
    with pytest.raises(vd.InputError, match=message):
        vd.load(write_file("q.csv", f"a,b,question\n{rows}\n"), columns=columns)


NESTED_RECORDS = [
    {"input": {"text": f"{task}?"}, "answer": {"text": ["x", "y"]}, "meta": {"task": task, "ids": [{"n": 7}]}}
    for task in ("ocr", "count")
]


@pytest.mark.parametrize("container", ["json", "jsonl", "parquet", "csv"])
def test_nested_fields_are_columns_and_groups(write_file, container):
    frame = pl.DataFrame(NESTED_RECORDS)
    if container == "csv":  # as pandas writes dicts
        frame = pl.DataFrame(
            [{key: str(value) for key, value in record.items()} for record in NESTED_RECORDS]
        )
    getattr(frame, "write_" + container.replace("jsonl", "ndjson"))(f"q.{container}")
    columns = {"question": "input.text", "answers": "answer.text", "task": "meta.task"}
    data = vd.load(f"q.{container}", columns=columns, groups="meta.ids.0.n")
    assert data.select("question", "answers", "task", "meta.ids.0.n").rows() == [
        ("ocr?", ["x", "y"], "ocr", 7),
        ("count?", ["x", "y"], "count", 7),
    ]
    assert data.metadata.groups == ("meta.ids.0.n",)


def test_drop_invalid_records_each_malformed_row(write_file):
    lines = [
        "id,question,answers,split",
        "1,A?,['x'],train",
        "2,Red, or blue?,['x'],train",
        '3,"B?,x,train',
        "4,C?,['x,train",
        "5,D?,x,",
        "6,E?,#REF!,test",
        "7,F?,x,test",
        "7,G?,x,test",
        "8,H?,x,test",
        "8,H?,x,test",
        ",,x,test",
        "9,I?",
    ]
    path = write_file("q.csv", "\n".join(lines))
    with pytest.raises(vd.InputError, match="--drop-invalid"):
        vd.load(path)
    data = vd.load(path, drop_invalid=True)
    assert data.select("question_id").rows() == [("1",), ("8",)]
    assert sorted(data.dropped.select("question_id", "reason").rows()) == [
        ("4", "answers is not a complete list of strings"),
        ("5", "the split is blank"),
        ("6", "answers is a spreadsheet error"),
        ("7", "different rows have its question_id"),
        ("7", "different rows have its question_id"),
        ("8", "it repeats another row"),
        ("q.csv, line 13", "too few cells"),
        ("q.csv, line 3", "too many cells"),
        ("q.csv, line 4", "a quoted cell is not closed correctly"),
        ("q.csv, record 9", "neither a question nor an image"),
    ]
    assert (data.history[0].rows_in, data.history[0].rows_out) == (len(lines) - 1, 2)


def test_drop_invalid_in_json_lines(write_file):
    records = [{"question": f"{key}?", "choices": ["x", "y"], "correct_choice": key} for key in (0, 5, 1)]
    path = write_file("q.jsonl", '{"question": \n' + "\n".join(map(json.dumps, records)) + "\n7\n")
    data = vd.load(path, drop_invalid=True)
    assert data.select("answer").rows() == [("x",), ("y",)]
    assert set(data.dropped["question_id"]) == {"q.jsonl, line 1", "q.jsonl, line 5", "q.jsonl, record 2"}


def test_drop_invalid_in_a_json_array(write_file):
    data = vd.load(write_file("q.json", [{"question": "A?"}, "note", None]), drop_invalid=True)
    assert (len(data), data.dropped["question_id"].to_list()) == (1, ["q.json, item 2", "q.json, item 3"])


def test_dropping_a_row_keeps_embedded_images_aligned():
    rows = {"question": ["A?", "B?", "C?"], "image": [b"a", b"b", b"c"], "split": ["train", None, "test"]}
    data = vd.load(rows, drop_invalid=True)
    joined = data.questions.join(data.images, on="image_id").select("question", "bytes").collect()
    assert dict(joined.rows()) == {"A?": b"a", "C?": b"c"}


def test_drop_invalid_does_not_drop_every_row():
    with pytest.raises(vd.InputError, match="No valid row is left"):
        vd.load({"question": ["A?"], "answers": ["['x"]}, drop_invalid=True)


@given(st.lists(st.text(",\"['x1 \n", max_size=8), max_size=6))
def test_drop_invalid_keeps_a_valid_first_row(tmp_path_factory, lines):
    path = tmp_path_factory.mktemp("fuzz") / "q.csv"
    path.write_text("\n".join(["question,answer", "A?,yes", *lines]))
    assert vd.load(path, drop_invalid=True).select("question", "answer").row(0) == ("A?", "yes")


@pytest.mark.parametrize("interface", ["command", "recipe"])
def test_rebuild_repeats_the_source_options(write_file, cli, interface):
    write_file("q.txt", 'a|1|Thé?|{"task": "t"}\nb|1\n', "cp1252")
    if interface == "command":
        columns = ["--column", "question=3", "--column", "question_id=1+2", "--column", "task=4.task"]
        cli("import", "q.txt", "--encoding", "cp1252", "--no-header", "--drop-invalid", *columns, "-o", "out")
    else:
        recipe = (
            "parameters: {lenient: false}\nsources: q.txt\nencoding: cp1252\nno_header: true\n"
            "drop_invalid: ${lenient}\ncolumns: {question: 3, question_id: 1+2, task: 4.task}\n"
        )
        cli("build", write_file("recipe.yaml", recipe), "--set", "lenient=true", "-o", "out")
    data = vd.load("out")
    assert (data.select("question_id", "question", "task").rows(), len(data.dropped)) == (
        [("a_1", "Thé?", "t")],
        1,
    )
    cli("verify", "out", "--rebuild")
