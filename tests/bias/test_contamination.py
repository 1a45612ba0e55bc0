import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import vqadata as vd
from tests.factories import write_json
from tests.images.image_factories import draw_chart
from vqadata.text.question_matching import compute_question_keys

SUFFIX = "\nAnswer the question using a single word or phrase."


def load_rows(images, questions, answer="mug"):
    return vd.load(pl.DataFrame({"image": images, "question": questions, "answer": answer}))


def audit_against(data, other):
    return vd.audit(data, only="leakage", against=other)


@pytest.mark.parametrize(("image_template", "suffix"), [("gqa/images/{}.jpg", ""), ("{}", SUFFIX)])
def test_contaminated_training_mix_fails_the_check(image_template, suffix, tmp_path, cli):
    questions = {f"n9000{n}": f"What is beside lamp {n}?" for n in range(4)}
    rows = pl.DataFrame({"image_id": list(questions), "question": list(questions.values()), "answer": "mug"})
    rows.write_csv(tmp_path / "bench.csv")
    reply = {"from": "gpt", "value": "mug"}
    mix = [
        {
            "id": key,
            "image": image_template.format(key),
            "conversations": [
                {"from": "human", "value": f"<image>\n{text}{suffix}"},
                reply,
            ],
        }
        for key, text in questions.items()
    ]
    mix_path = write_json(tmp_path / "mix.json", mix)
    result = cli(
        "audit", tmp_path / "bench.csv", "--against", mix_path, "--only", "leakage",
        "--fail-over", "against-pictures=0", "--fail-over", "against-questions=0",
        "--html", tmp_path / "a.html", code=1,
    )  # fmt: skip
    assert "against-pictures is 4" in result.stderr
    assert "against-questions is 4" in result.stderr


@pytest.mark.parametrize(
    ("name", "other_name", "expected"),
    [
        ("n235859", "data\\N235859.JPEG", "match"),
        ("003a8ae2ef43b901.jpg", "https://example.org/a/003a8ae2ef43b901.png?size=2", "match"),
        ("COCO_val2014_000000000042.jpg", "000000000042.jpg", "match"),
        ("VG_100K/42.jpg", "gqa/images/42.jpg", "match"),
        ("VG_100K/42.jpg", "coco/train2017/000000000042.jpg", "different"),
        ("7", "photos/007.png", "ambiguous"),
        ("a/img_00001.jpg", "b/img_00001.jpg", "ambiguous"),
        ("7.jpg", "70.jpg", "different"),
    ],
)
def test_image_names_match_across_forms(name, other_name, expected):
    result = audit_against(load_rows([name], "Who is it?"), load_rows([other_name], "Is it red?")).against
    assert (len(result.overlaps), result.doubtful_ids) == (expected == "match", expected == "ambiguous")


def test_repeated_file_names_are_compared_with_their_directories():
    names = [f"scan{n}/source.jpg" for n in range(10)]
    result = audit_against(
        load_rows(names[:6], "Is it CT?"), load_rows([f"x/{n}" for n in names[4:]], "Is it CT?")
    )
    assert result.against.overlaps[0].examples == [(name, f"x/{name}") for name in names[4:6]]


def test_questions_match_inside_templates_and_as_paraphrases():
    question = "What color is the man's car?"
    same = [
        question + SUFFIX,
        f"Question: {question} Short answer:",
        f"Hint: Be precise.\nBased on the image, {question.lower()}\nOptions:\n(A) red\n(B) blue\nPick one!",
        f"{question} A. red B. blue",
        f"Look closely. {question} Keep it brief.",
    ]
    paraphrases = [
        "Which colour is the car of the man?",
        "What is the color of the old man's car in this photo?",
    ]
    pairs = [
        *((question, text, "same") for text in same),
        *((question, text, "paraphrase") for text in paraphrases),
        ("Name the animal.", "Name the animal.\nBe brief.", "same"),
        ("这是什么颜色。", "这是什么颜色\nAnswer in Chinese.", "same"),
        (question, "What color is the man's hat?", None),
        ("Is the cat left of the dog?", "Is the dog left of the cat?", None),
        ("Is the big cat asleep?", "Isn't the big cat asleep?", None),
        ("Who is it? Be brief.", "Where is it? Be brief.", None),
    ]
    images = [f"n9000{n}" for n in range(len(pairs))]
    questions, other_questions, expected = map(list, zip(*pairs, strict=True))
    splits = [f"test_{n:02}" for n in range(len(pairs))]
    data = load_rows(images, questions).with_columns(split=splits)
    overlaps = audit_against(data, load_rows(images, other_questions)).against.overlaps
    assert [
        "paraphrase" if o.paraphrases else "same" if o.same_questions else None for o in overlaps
    ] == expected


def test_text_only_rows_match_on_question_and_options():
    def load_questions(*choices):
        return vd.load(
            [{"question": "Which of these is a metal?", "choices": c, "answer": c[0]} for c in choices]
        )

    data = load_questions(["iron", "wood"], ["gold", "salt"])
    (overlap,) = audit_against(data, load_questions(["Wood", "Iron"])).against.overlaps
    assert (overlap.pictures, overlap.rows, overlap.same_questions) == (0, 1, 1)


def test_limit_does_not_pass_on_images_that_could_not_be_compared():
    result = audit_against(load_rows(["a.jpg"], "Who?"), load_rows(["b.jpg"], "Who?"))
    for measure in ("against-pictures", "against-questions"):
        with pytest.raises(vd.InputError, match="Pass --images and --against-images"):
            result.over({measure: 0})
        assert result.over({measure: 1}) == []
    first, second = (load_rows([f"train2017/{n:012}.jpg"], "Who?") for n in (1, 2))
    assert audit_against(first, second).over({"against-pictures": 0}) == []


def test_limit_does_not_pass_without_an_image_column():
    with_images, text_only = load_rows(["a.jpg"], "Who?"), vd.load([{"question": "Who?", "answer": "x"}])
    for first, second in [(with_images, text_only), (text_only, with_images)]:
        with pytest.raises(vd.InputError, match="--column image"):
            audit_against(first, second).over({"against-questions": 0})
    assert audit_against(text_only, text_only).over({"against-questions": 0}) == []


def test_limit_within_a_dataset_does_not_pass_after_its_images_move(tmp_path):
    for name in ("a.png", "b.png"):
        draw_chart(1).save(tmp_path / name)
    rows = pl.DataFrame({"image": ["a.png", "b.png"], "question": "Who?", "split": ["train", "test"]})
    data = vd.load(rows, images=tmp_path)
    (tmp_path / "a.png").unlink()
    with pytest.raises(vd.InputError, match="new location"):
        vd.audit(data, only="leakage").over({"shared-pictures": 0})


@given(st.lists(st.none() | st.text("aA.?:\n (B)<>'。", max_size=30), max_size=5))
def test_any_prompt_has_valid_keys(prompts):
    keys = compute_question_keys(pl.Series(prompts, dtype=pl.String))
    assert all(prompts[index] for index in keys["prompt"])
    assert "" not in keys["text"]
