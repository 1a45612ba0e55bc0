import polars as pl
import pytest

import vqadata as vd
from tests.annotate.scripted_workers import EMAILS, read_latest_sheet, write_sheet
from vqadata.formats.corrections import read_corrections

FLAG = "it cannot be answered from the picture"
# By question: the answers in the dataset, then the three responses of each stage.
CASES = {
    "Contradicted?": (["red"], ["no", "no", "yes"], ["Blue", "blue.", "blue"]),
    "contradicted": (["blue"], ["yes", "yes", "no"], None),
    "Disputed?": (list("wxyz"), [FLAG, FLAG, "yes"], None),
    "Marked?": (["2"], ["no", "no", "no"], ["3", "4", "5"]),
    "Repeated?": (["2"], ["no", "no", "no"], ["two", "2", "5"]),
    "Split?": (["2"], ["no", "yes", FLAG], None),
    "Options?": (["cat"], ["no", "no", "no"], ["(b)", "Dog", "z"]),
    "Fine?": (["yes"], None, None),
}


@pytest.fixture
def source(demo, tmp_path):
    data = demo.where(pl.int_range(pl.len()) < len(CASES))
    rows = data.with_columns(
        pl.Series("question", list(CASES)),
        pl.Series("answers", [answers for answers, *_ in CASES.values()]),
        pl.Series("answer", [answers[0] for answers, *_ in CASES.values()]),
        pl.Series("choices", [None] * 6 + [["cat", "dog"], None]),
        pl.Series("correct_choice", [None] * 6 + [0, None], pl.Int32),
        pl.Series("likely_label_error", [False] * 3 + [True] * 4 + [None]),
        pl.col("image_id").first(),
    )
    rows.save(tmp_path / "source")
    return tmp_path / "source"


def complete_stage(workdir, stage, field, case_index):
    rows = [
        task | {"problem" if value == FLAG else field: value, "worker": email}
        for task in read_latest_sheet(workdir, stage)
        for value, email in zip(CASES[task["question"].splitlines()[0]][case_index], EMAILS, strict=False)
    ]
    write_sheet(max(workdir.glob(f"tasks/*/{stage}.csv")), rows)


def test_review_yields_corrections_that_apply(source, workdir, cli):
    cli("annotate", "start", "review", source, "-o", workdir)
    assert len(read_latest_sheet(workdir, "check")) == len(CASES) - 1
    cli("annotate", "collect", workdir)
    assert read_corrections(workdir / "corrections.csv").is_empty()
    complete_stage(workdir, "check", "correct", 1)
    cli("annotate", "collect", workdir)
    assert "answer" not in read_latest_sheet(workdir, "answer")[0]
    complete_stage(workdir, "answer", "reply", 2)
    assert "7 of 7 finished" in cli("annotate", "collect", workdir).stdout

    assert vd.load(workdir / "dataset").select("review_outcome").to_series().to_list() == [
        "corrected", "confirmed", "unanswerable", "no agreed answer",
        "confirmed", "undecided", "corrected", None,
    ]  # fmt: skip
    corrected = vd.clean.corrections(vd.load(source), corrections=workdir / "corrections.csv")
    assert dict(corrected.select("question", "answer").rows()) == {
        "Contradicted?": "blue", "contradicted": "blue", "Repeated?": "2", "Split?": "2", "Options?": "dog",
        "Fine?": "yes",
    }  # fmt: skip
    assert corrected.dropped["reason"].to_list() == ["review: unanswerable", "review: no agreed answer"]


def test_dataset_without_suspected_rows_is_refused(source, workdir):
    with pytest.raises(vd.InputError, match="nothing to annotate: not suspected 1"):
        vd.annotate.start(vd.load(source).where(pl.col("question") == "Fine?"), "review", workdir)
