import gzip
import json
import random
import tarfile
import zipfile

import pytest

import vqadata as vd
from tests.factories import make_rows, make_vqa_records, write_json
from vqadata.formats.parsers import json_tables
from vqadata.text.question_types import VQA_PREFIXES, match_vqa_question_types


@pytest.fixture(autouse=True, params=[2**20, 3000], ids=["one block", "many blocks"])
def block_size(request, monkeypatch):
    monkeypatch.setattr(json_tables, "BLOCK_BYTES", request.param)
    monkeypatch.setattr(json_tables, "BLOCKS_PER_BATCH", 3)


@pytest.fixture
def records():
    return make_vqa_records(make_rows(40))


def add_header(key, records, split="train2014"):
    return {"info": {"questions": [1]}, "data_subtype": split, key: records, "data_type": "mscoco"}


def load_records(directory, questions, annotations):
    return vd.load(write_json(directory / "x.json", annotations), write_json(directory / "y.json", questions))


def assert_matches_records(data, questions, annotations):
    rows = {row["question_id"]: row for row in data.to_polars().iter_rows(named=True)}
    assert len(rows) == len(questions)
    for question in questions:
        row = rows[str(question["question_id"])]
        assert (row["question"], row["image_id"]) == (question["question"], str(question["image_id"]))
    for annotation in annotations:
        row = rows[str(annotation["question_id"])]
        assert row["answers"] == [answer["answer"] for answer in annotation["answers"]]
        assert row["answer_confidence"] == [answer["answer_confidence"] for answer in annotation["answers"]]
        assert row["answer"] == annotation["multiple_choice_answer"]


@pytest.mark.full
def test_real_sample_matches_the_parsed_json(real_data_directory, sample):
    with zipfile.ZipFile(real_data_directory / "vqa_v2" / "Val.zip") as archive:
        assert_matches_records(
            sample, *(json.loads(archive.read(f"Val/Val-{name}.json")) for name in ("Ques", "Ans"))
        )
    assert sample.splits == {"validation": 32_723}


def test_derived_question_types_are_the_official_ones(real_data_directory, sample):
    official_types = (
        (real_data_directory / "vqa_v2" / "question_types" / "mscoco_question_types.txt")
        .read_text()
        .splitlines()
    )
    assert {*VQA_PREFIXES, "none of the above"} == set(official_types)
    rows = sample.select("question", "question_type")
    assert match_vqa_question_types(rows["question"]).to_list() == rows["question_type"].to_list()


def test_join_is_by_id_and_the_header_names_the_split(tmp_path, records):
    questions, annotations = records
    random.Random(0).shuffle(annotations)
    data = load_records(
        tmp_path,
        add_header("questions", questions, "val2014"),
        add_header("annotations", annotations, "val2014"),
    )
    assert_matches_records(data, questions, annotations)
    assert list(data.splits) == ["validation"]


@pytest.mark.parametrize("container", ["gzip", "zip", "tar.gz", "directory"])
def test_archived_files_are_recognised_by_content(tmp_path, records, container):
    files = [write_json(tmp_path / "in" / name, value) for name, value in zip("ab", records, strict=True)]
    sources = [tmp_path / "bundle"]
    if container == "gzip":
        sources = files
        for file in files:
            file.write_bytes(gzip.compress(file.read_bytes()))
    elif container == "zip":
        with zipfile.ZipFile(sources[0], "w") as archive:
            for file in files:
                archive.write(file, f"../{file.name}")
            archive.writestr("README.txt", "About these files")
    elif container == "tar.gz":
        with tarfile.open(sources[0], "w:gz") as archive:
            archive.add(tmp_path / "in", "in")
    else:
        sources = [tmp_path / "in"]
    assert_matches_records(vd.load(*sources), *records)


def test_vqa_cp_takes_its_split_from_the_name_not_from_coco_split(tmp_path, records):
    for split, row_slice in {"train": slice(50), "test": slice(50, None)}.items():
        for kind, values in zip(("questions", "annotations"), records, strict=True):
            rows = [value | {"coco_split": "val2014"} for value in values[row_slice]]
            write_json(tmp_path / f"vqacp_v2_{split}_{kind}.json", rows)
    data = vd.load(tmp_path)
    assert_matches_records(data, *records)
    assert data.splits == {"train": 50, "test": len(records[0]) - 50}


def test_overlapping_test_splits_get_prefixes_and_no_answers(tmp_path, records):
    write_json(tmp_path / "a.json", add_header("questions", records[0], "test2015"))
    write_json(tmp_path / "b.json", add_header("questions", records[0][:5], "test-dev2015"))
    rows = vd.load(tmp_path).to_polars("test_dev")
    assert rows["question_id"][0] == "test_dev:1000"
    assert rows["original_question_id"][0] == "1000"
    assert rows["answers"].to_list() == [[]] * 5
    assert rows["answer"].null_count() == 5


def test_v1_open_ended_and_multiple_choice_files_give_each_question_once(tmp_path, records):
    questions, annotations = records
    choices = [
        q | {"multiple_choices": ["x", a["multiple_choice_answer"]]} for q, a in zip(*records, strict=True)
    ]
    files = [
        write_json(tmp_path / "MultipleChoice.json", add_header("questions", choices)),
        write_json(tmp_path / "annotations.json", add_header("annotations", annotations)),
    ]
    assert set(vd.load(*files).select("correct_choice").to_series()) == {1}
    assert_matches_records(
        vd.load(*files, write_json(tmp_path / "OpenEnded.json", add_header("questions", questions))), *records
    )


def test_edge_case_values_are_preserved(tmp_path, records):
    questions, annotations = records
    edge_values = ["None", "NA", "null", "007", '}, {"question_id": 1', "猫\n"]
    for annotation, answer in zip(annotations[20::9], edge_values, strict=False):
        annotation["multiple_choice_answer"] = annotation["answers"][3]["answer"] = answer
    for index, new_id in {30: "007", 31: 7, 32: "abc", 33: 2**70}.items():
        questions[index]["question_id"] = annotations[index]["question_id"] = new_id
    questions[-2]["question"] = '"}, {"question_id": 5, ' * 300
    annotations[40]["late_field"] = 2.5
    data = load_records(tmp_path, questions, annotations)
    assert_matches_records(data, questions, annotations)
    assert data.select("late_field").to_series().drop_nulls().to_list() == [2.5]


def test_a_second_top_level_list_is_not_read_as_records(tmp_path, records):
    questions, annotations = records
    document = add_header("questions", questions[:60]) | {"rejected": questions[60:] * 9}
    assert_matches_records(
        load_records(tmp_path, document, annotations[:60]), questions[:60], annotations[:60]
    )


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda q, a: q.append(q[3]), "Duplicate question_id"),
        (lambda q, a: a.append(a[3]), "Duplicate question_id"),
        (lambda q, a: q.pop(), "no question for 1 annotation"),
        (lambda q, a: a[5].update(image_id=999), "same question_id and image_id"),
        (lambda q, a: q[50].pop("question_id"), "record 51, has no question_id"),
        (lambda q, a: q.insert(70, 5), "where a record was expected"),
    ],
)
def test_bad_input_is_a_clear_error_and_nothing_is_written(tmp_path, cli, records, corrupt, message):
    corrupt(*records)
    files = [write_json(tmp_path / "in" / f"{n}.json", value) for n, value in enumerate(records)]
    assert message in cli("import", *files, "-o", tmp_path / "out", code=2).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["in"]


@pytest.mark.parametrize("is_compressed", [False, True])
@pytest.mark.parametrize("kept_fraction", [0.001, 0.3, 0.9999])
def test_truncated_files_are_rejected(tmp_path, records, is_compressed, kept_fraction):
    content = json.dumps(add_header("annotations", records[1])).encode()
    content = gzip.compress(content) if is_compressed else content
    (tmp_path / "partial.json").write_bytes(
        content[: int(len(content) * kept_fraction) + 2 * (kept_fraction < 0.1)]
    )
    write_json(tmp_path / "questions.json", records[0])
    for sources in ([tmp_path], tmp_path.iterdir()):
        with pytest.raises(vd.InputError, match=r"partial\.json.*truncated"):
            vd.load(*sources)


def test_pair_ids_are_set_on_both_questions_and_unknown_ids_are_rejected(tmp_path, records):
    write_json(tmp_path / "q.json", records[0])
    write_json(tmp_path / "p.json", [[2000, 1000]])
    paired = vd.load(tmp_path).select("question_id", "pair_id").drop_nulls()
    assert paired.rows() == [("1000", "1000+2000"), ("2000", "1000+2000")]
    write_json(tmp_path / "p.json", [[2000, 77]])
    with pytest.raises(vd.InputError, match="'77'"):
        vd.load(tmp_path)
