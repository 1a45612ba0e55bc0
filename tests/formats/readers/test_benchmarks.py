"""Benchmark readers: Hub copies, answer keys, groups, and layouts that only resemble a benchmark."""

import io
import json

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import vqadata as vd
from tests.formats.readers.benchmark_files import (
    BENCHMARK_FILES,
    BLINK_ROW,
    MME_ROWS,
    MMMU_ROW,
    NATURALBENCH_ROW,
)
from tests.formats.readers.sample_files import write_files
from vqadata.core.manifest import StepRecord
from vqadata.images.units import units
from vqadata.recipe.verify import replay_history

ROTATIONS = "index\tquestion\tA\tB\tanswer\tprediction\n" + "".join(
    f"{number}\tWhich is on crate {number}?\tx\ty\tA\tA\n"
    f"{1_000_000 + number}\tWhich is on crate {number}?\ty\tx\tB\t{'AB'[number % 2]}\n"
    for number in range(4)
)


@pytest.fixture
def load(tmp_path):
    """Write the files, and load each as an explicit source."""

    def load_files(files, **options):
        write_files(files, tmp_path)
        return vd.load(*(tmp_path / name for name in files), **options)

    return load_files


def get_column(data, name):
    return data.select(name).to_series().to_list()


def embed_image(shade):
    Image.new("L", (4, 4), shade).save(file := io.BytesIO(), "PNG")
    return {"bytes": file.getvalue(), "path": "image.png"}


HUB_COPIES = {
    "mme": (
        [row | {"image": embed_image(0)} for row in MME_ROWS],
        {"image_id": ["color/1.jpg"] * 2, "answer": ["Yes", "No"]},
    ),
    "mmbench": (
        [
            {"index": 1, "question": "Which?", "hint": "nan", "A": "x", "B": "y", "C": "nan", "D": "nan"}
            | {"answer": "B", "L2-category": "logic", "split": "dev", "image": embed_image(0)}
        ],
        {"choices": [["x", "y"]], "hint": [None], "split": ["validation"]},
    ),
    "mmmu": ([MMMU_ROW | {"image_1": embed_image(0), "image_2": embed_image(9)}], {"answer": ["B"]}),
    "blink": (
        [BLINK_ROW | {"image_1": embed_image(0), "image_2": embed_image(9)}],
        {"answer": ["B is closer"]},
    ),
    "naturalbench": (
        [NATURALBENCH_ROW | {"Image_0": embed_image(0), "Image_1": embed_image(9)}],
        {"correct_choice": [0, 1, 1, 0], "set_id": ["1"] * 4},
    ),
    "pope": (
        [
            {
                "id": str(number),
                "question_id": "1",
                "question": "Is there a cow in the image?",
                "answer": "no",
            }
            | {"image_source": "COCO_val2014_000000000042", "image": embed_image(0), "category": category}
            for number, category in enumerate(["random", "popular"])
        ],
        {"question_id": ["0", "1"], "category": ["random", "popular"]},
    ),
    "chartqa": (
        [{"type": "human_test", "question": "Highest?", "answer": "7", "image": embed_image(0)}],
        {"category": ["human"], "split": ["test"]},
    ),
    "mathvista": (
        [
            {"pid": "1", "question": "How tall?", "image": "images/1.jpg", "decoded_image": embed_image(0)}
            | {"choices": None, "precision": 1.0, "answer": "1.2", "question_type": "free_form"}
            | {"metadata": {"split": "testmini", "source": "x", "img_width": 4}}
        ],
        {"question_id": ["1"], "precision": [1], "source_dataset": ["x"], "split": ["testmini"]},
    ),
    "scienceqa": (
        [
            {"image": embed_image(0), "question": "Which?", "choices": ["x", "y"], "answer": 1}
            | {"hint": "", "lecture": "", "solution": ""}
        ],
        {"answer": ["y"], "split": ["test"]},
    ),
    "docvqa": (
        [{"questionId": "1", "question": "What?", "answers": ["jam"], "docId": 5, "image": embed_image(0)}],
        {"answer": ["jam"]},
    ),
    "vqa-hub": (
        [
            {"question_id": 42001, "image_id": 42, "question": "Red?", "image": embed_image(0)}
            | {"answers": [{"answer": "yes", "answer_id": 1}] * 10, "multiple_choice_answer": "yes"}
        ],
        {"image_id": ["42"]},
    ),
    "st-vqa-hub": (
        [
            {"question_id": 3, "question": "Brand?", "question_tokens": ["brand"], "image": embed_image(0)}
            | {"dataset": "icdar", "file_name": "1.jpg", "file_path": "icdar/1.jpg", "image_width": 4}
        ],
        {"image_id": ["icdar/1.jpg"]},
    ),
}


@pytest.mark.parametrize("name", HUB_COPIES)
def test_hub_copies_are_recognised_as_files_and_as_frames(name, tmp_path):
    records, expected = HUB_COPIES[name]
    (frame := pl.DataFrame(records)).write_parquet(path := tmp_path / "rows.parquet")
    for data in vd.load(path), vd.load(frame):
        assert data.metadata.formats == (name,)
        assert data.metadata.metric is not None
        assert {column: get_column(data, column) for column in expected} == expected
        assert set(get_column(data, "image_id")) <= {image.image_id for image in data.pictures()}


@pytest.mark.full
@pytest.mark.parametrize("name", BENCHMARK_FILES)
def test_an_export_of_a_benchmark_is_not_converted_again(name, tmp_path):
    data = vd.load(write_files(BENCHMARK_FILES[name], tmp_path / "files"))
    data.to_polars().write_ndjson(path := tmp_path / "export.jsonl")
    columns = ("question_id", "question", "answers", "split")
    if data.select("question").to_series().count():
        assert vd.load(path).select(*columns).equals(data.select(*columns))
    else:
        data.save(tmp_path / "saved")
        vd.verify(tmp_path / "saved", rebuild=True)


@pytest.mark.parametrize("columns", [None, {"question_id": "index"}, {"answer": "answer"}])
def test_rotations_in_a_result_sheet_are_one_split_group(load, tmp_path, columns):
    data = load({"results.tsv": ROTATIONS.encode()}, columns=columns)
    assert units(data).sizes.tolist() == [2] * 4
    score = vd.score(data, tmp_path / "results.tsv")
    assert (score.metric, score.overall, score.figures["accuracy"]) == ("circular", 50, 75)


def test_headers_in_another_case_give_the_same_rows(load):
    header, _, body = ROTATIONS.partition("\n")
    expected, actual = (
        load({"results.tsv": f"{each}\n{body}".encode()}) for each in (header, header.upper())
    )
    columns = ("question_id", "rotation_of", "answer", "split")
    assert actual.select(*columns).equals(expected.select(*columns))


def test_only_a_tsv_with_the_fields_of_vlmevalkit_defaults_to_test(load):
    text = "index,question,image,answer\n0,What?,a.jpg,jam\n"
    assert list(load({"rows.csv": text.encode()}).splits) == ["train"]
    assert list(load({"rows.tsv": text.replace(",", "\t").encode()}).splits) == ["test"]


def test_ids_that_restart_in_each_figure_become_composite(load):
    records = BENCHMARK_FILES["hallusionbench"]["rows.json"]
    records = [{name: value for name, value in each.items() if name != "subcategory"} for each in records]
    assert get_column(load({"rows.json": records}), "question_id") == ["VD_0_0_0", "VD_0_1_0"]


def test_a_history_of_the_first_reader_version_is_rebuilt_without_benchmark_readers(load):
    record = load({"results.tsv": ROTATIONS.encode()}).history[0]
    rebuilt = replay_history([StepRecord(record.name, record.options | {"reader_version": 1})])
    assert (rebuilt.metadata.formats, list(rebuilt.splits)) == (("table",), ["train"])


def test_labelled_captions_are_statements_without_the_credit_of_vsr(load):
    records = [{"image": "1.jpg", "caption": f"Statement {label}.", "label": label} for label in (1, 0)]
    data = load({"rows.json": records})
    assert (get_column(data, "answer"), data.metadata.formats) == (["yes", "no"], ("table",))


def test_captions_with_class_labels_stay_captions(load):
    records = [{"image": f"{label}.jpg", "caption": "A dog.", "label": label} for label in (0, 1, 2)]
    assert load({"rows.json": records}).metadata.formats == ("captions",)


def test_the_correct_caption_takes_both_positions(load):
    records = {
        str(index): {"filename": "1.jpg", "caption": f"true {index}", "negative_caption": f"false {index}"}
        for index in range(40)
    }
    data = load({"pairs.json": records})
    assert get_column(data, "answer") == [f"true {index}" for index in range(40)]
    assert 10 < sum(get_column(data, "correct_choice")) < 30


@pytest.mark.parametrize(
    "record",
    [
        {"question_id": 1, "question": "Is it red?", "answer": "yes", "category": "color"},
        {"question": "Highest?", "answer": "7", "type": "human_made"},
        {"id": "1", "question": "Which?", "options": ["x", "y"], "answer": "x", "subject": "Art"},
    ],
)
def test_a_table_with_only_the_field_names_of_a_benchmark_is_generic(load, record):
    for data in load({"rows.json": [record]}), vd.load([record]):
        assert (data.metadata.formats, list(data.splits)) == (("table",), ["train"])


@pytest.mark.parametrize(
    "files",
    [
        {"key.json": {"val_Maps_1": "(A)", "val_Maps_2": "(C)"}},
        {"key.json": {"val_Maps_1": {"ground_truth": "A"}, "val_Maps_2": {"ground_truth": "C"}}},
        {"key.csv": b"ID;Answer\nval_Maps_1;A\nval_Maps_2;C\n"},
    ],
)
def test_an_answer_key_alone_can_be_scored(load, files):
    assert vd.score(load(files), {"val_Maps_1": "(A)", "val_Maps_2": "(B)"}).overall == 50


def test_an_answer_key_labels_only_the_unlabelled_questions_of_another_source(load, caplog):
    questions = [
        {"id": "1", "question": "Which?", "options": ["x", "y"], "answer": None},
        {"id": "2", "question": "Which?", "options": ["x", "y"], "answer": "x"},
        {"id": "3", "question": "What?", "options": None, "answer": None},
        {"id": "4", "question": "What?", "options": None, "answer": None},
    ]
    data = load({"q.json": questions, "key.json": {"1": "B", "2": "B", "3": "jam", "9": "A"}})
    assert get_column(data, "answers") == [["y"], ["x"], ["jam"], []]
    assert "Skipped 1 answer" in caplog.text


def test_predictions_beside_an_answer_key_are_rejected(tmp_path):
    files = {"answers.json": {"val_Jigsaw_1": "(A)"}, "model.json": {"val_Jigsaw_1": "(B)"}}
    with pytest.raises(vd.InputError, match="both have an answer for the id 'val_Jigsaw_1'"):
        vd.load(write_files(files, tmp_path / "files"))


def test_a_table_with_an_unrecognised_question_column_is_not_an_answer_key(load):
    with pytest.raises(vd.InputError, match="--column question="):
        load({"answers.csv": b"id,prompt_text,answer\n1,Which?,x\n"})


def test_an_invalid_letter_is_an_error_unless_its_row_is_dropped(load):
    files = {"rows.json": [MMMU_ROW, MMMU_ROW | {"id": "validation_Music_2", "answer": "AB"}]}
    with pytest.raises(vd.InputError, match="record 2 has the answer 'AB'"):
        load(files)
    assert len(load(files, drop_invalid=True)) == 1


def test_llava_questions_get_pope_labels_by_image_and_object(load):
    def make_record(question_id, thing, word="image", **fields):
        text = f"Is there a {thing} in the {word}?"
        return {"question_id": question_id, "image": "COCO_val2014_000000000042.jpg", "text": text, **fields}

    questions = [make_record(7, "cow", "imange", category="random"), make_record(8, "hen", category="random")]
    labels = [make_record(1, "hen", label="no"), make_record(2, "cow", label="yes")]
    data = load({"llava.json": questions, "coco_pope_random.json": labels})
    assert data.select("question_id", "answer").rows() == [("7", "yes"), ("8", "no")]


def test_an_lmms_eval_log_gets_its_metric_and_categories_from_its_fields(load):
    record = {"doc_id": 0, "target": "100", "filtered_resps": ["104"], "relaxed_overall": 1.0}
    data = load({"samples.jsonl": record | {"doc": {"question": "Highest?", "type": "human_test"}}})
    assert (get_column(data, "question"), data.metadata.slices) == (["Highest?"], ("type",))
    assert vd.score(data, [record]).overall == 100


@given(data=st.data(), value=st.sampled_from([None, "", "[", "?", -1, 2.5, True, [], ["x"], {"a": 1}]))
def test_a_field_of_another_type_gives_no_traceback(tmp_path_factory, data, value):
    records = [MMMU_ROW, BLINK_ROW, NATURALBENCH_ROW, MME_ROWS[0]]
    records += [
        BENCHMARK_FILES[name][file] for name, file in (("vsr", "dev.jsonl"), ("mmmu-pro", "vision.jsonl"))
    ]
    record = data.draw(st.sampled_from(records))
    path = tmp_path_factory.mktemp("fuzz") / "rows.json"
    path.write_text(json.dumps([record | {data.draw(st.sampled_from(sorted(record))): value}]))
    try:
        assert len(vd.load(path)) >= 1
    except vd.InputError as error:
        assert "rows.json" in str(error)


def test_binary_labels_are_not_scored_as_counts():
    records = [{"id": label, "question": "The newt is near the lynx.", "label": label} for label in (0, 1)]
    assert "rmse" not in vd.score(vd.load(records), {"0": "1", "1": "1"}).figures
    counts = vd.load([record | {"question": "How many newts?"} for record in records])
    assert "rmse" in vd.score(counts, {"0": "1", "1": "1"}).figures
