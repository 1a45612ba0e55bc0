import gzip
import json
from collections import Counter

import polars as pl
import pytest

import vqadata as vd
from tests.steps.factories import count_answers, get_question_ids, make_dataset, repeat_answers
from vqadata.errors import InputError
from vqadata.text.normalise import normalise_answer

pytestmark = pytest.mark.usefixtures("without_evaluation")


def count_labels(data, column="head_tail"):
    return Counter(data.select("answer", column).drop_nulls().rows())


def test_head_tail_reproduces_the_gqa_ood_release(real_data_directory):
    files = {
        label: real_data_directory / "gqa" / "ood" / f"ood_testdev_{label}.json.gz"
        for label in ("head", "tail")
    }
    data = vd.load(*files.values(), as_split="test")
    unlabelled = vd.load(data.select("question_id", "image_id", "question", "answer", "local_group"))
    result = vd.split.head_tail(unlabelled, max_entropy=1)
    for label, size in (("head", 1733), ("tail", 1063)):
        released = set(json.loads(gzip.decompress(files[label].read_bytes())))
        assert get_question_ids(result.where(pl.col("head_tail") == label)) == released
        assert len(released) == size


def test_only_skewed_groups_of_the_evaluation_splits_are_labelled():
    answers = (
        repeat_answers(red=12, blue=2, pink=1)
        + repeat_answers(yes=2, no=2) * 3
        + repeat_answers(red=9, blue=1)
    )
    data = make_dataset(
        answers,
        question_type=repeat_answers(colour=15, a=4, b=4, c=4) + ["colour"] * 10,
        split=repeat_answers(test=27, train=10),
    )
    result = vd.split.head_tail(data)
    assert count_labels(result) == {("red", "head"): 12, ("blue", "tail"): 2, ("pink", "tail"): 1}
    assert result.metadata.slices == ("head_tail",)
    assert result.splits == data.splits
    details = result.results["slices"]["head_tail"]["blind_score"]["details"]
    assert details["before"]["scores"]["prior"] == pytest.approx(100 * 12 / 27)
    assert details["after"]["scores"]["prior"] == 0
    assert vd.split.head_tail(data, as_splits=True).splits == {
        "train": 10,
        "test": 12,
        "test_head": 12,
        "test_tail": 3,
    }
    with pytest.raises(InputError, match="--max-entropy"):
        vd.split.head_tail(data, max_entropy=0.1)


def test_answer_exactly_at_the_threshold_is_head():
    result = vd.split.head_tail(make_dataset(repeat_answers(yes=6, no=4)), max_entropy=1)
    assert count_labels(result) == {("yes", "head"): 6, ("no", "tail"): 4}


def test_keywords_and_objects_are_the_best_predictors_of_the_answer():
    # Each question also has "color", and each image "wall", which predict the answer less well.
    answers = repeat_answers(yellow=8, green=2, blue=9, grey=1, white=9)
    things = repeat_answers(banana=10, sky=10, snow=9)
    data = make_dataset(answers, question=[f"What color is the {thing}?" for thing in things])
    classes = pl.DataFrame(
        {"image_id": list(map(str, range(29))), "classes": [["wall", thing] for thing in things]}
    )
    data = data.with_image_columns(classes)
    by = ["keyword", "object", "question_type+keyword-pair", "object-pair"]
    result = vd.split.head_tail(data, by=by, max_entropy=0.9)
    assert len(result.metadata.slices) == 4
    for column in result.metadata.slices:
        assert count_labels(result, column) == {
            ("yellow", "head"): 8,
            ("green", "tail"): 2,
            ("blue", "head"): 9,
            ("grey", "tail"): 1,
        }
    with pytest.raises(InputError, match="object classes of each image"):
        vd.split.head_tail(make_dataset(answers), by="object")
    with pytest.raises(InputError, match="Did you mean 'keyword'"):
        vd.split.head_tail(data, by="keywords")


@pytest.mark.full
def test_no_real_composition_is_in_both_train_and_test(sample):
    from nltk.stem import SnowballStemmer

    result = vd.split.compositional(sample)
    rows = result.select(
        "split", "answer", words=pl.col("question").str.to_lowercase().str.extract_all(r"[\w']+")
    )
    stemmer = SnowballStemmer("english")
    stem = {word: stemmer.stem(word) for word in rows["words"].explode().unique()}
    compositions = {"train": set(), "test": set()}
    for split, answer, words in rows.iter_rows():
        content = set(words) - {"a", "an", "the", "is", "are", "of", "this", "these", "in", "there", "what"}
        compositions[split].add((frozenset(map(stem.get, content)), normalise_answer(answer)))
    assert not compositions["train"] & compositions["test"]
    answers = count_answers(result, "split")
    assert (
        sum(count for answer, count in answers["test",].items() if answer in answers["train",])
        > 0.99 * result.splits["test"]
    )
    assert result.splits["test"] / len(sample) == pytest.approx(0.33, abs=0.005)
    assert all(abs(a - b) < 0.01 for a, b in result.results["answer_types"].values())


@pytest.mark.parametrize("seed", range(4))
def test_rewordings_and_rephrasings_stay_in_one_split(seed):
    things, colours = ["cone", "plate", "car", "kite"], ["red", "blue", "green"]
    templates = ["What color is the {}?", "What is the color of these {}s?", "Which hue has the {}?"]
    cases = [
        (template.format(thing), colour) for thing in things for colour in colours for template in templates
    ]
    questions, answers = zip(*cases, strict=True)
    data = make_dataset(
        answers,
        question=questions,
        rephrasing_of=[str(index - 1) if index % 3 == 2 else None for index in range(36)],
    )
    splits = vd.split.compositional(data, seed=seed).select("split").to_series().to_list()
    assert all(len(set(splits[index : index + 3])) == 1 for index in range(0, 36, 3))
    assert splits.count("test") == 12


def test_no_held_out_answer_is_among_the_real_references_of_train(sample):
    result = vd.split.unseen_answers(sample)
    held_out = set(result.results["held_out"])
    normalised_answers = {
        a: normalise_answer(a) for a in sample.select("answers").to_series().explode().unique()
    }
    rows = [
        (split, set(map(normalised_answers.get, references)), unseen)
        for split, references, unseen in result.select("split", "answers", "unseen").rows()
    ]
    train_answers = set().union(*(references for split, references, _ in rows if split == "train"))
    assert len(held_out) > 300
    assert not held_out & (train_answers | {"yes", "no", "2"})
    for split, references, unseen in rows:
        assert bool(references & held_out) == split.startswith("test")
        assert unseen == (
            ("mixed" if references & train_answers else "pure") if references & held_out else None
        )
    assert (
        result.results["pure_test"]
        == sum(split == "test" and unseen == "pure" for split, _, unseen in rows)
        > 500
    )
    images = {split: set(result.to_polars(split)["image_id"]) for split in result.splits}
    assert not images["train"] & images["validation"]
    assert not images["test"] & images["test_validation"]


def test_candidates_can_be_read_from_a_file(tmp_path):
    (tmp_path / "words.txt").write_bytes("\ufeffCat\r\n\r\nunicorn\r\n".encode())
    data = make_dataset(["cat", "dog", "dog", "dog"], answers=[["cat"], ["dog", "a cat"], ["dog"], ["dog"]])
    result = vd.split.unseen_answers(data, candidates=tmp_path / "words.txt", validation=0, test_validation=0)
    assert result.select("split", "unseen").rows() == [
        ("test", "pure"),
        ("test", "mixed"),
        *[("train", None)] * 2,
    ]
    with pytest.raises(InputError, match="No line of words"):
        vd.split.unseen_answers(make_dataset(["dog", "owl"]), candidates=tmp_path / "words.txt")


@pytest.mark.parametrize("method", ["compositional", "unseen_answers"])
def test_patients_are_separated_only_with_part_groups(method):
    data = make_dataset(repeat_answers(cat=3, dog=3), patient_id=list("ababab"))
    with pytest.raises(InputError, match="--part-groups"):
        getattr(vd.split, method)(data)
    assert getattr(vd.split, method)(data, part_groups=True).metadata.groups == ("patient_id",)
