import base64
import csv
import json
from collections import Counter, defaultdict

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import vqadata as vd
from vqadata.text.normalise import normalise_answer

CORE_COLUMNS = ["question_id", "image_id", "question", "answers", "answer", "split"]
TYPE_COLUMNS = ["question_type", "answer_type"]
FIELDS = {
    **{
        to: [*CORE_COLUMNS, *TYPE_COLUMNS, "choices", "correct_choice"]
        for to in ("jsonl", "csv", "parquet", "hub", "vqa")
    },
    "vqa-cp": [*CORE_COLUMNS, *TYPE_COLUMNS, "choices", "correct_choice"],
    "llava": ["question_id", "image_id", "question", "answer", "split", "choices", "correct_choice"],
    "messages": ["question_id", "image_id", "question", "answer", "split", "choices", "correct_choice"],
    "vlmevalkit": ["question_id", "image_id", "question", "answers", "split", "choices", "correct_choice"],
}
EDGE_CASE_STRINGS = [
    "=1+1",
    "'=x",
    "-5",
    "007",
    "None",
    "null",
    "NA",
    "[1, 2]",
    'say "hi", then',
    "a\tb",
    "two\nlines",
    "é漢🙂",
    "x\\y",
    "B",
]
# Readers of delimited text trim cells, so no text here starts or ends with a space.
texts = st.sampled_from(EDGE_CASE_STRINGS) | st.text("ab,;'\"=1{}: ", min_size=1, max_size=8).map(
    lambda t: f"w{t}w"
)


@st.composite
def generate_datasets(draw):
    multiple_choice = draw(st.booleans())
    rows = []
    for index in range(draw(st.integers(1, 6))):
        split = draw(st.sampled_from(["train", "validation", "test_ood", "test_dev"]))
        row = {
            "question_id": str(index),
            "image_id": str(draw(st.integers(1, 3))),
            "question": draw(texts),
            "split": split,
        }
        labelled = split != "test_dev" and draw(st.integers(0, 4))
        if multiple_choice:
            row["choices"] = draw(
                st.lists(texts.filter(lambda t: "\n" not in t), min_size=2, max_size=4, unique=True)
            )
            row["correct_choice"] = draw(st.integers(0, len(row["choices"]) - 1)) if labelled else None
        else:
            row["answers"] = draw(st.lists(texts, min_size=1, max_size=4)) if labelled else []
        rows.append(row)
    return build_dataset(rows)


def build_dataset(rows):
    """Build a dataset without the table reader, whose type inference is under test."""
    from vqadata.formats.complete import completed

    questions = completed(pl.DataFrame(rows, infer_schema_length=None), "test")
    image_ids = pl.concat_list(pl.selectors.by_name("image_id", "image_ids", require_all=False))
    images = questions.select(image_id=image_ids.explode().drop_nulls().unique(maintain_order=True))
    return vd.Dataset(questions.lazy(), images.lazy())


def select_rows(data, fields):
    # VQA's files give a type only with an annotation.
    data = data.with_columns(question_type=pl.when(pl.col("answer").is_not_null()).then("question_type"))
    return data.select(*(name for name in fields if name in data.columns)).sort("question_id").to_dicts()


def read_json(path):
    return json.loads(path.read_text(encoding="utf-8"))


@pytest.mark.parametrize("to", FIELDS)
@settings(max_examples=6)
@given(data=generate_datasets())
def test_every_writer_reads_back_to_the_same_rows(to, data, tmp_path_factory):
    vd.export(data, directory := tmp_path_factory.mktemp("out") / "export", to=to)
    assert select_rows(vd.load(directory), FIELDS[to]) == select_rows(data, FIELDS[to])


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv", "a.parquet", "a.json", "a.tsv", "vqa", "vqa-cp"])
def test_embedded_images_are_exported_and_stay_linked_to_their_questions(name, demo, tmp_path):
    data = demo.where(pl.col("image_id") < "scene00004")
    vd.export(
        data,
        tmp_path / name,
        to={"a.json": "llava", "a.tsv": "vlmevalkit"}.get(name, name.removeprefix("a.")),
    )

    def list_question_images(data):
        content = {image.image_id: image.read() for image in data.pictures()}
        return sorted(
            (question, content[image_id]) for question, image_id in data.select("question", "image_id").rows()
        )

    assert list_question_images(vd.load(tmp_path / name)) == list_question_images(data)


def test_real_vqa_records_round_trip_unchanged(real_data_directory, tmp_path):
    source = real_data_directory / "vqa_v2" / "with_images"
    vd.export(vd.load(source), tmp_path / "out", to="vqa")
    for key in ("questions", "annotations"):
        exported, original = (
            read_json(next(directory.glob(f"*_{key}.json"))) for directory in (tmp_path / "out", source)
        )
        assert exported.keys() >= {"info", "task_type", "data_type", "data_subtype", "license"}
        assert {record["question_id"]: record for record in exported[key]} == {
            record["question_id"]: record for record in original[key]
        }


def test_vqa_cp_records_the_coco_directory_after_a_resplit(real_data_directory, tmp_path):
    data = vd.split.iid(vd.load(real_data_directory / "vqa_v2" / "with_images"))
    vd.export(data, tmp_path / "out", to="vqa-cp")
    for key in ("questions", "annotations"):
        records = read_json(tmp_path / "out" / f"vqacp_v2_test_{key}.json")
        assert Counter(record["coco_split"] for record in records) == {"train2014": data.splits["test"]}


def test_vqa_hashes_non_integer_ids_and_keeps_rephrasings_and_pairs(tmp_path):
    row = {"image_id": "cat.jpg", "question": "Why?", "answer": "no"}
    data = build_dataset(
        [
            row | {"question_id": "7", "pair_id": "p"},
            row | {"question_id": "007", "pair_id": "p"},
            row | {"question_id": "again", "rephrasing_of": "007", "pair_id": "alone"},
        ]
    )
    vd.export(data, tmp_path / "all", to="vqa")
    seven, padded, rephrasing = read_json(next(tmp_path.glob("all/*_questions.json")))["questions"]
    assert seven["question_id"] == 7
    assert not seven.keys() & {"rephrasing_of", "source_id"}
    assert padded["source_id"] == "007"
    assert padded["question_id"] not in (7, "007")
    assert rephrasing["rephrasing_of"] == padded["question_id"]
    assert read_json(next(tmp_path.glob("all/*_pairs.json"))) == [[7, padded["question_id"]]]
    assert vd.load(tmp_path / "all").select(pl.col("pair_id", "rephrasing_of").count()).row(0) == (2, 1)
    vd.export(data.where(pl.col("question_id") == "007"), tmp_path / "part", to="vqa")
    assert read_json(next(tmp_path.glob("part/*_questions.json")))["questions"] == [padded]


def test_vqa_restores_the_ids_that_were_prefixed_to_tell_splits_apart(tmp_path):
    rows = pl.DataFrame({"question_id": 0, "image_id": 1, "question": "Why?", "split": ["train", "test"]})
    vd.export(vd.load(rows), tmp_path / "out", to="vqa")
    assert [read_json(path)["questions"][0]["question_id"] for path in tmp_path.glob("out/v2*")] == [0, 0]


def test_llava_has_a_placeholder_for_each_image(tmp_path):
    row = {"question": "Which?", "answer": "this"}
    data = build_dataset(
        [row | {"question_id": str(n), "image_ids": ["a.jpg", "b.jpg"][:n]} for n in range(3)]
    )
    with pytest.raises(vd.InputError, match="one image per record"):
        vd.export(data, tmp_path / "chat.json", to="llava")
    vd.export(data, tmp_path / "chat.json", to="llava-next")
    records = read_json(tmp_path / "chat.json")
    assert [record.get("image", "absent") for record in records] == ["absent", "a.jpg", ["a.jpg", "b.jpg"]]
    assert [record["conversations"][0]["value"].count("<image>") for record in records] == [0, 1, 2]
    with pytest.raises(vd.InputError, match="multiple images"):
        vd.export(data, tmp_path / "native", to="vqa")
    assert not (tmp_path / "native").exists()


def test_vlmevalkit_holds_each_image_once(demo, tmp_path):
    data = demo.where(pl.col("image_id") < "scene00003")
    vd.export(data, tmp_path / "set.tsv", to="vlmevalkit")
    rows = {
        row["index"]: row
        for row in pl.read_csv(tmp_path / "set.tsv", separator="\t", infer_schema=False).to_dicts()
    }
    assert sum(len(row["image"]) > 64 for row in rows.values()) == 3 < len(rows)
    content = {image.image_id: image.read() for image in data.pictures()}
    for row in rows.values():
        assert base64.b64decode(rows.get(row["image"], row)["image"]) == content[row["image_id"]]


@pytest.mark.parametrize(("to", "name", "separator"), [("csv", "a.csv", ","), ("vlmevalkit", "a.tsv", "\t")])
def test_no_cell_or_header_starts_a_formula(to, name, separator, tmp_path):
    data = build_dataset(
        [{"question_id": "@id", "image_id": "+x", "question": "=A1", "answer": "-2+3", "=note": "=B2"}]
    )
    vd.export(data, tmp_path / name, to=to)
    cells = [
        cell
        for row in csv.reader((tmp_path / name).read_text().splitlines(), delimiter=separator)
        for cell in row
    ]
    assert ("'=A1" if to == "csv" else "\N{NO-BREAK SPACE}=A1") in cells
    assert not any(cell.startswith(tuple("=+-@")) for cell in cells)


def test_training_files_equal_an_independent_calculation_on_train_only(sample, tmp_path):
    data = vd.split.iid(sample.where(pl.col("image_id").str.ends_with("7")))
    vd.export(data, tmp_path / "out", to="training", min_count=3)
    labels = read_json(tmp_path / "out" / "label2ans.json")
    assert read_json(tmp_path / "out" / "ans2label.json") == {answer: n for n, answer in enumerate(labels)}
    train = data.to_polars("train")
    assert set(labels) == {
        answer for answer, count in Counter(map(normalise_answer, train["answer"])).items() if count >= 3
    }
    totals = defaultdict(Counter)
    for split in data.splits:
        records = read_json(tmp_path / "out" / f"{split}_target.json")
        for record, row in zip(records, data.to_polars(split).to_dicts(), strict=True):
            votes = Counter(map(normalise_answer, row["answers"]))
            expected = {
                labels.index(answer): min(1, 0.3 * count)
                for answer, count in votes.items()
                if answer in labels
            }
            assert record["question_id"] == int(row["question_id"])
            assert dict(zip(record["labels"], record["scores"], strict=True)) == pytest.approx(expected)
            totals[row["question_type"]].update(expected if split == "train" else {})
    priors = read_json(tmp_path / "out" / "type_priors.json")
    for question_type, size in Counter(train["question_type"]).items():
        assert priors.pop(question_type) == pytest.approx(
            [totals[question_type][n] / size for n in range(len(labels))], abs=1e-8
        )
    assert not priors


def test_training_scores_a_single_reference_fully_and_explains_an_empty_vocabulary(tmp_path):
    data = build_dataset([{"question_id": "1", "question": "Why?", "answer": "Two"}])
    with pytest.raises(vd.InputError, match="--min-count"):
        vd.export(data, tmp_path / "out", to="training")
    vd.export(data, tmp_path / "out", to="training", min_count=1)
    assert read_json(tmp_path / "out" / "label2ans.json") == ["2"]
    assert read_json(tmp_path / "out" / "train_target.json")[0]["scores"] == [1]


def test_training_scores_equal_the_vqa_accuracy_for_any_reference_count(tmp_path):
    row = {"question_id": "1", "question": "Why?", "answers": ["a", "a", "a", "b", "b"]}
    data = build_dataset([row, row | {"question_id": "2", "answers": ["b"] * 5}])
    vd.export(data, tmp_path / "out", to="training", min_count=1)
    assert read_json(tmp_path / "out" / "label2ans.json") == ["a", "b"]
    # Leave-one-out means of min(1, matches / 3): (3 * 2/3 + 2 * 1) / 5 and (2 * 1/3 + 3 * 2/3) / 5.
    assert read_json(tmp_path / "out" / "train_target.json")[0]["scores"] == [0.8, 0.533333]


def test_vqa_exports_warn_of_few_references_and_inferred_coco_splits(tmp_path, cli, sample):
    pl.DataFrame({"image_id": [1], "question": ["Is it?"], "answer": ["yes"]}).write_csv(tmp_path / "one.csv")
    assert (
        "under 4 references"
        in cli("export", tmp_path / "one.csv", "--to", "vqa", "-o", tmp_path / "a").stderr
    )
    sample.where(pl.int_range(pl.len()) < 20).save(tmp_path / "sample")
    output = cli("export", tmp_path / "sample", "--to", "vqa-cp", "-o", tmp_path / "b").stderr
    assert "coco_split is inferred" in output
    assert "references" not in output
