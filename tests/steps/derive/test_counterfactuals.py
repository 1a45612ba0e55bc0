import io
from dataclasses import replace

import polars as pl
import pytest
from PIL import Image

import vqadata as vd
from tests.steps.derive.english_oracle import Oracle


def get_counterfactual_rows(data):
    originals = data.select(
        counterfactual_of=pl.col("question_id"),
        original_question=pl.col("question"),
        original_answer=pl.col("answer"),
        image=pl.col("image_id"),
    )
    return data.to_polars().join(originals, on="counterfactual_of").sort("question_id")


@pytest.fixture(scope="module")
def masked(demo):
    return vd.derive.counterfactuals(demo)


def test_the_most_predictive_word_is_masked():
    colors = {"banana": "yellow", "sky": "blue", "grass": "green"}
    rows = [
        {
            "question": f"What color is the {size} {subject} {location}?",
            "answer": color,
            "image_id": size + subject + location,
        }
        for subject, color in colors.items()
        for size in ("big", "small", "old", "wet")
        for location in ("here", "outside", "today")
    ]
    counterfactuals = get_counterfactual_rows(vd.derive.counterfactuals(vd.load(rows), top=1))
    assert len(counterfactuals) == len(rows)
    for question, original_question, word, ruled_out, answers in counterfactuals.select(
        "question", "original_question", "masked", "ruled_out", "answers"
    ).rows():
        assert (question, ruled_out, answers) == (
            original_question.replace(word, "[MASK]"),
            [colors[word]],
            [],
        )


def test_masked_boxes_are_painted_and_the_rest_is_not(masked):
    images = dict(masked.images.select("image_id", "bytes").collect().rows())
    rows = get_counterfactual_rows(masked).filter(mask="objects").head(50)
    assert len(rows) == 50
    for new, old, boxes in rows.select("image_id", "image", "masked_boxes").rows():
        after, before = (Image.open(io.BytesIO(images[name])) for name in (new, old))
        for x, y, width, height in boxes:
            assert after.getpixel((x + width // 2, y + height // 2)) == pytest.approx((128,) * 3, abs=8)
        assert after.getpixel((100, 52)) == pytest.approx(before.getpixel((100, 52)), abs=25)


def test_boxes_are_scaled_to_a_resized_image(demo):
    halved = {}
    for image in demo.pictures(demo.select("image_id")["image_id"].head(40)):
        Image.open(io.BytesIO(image.read())).reduce(2).save(content := io.BytesIO(), "PNG")
        halved[image.image_id] = content.getvalue()
    data = demo.with_image_columns(pl.DataFrame({"image_id": list(halved), "bytes": list(halved.values())}))
    data = vd.derive.counterfactuals(data, mask="objects")
    image_id, boxes = get_counterfactual_rows(data).select("image_id", "masked_boxes").row(0)
    x, y, width, height = boxes[0]
    after = Image.open(io.BytesIO(next(data.pictures([image_id])).read()))
    assert after.getpixel(((x + width / 2) // 2, (y + height / 2) // 2)) == pytest.approx((128,) * 3, abs=12)


def test_new_answers_are_true_once_the_objects_are_gone(masked):
    scenes = dict(masked.images.select("image_id", "objects").collect().rows())
    rows = get_counterfactual_rows(masked).filter(pl.col("answer").is_not_null(), mask="objects")
    assert set(rows["answer"]) == {"no", "0"}
    for image, name, question, answer, original_answer in rows.select(
        "image", "masked", "question", "answer", "original_answer"
    ).rows():
        if " of the " not in question:
            remaining = [subject for subject in scenes[image] if subject["name"] != name]
            assert Oracle.from_boxes(remaining).compute_answer(question) == answer != original_answer


@pytest.mark.full
def test_counterfactuals_are_made_for_train_and_stay_with_their_original(demo, masked):
    assert set(
        get_counterfactual_rows(vd.derive.counterfactuals(vd.split.iid(demo), mask="word"))["split"]
    ) == {"train"}
    rows = vd.split.iid(masked).to_polars()
    pairs = rows.join(rows, left_on="counterfactual_of", right_on="question_id")
    assert pairs["answer"].count() > 100
    assert pairs["answer"].null_count() > 100
    assert (pairs["split"] == pairs["split_right"]).all()


def test_result_is_independent_of_row_order(demo, masked):
    reversed_data = replace(demo, questions=demo.questions.reverse(), images=demo.images.reverse())
    assert get_counterfactual_rows(vd.derive.counterfactuals(reversed_data)).equals(
        get_counterfactual_rows(masked)
    )


def test_words_are_masked_beyond_the_image_limit(demo, masked):
    limited = vd.derive.counterfactuals(demo, max_pictures=5)
    assert (limited.results["pictures"], len(limited)) == (5, len(masked))


@pytest.mark.parametrize(
    ("row", "options", "message"),
    [
        ({"question": "Is it red?"}, {}, "no labelled questions"),
        ({"question": "What is this?", "answer": "cat"}, {}, "Nothing can be masked"),
        ({"question": "Is it red?", "answer": "yes"}, {"mask": "objects"}, "objects need boxes"),
    ],
)
def test_unusable_input_is_explained(row, options, message):
    with pytest.raises(vd.InputError, match=message):
        vd.derive.counterfactuals(vd.load([row]), **options)


def test_a_masked_image_stays_with_its_source_after_the_original_row_is_dropped(masked):
    originals = masked.select("counterfactual_of").to_series().drop_nulls()
    data = masked.filter(~pl.col("question_id").is_in(originals.implode()))
    rows = vd.split.iid(data, seed=1).select(
        pl.col("split").str.strip_suffix("_unlabelled"),
        source=pl.col("image_id").str.replace(":masked-.*", ""),
    )
    assert rows.n_unique() == rows["source"].n_unique()
    assert data.select(pl.col("image_id").str.contains(":masked-").sum()).item() > 20
