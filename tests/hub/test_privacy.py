import getpass
import re
from pathlib import Path

import polars as pl
import pyarrow.parquet as pq
import pytest

import vqadata as vd
from vqadata.exporters.registry import EXPORTERS
from vqadata.hub.provenance import Redactor


class AnswerQuotingResults(vd.Results, frozen=True):
    answer: str

    def summary(self):
        return [self.answer]


def read_export_text(directory):
    """Return the contents of all files of an export as text, with Parquet decoded."""
    parts = []
    for path in sorted(directory.rglob("*.*")):
        if path.suffix == ".parquet":
            parts += [repr(pq.read_table(path).to_pylist()), repr(pq.read_metadata(path).metadata)]
        elif path.is_file():
            parts.append(path.read_text(errors="replace"))
    return "\n".join(parts)


@pytest.fixture
def clinic_dataset(demo, tmp_path):
    """A dataset whose ids, paths and custom columns identify patients, stored in a home directory."""
    directory = tmp_path / "home" / "alice"
    rows = []
    for index, image in enumerate(demo.pictures(f"scene{n:05}" for n in range(12))):
        patient = f"MRN{7700 + index // 2}"
        (path := directory / "scans" / patient / f"{index}.jpg").parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(image.read())
        rows.append(
            {
                "id": f"{patient}-{index}",
                "image": str(path),
                "question": "Is there a fracture?",
                "answer": "yes" if index % 3 else "no",
                "patient_id": patient.lower() if index % 2 else patient,
                "surname": "Okonkwo",
                "mask": str(directory / "masks" / f"{index}.png"),
                "view": "lateral",
            }
        )
    pl.DataFrame(rows).write_csv(directory / "MRN7700 and others.csv")
    return vd.split.iid(vd.load(directory / "MRN7700 and others.csv", images=directory))


@pytest.mark.parametrize("images", [True, False])
def test_no_patient_path_or_unnamed_column_is_published(clinic_dataset, images, tmp_path):
    manifest = vd.export(clinic_dataset, tmp_path / "hub", to="hub", columns="view,mask", images=images)
    assert manifest.left_out == ("surname",)
    assert "surname" in manifest.describe_omissions()[0]
    published = read_export_text(tmp_path / "hub").lower()
    assert "lateral" in published
    assert "'11.png'" in published
    for secret in ("mrn77", "okonkwo", "surname", "alice", str(tmp_path).lower()):
        assert secret not in published


def test_pseudonyms_keep_the_groups_and_do_not_depend_on_what_is_exported(clinic_dataset, tmp_path):
    vd.export(clinic_dataset, tmp_path / "all", to="hub", columns="mask")
    rows = pl.read_parquet(tmp_path / "all" / "data")
    groups = rows.group_by("patient_id").agg(pl.col("mask").sort())["mask"]
    assert sorted(groups.to_list()) == sorted(sorted([f"{n}.png", f"{n + 1}.png"]) for n in range(0, 12, 2))
    assert vd.load(tmp_path / "all").metadata.groups == ("patient_id",)
    vd.export(clinic_dataset, tmp_path / "test", to="hub", split="test", hide_answers="test")
    ids = ["question_id", "patient_id"]
    assert pl.read_parquet(tmp_path / "test" / "data")[ids].equals(rows.filter(split="test")[ids].sort(ids))


@pytest.mark.full
@pytest.mark.parametrize(
    "columns",
    [
        {"id": ["/home/alice/q/1", "/home/alice/q/2", "3"]},
        {"image_id": ["C:\\Users\\alice\\a\\1.jpg", "C:\\Users\\alice\\b\\1.jpg", None]},
        {"image_id": ["own:/home/alice/1.jpg", "2", "3"]},
        {"id": ["77001234_1", "a", "b"], "patient_id": [77001234, 5, 6]},
        {"image": ["mrn_77001234.png", "a.png", "b.png"], "patient_id": ["MRN-77001234", "x", "y"]},
        {"images": [["a.png", "77001234.png"], ["b.png"], ["c.png"]], "patient_id": [77001234, 5, 6]},
        {"image": ["../../alice/1.png", "s3://alice/2.png", "http://pacs.internal/alice/3.png"]},
        {"image": ["https://example.org/1.png?X-Amz-Signature=alice", "2.png", "3.png"]},
    ],
)
def test_one_leaking_id_replaces_all_ids(columns, tmp_path):
    data = vd.load(pl.DataFrame({"question": list("xyz"), "answer": "yes"} | columns))
    vd.export(data, tmp_path / "hub", to="hub", images=False)
    assert not re.search("alice|77001234", read_export_text(tmp_path / "hub"))
    assert vd.load(tmp_path / "hub").select(pl.col("question_id").n_unique()).item() == 3


def test_a_named_column_loses_home_directories_and_signed_urls(tmp_path):
    locations = [
        "/home/alice/scans/IM01",
        "https://example.org?token=alice",
        "https://example.org",
        "/c/en/x",
    ]
    vd.export(
        vd.load({"question": list("wxyz"), "location": locations}),
        tmp_path / "hub",
        to="hub",
        columns="location",
    )
    assert vd.load(tmp_path / "hub").select("location").to_series().to_list() == [
        "IM01",
        None,
        *locations[2:],
    ]


def test_a_source_named_after_the_user_is_not_published(tmp_path, monkeypatch):
    monkeypatch.setattr(getpass, "getuser", lambda: "alice")
    for name in ("alice_labels", "others"):
        (tmp_path / f"{name}.csv").write_text(f"id,question,answer\n1,{len(name)}?,yes\n")
    vd.export(vd.load(*tmp_path.glob("*.csv")), tmp_path / "hub", to="hub")
    assert "alice" not in read_export_text(tmp_path / "hub")


def test_a_directory_that_answers_one_of_each_images_questions_is_hidden(tmp_path):
    rows = [
        {"image": f"{finding}/1.png", "question": question, "answer": answer}
        for finding in ("pneumonia", "effusion")
        for question, answer in {"Finding?": finding, "View?": "frontal", "Organ?": "lung"}.items()
    ]
    vd.export(vd.load(rows, as_split="test"), tmp_path / "hub", to="hub", hide_answers="test")
    assert "pneumonia" not in read_export_text(tmp_path / "hub")


def test_the_column_that_the_metric_scores_is_published_by_default(tmp_path):
    rows = pl.DataFrame(
        {"question": ["the dog"], "answer": "[1, 2, 3, 4]", "box": [[1, 2, 3, 4]], "note": "x"}
    )
    assert vd.export(vd.load(rows).with_metadata(metric="iou"), tmp_path / "hub", to="hub").left_out == (
        "note",
    )


def test_columns_added_in_python_are_custom_columns(scenes, tmp_path):
    data = scenes.join(scenes.select("question_id", annotator=pl.lit("Okonkwo")))
    assert "annotator" in vd.export(data, tmp_path / "hub", to="hub", images=False).left_out
    assert "Okonkwo" not in read_export_text(tmp_path / "hub")
    again = vd.load(data, as_split="train")
    assert "annotator" in vd.export(again, tmp_path / "again", to="hub", images=False).left_out


def test_a_custom_column_is_omitted_even_if_a_step_added_one_of_that_name(scenes, tmp_path):
    data = vd.load(scenes, {"question": ["Q?"], "answer": ["x"], "template": ["Okonkwo"], "split": ["train"]})
    assert "template" in vd.export(data, tmp_path / "hub", to="hub", images=False).left_out


@pytest.mark.full
@pytest.mark.parametrize("to", [to for to in EXPORTERS if to != "lmms-eval"])
def test_an_export_is_the_same_whatever_the_hidden_answers_are(to, scenes, tmp_path):
    def with_test_answers(secret):
        secret_values = {
            "answer": secret,
            "answers": [secret] * 10,
            "answer_type": secret,
            "question_type": secret,
        }
        in_test = pl.col("split") == "test"
        data = scenes.with_columns(
            **{
                name: pl.when(in_test).then(pl.lit(value)).otherwise(name)
                for name, value in secret_values.items()
            },
            blind_score=pl.when(in_test).then(len(secret)),
            full_answer=pl.when(in_test).then(pl.lit(secret)),
        )
        return data.reporting(AnswerQuotingResults(secret))

    options = {"columns": "full_answer,blind_score"} if to == "hub" else {}
    for secret in ("zebra", "quagga"):
        vd.export(with_test_answers(secret), tmp_path / secret, to=to, hide_answers="test", **options)
    assert read_export_text(tmp_path / "zebra") == read_export_text(tmp_path / "quagga")


def test_a_hidden_split_keeps_its_questions_options_and_shown_columns(tmp_path):
    rows = {"question": ["What is it?", "What is that?"], "split": ["train", "test"], "hint": "An animal."}
    data = vd.load(
        pl.DataFrame(
            rows | {"choices": [["cat", "dog"]] * 2, "answer": "dog", "image": ["dog/1.jpg", "dog/2.jpg"]}
        )
    )
    vd.export(data, tmp_path / "hub", to="hub", hide_answers="test", show="hint", images=False)
    train, test = vd.load(tmp_path / "hub").to_polars().sort("split", descending=True).to_dicts()
    assert (train["answer"], train["correct_choice"]) == ("dog", 1)
    assert (test["answer"], test["correct_choice"], test["answers"]) == (None, None, [])
    assert (test["hint"], test["question_type"], sorted(test.pop("choices"))) == (
        "An animal.",
        "what is",
        ["cat", "dog"],
    )
    assert "dog" not in repr(test)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("/data/my set/q.json", "q.json"),
        ("coco=C:\\Users\\bob\\train2014", "coco=train2014"),
        ("/home/bob", "WITHHELD"),
        (f"/scratch/{getpass.getuser()}_images", "WITHHELD"),
        (str(Path.home()), "WITHHELD"),
        ("s3://our-bucket/q.json", "q.json"),
        ("http://10.0.0.7/q.json?key=1", "q.json"),
        ("https://pacs.clinic.internal:8443/q.json", "q.json"),
        ("https://me:secret@example.org/q.json?key=1", "https://example.org/q.json"),
        ("hf://datasets/a/b", "hf://datasets/a/b"),
        (
            "path LIKE '/mnt/x/a.jpg' AND answer_type = 'yes/no'",
            "path LIKE 'a.jpg' AND answer_type = 'yes/no'",
        ),
        ("surname <> 'Okonkwo'", "WITHHELD"),
    ],
)
def test_options_on_the_card_are_redacted(text, expected, scenes):
    assert Redactor(scenes, ["surname"]).redact(text) == expected


def test_a_report_has_no_patient_id_or_user_name(clinic_dataset, tmp_path):
    leaking = clinic_dataset.with_columns(split=pl.Series(["train", "test"] * 6))
    report = vd.audit(leaking, only="leakage")
    assert len(report.thumbnails) > 1
    assert report.to_html().count("<img") >= len(report.thumbnails)
    assert not re.search("mrn77|alice", (report.to_html() + repr(report.to_dict())).lower())


def test_vlmevalkit_has_no_patient_id_and_a_local_table_no_user_name(clinic_dataset, tmp_path):
    vd.export(clinic_dataset, tmp_path / "tsv", to="vlmevalkit")
    assert not re.search("mrn77|alice", read_export_text(tmp_path / "tsv").lower())
    vd.export(clinic_dataset, tmp_path / "csv", to="csv", columns="view")
    assert "alice" not in read_export_text(tmp_path / "csv")


def test_a_patient_number_in_a_path_needs_no_patient_column(tmp_path):
    vd.export(vd.load([{"question": "a?", "image": "patient00017/view1.jpg"}]), tmp_path / "hub", to="hub")
    assert "00017" not in read_export_text(tmp_path / "hub")


@pytest.mark.parametrize("patient_ids", [[17, 17], [None, None]])
def test_a_report_withholds_a_directory_named_after_a_short_patient_id(patient_ids):
    rows = {"question": ["a?", "b?"], "image": ["17/a.jpg"] * 2, "split": ["train", "test"]}
    report = vd.audit(vd.load(rows | {"patient_id": patient_ids}), only="leakage")
    assert ("17/a.jpg" in repr(report.to_dict())) == (patient_ids[0] is None)
