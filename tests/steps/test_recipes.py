import polars as pl
import pytest

import vqadata as vd
from tests.steps.factories import count_answers
from vqadata.text.normalise import normalised

WORD_SLICES = ["question_type", "keyword", "keyword-pair", "question_type+keyword"]


@pytest.fixture(params=["demo", pytest.param("sample", marks=pytest.mark.full)])
def source(request):
    return request.getfixturevalue(request.param)


def test_balanced_pairs(source):
    rows = vd.build("balanced-pairs", set={"source": source}).to_polars()
    pairs = rows.group_by("pair_id").agg(pl.len(), pl.col("question", "answer", "image_id").n_unique())
    assert len(pairs) > 100
    assert pairs.drop("pair_id").unique().rows() == [(2, 1, 2, 2)]


def test_gqa_ood(source):
    data = vd.build("gqa-ood", set={"source": source})
    counts = count_answers(data, "question_type", "head_tail")
    tails = {question_type: values for (question_type, label), values in counts.items() if label == "tail"}
    assert tails
    assert all(
        (
            max(values.values()) < min(counts[question_type, "head"].values())
            for question_type, values in tails.items()
        )
    )


def test_gqa_ood_on_its_own_release(real_data_directory):
    released = vd.load(real_data_directory / "gqa" / "ood")
    data = vd.build("gqa-ood", set={"source": released.with_columns(head_tail=pl.lit("?")), "max_entropy": 1})
    assert data.select("head_tail").equals(released.select("head_tail"))


def test_vqa_vs(source):
    slices = {} if "classes" in source.image_columns else {"slices": WORD_SLICES}
    data = vd.build("vqa-vs", set={"source": source, **slices})
    assert len(data.metadata.slices) == (4 if slices else 9)
    assert data.splits["test"] / len(data) == pytest.approx(0.25, abs=0.01)
    tails = data.select("split", *data.metadata.slices).unpivot(index="split").filter(value="tail")
    assert set(tails["split"]) == {"test"}
    assert tails["variable"].n_unique() >= 4


def test_c_vqa(source):
    data = vd.build("c-vqa", set={"source": source})
    train, test = (set(data.to_polars(split)["question", "answer"].rows()) for split in data.splits)
    assert not train & test
    assert data.results["known_concepts"] > 0.95


def test_unseen_answers(source):
    data = vd.build("unseen-answers", set={"source": source})
    train_answers = set(normalised(data.to_polars("train")["answers"].explode()))
    assert not train_answers & set(data.results["held_out"])
    assert data.results["pure_test"] > 0


@pytest.mark.full
@pytest.mark.parametrize("name", ["demo", "a-okvqa"])
def test_debias_benchmark(name, request):
    if name == "demo":
        source = vd.derive.choices(request.getfixturevalue("demo"))
    else:
        source = vd.load(
            request.getfixturevalue("real_data_directory") / "a_okvqa" / "aokvqa_v1p0_val.json.gz"
        )
    data = vd.build("debias-benchmark", set={"source": source})
    rotated = data.to_polars().filter(pl.len().over(pl.coalesce("rotation_of", "question_id")) == 4)
    assert len(rotated) > 0.3 * len(data)
    assert rotated["correct_choice"].value_counts()["count"].n_unique() == 1
    assert data.results["at_chance"]
