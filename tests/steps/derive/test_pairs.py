import json
import random
from itertools import combinations

import networkx as nx
import numpy as np
import polars as pl
import pytest

import vqadata as vd
from tests.steps.factories import get_question_ids, make_dataset, repeat_answers
from vqadata.baselines import question_only
from vqadata.errors import InputError
from vqadata.metrics.scorer import score_rows
from vqadata.steps.derive.pairs.maximum_matching import UNPAIRED, find_maximum_matching
from vqadata.text.spelling import compute_spelling_keys


def list_pairs(data):
    groups = data.select("pair_id", "question_id").drop_nulls().group_by("pair_id").agg("question_id")
    return sorted(tuple(sorted(members)) for members in groups["question_id"])


@pytest.mark.parametrize("with_vectors", [False, True])
def test_the_matching_is_as_large_as_networkx_finds(with_vectors):
    rng = random.Random(0)
    for trial in range(400):
        size, density = rng.randint(1, 24), rng.choice([0.08, 0.15, 0.25, 0.6])
        graph = nx.gnp_random_graph(size, density, seed=trial)
        tags = [[] for _ in range(size)]
        for tag, (a, b) in enumerate(nx.non_edges(graph)):
            tags[a].append(tag)
            tags[b].append(tag)
        vectors = np.random.default_rng(trial).integers(-2, 3, (size, 3)).astype(np.float32)
        mates = find_maximum_matching(tags, vectors if with_vectors else None)
        paired = [(a, b) for a, b in enumerate(mates) if b != UNPAIRED]
        assert all(mates[b] == a for a, b in paired)
        assert all(graph.has_edge(a, b) for a, b in paired)
        assert len(paired) == 2 * len(nx.max_weight_matching(graph, maxcardinality=True))


def test_a_large_group_pairs_every_row_when_one_answer_has_half():
    assert (
        vd.derive.pairs(make_dataset(repeat_answers(red=2000, green=1000, blue=1000))).results["pairs"]
        == 2000
    )


@pytest.mark.full
def test_similar_images_are_paired_unless_that_reduces_the_pair_count():
    def mine_pairs(answers):
        vectors = [[1.0, 0.0], [0.0, 1.0], [0.1, 1.0], [1.0, 0.2]]
        images = pl.DataFrame({"image_id": list("0123"), "embedding": vectors})
        data = make_dataset(answers).with_image_columns(images)
        return [list_pairs(vd.derive.pairs(data, seed=seed)) for seed in range(4)]

    assert mine_pairs(["red", "red", "blue", "blue"]) == [[("0", "3"), ("1", "2")]] * 4
    assert all(
        len(pairs) == 2 and ("1", "2") not in pairs for pairs in mine_pairs(["red", "green", "blue", "red"])
    )


SPELLINGS = """grey=Gray|t-shirt=tshirt|hot dog=hotdogs|two=2|doughnut=donuts|black and white=white, black|
giraffe=girrafe|the colour=color|theatre=theater|men=man|mcdonald's=mcdonalds|
-5=5|yes.=Yes|hot tub=hottub|a=the"""
DIFFERENT = "yes=no|1=11|red=dark red|left=right|four=for|man=woman|10=100|2=3|bus=bu"


@pytest.mark.parametrize(("cases", "same"), [(SPELLINGS, True), (DIFFERENT, False)])
def test_spellings(cases, same):
    for case in cases.split("|"):
        keys = compute_spelling_keys(pl.Series(case.strip().split("=")))
        assert keys["key"].is_duplicated().any() == same, case


@pytest.mark.full
@pytest.mark.parametrize(
    "columns",
    [
        {"answer": ["grey", "Gray"]},
        {"answers": [["red", "red", "pink"], ["blue", "blue", "Pink"]]},
        {"image_id": ["1", "1"]},
        {"image_id": ["1", None]},
        {"split": ["train", "test"]},
        {"question": ["What is it?", "What was it?"]},
        {"choices": [["red", "blue"], ["blue", "red"]]},
        {"pair_id": ["earlier", None]},
    ],
)
def test_incompatible_rows_are_not_paired(columns):
    assert vd.derive.pairs(make_dataset(["red", "blue"])).results["pairs"] == 1
    assert vd.derive.pairs(make_dataset(**{"answer": ["red", "blue"]} | columns)).results["pairs"] == 0


def test_near_duplicate_images_are_not_paired():
    duplicates = pl.DataFrame({"image_id": ["0", "1"], "copy_of": "0"})
    assert vd.derive.pairs(make_dataset(["red", "blue"]).with_image_columns(duplicates)).results["pairs"] == 0


@pytest.fixture(scope="module")
def mined(sample):
    return vd.derive.pairs(sample)


@pytest.mark.full
def test_the_question_only_model_scores_on_both_rows_of_no_real_pair(sample, mined):
    paired = vd.balance.pairs(mined)
    assert len(paired) == 2 * mined.results["pairs"] > 6000
    rows = paired.select("question", "pair_id")
    scores = score_rows(paired, question_only.fit_question_model(sample).predict(rows["question"]))
    correct = (
        rows.with_columns(correct=scores > 0).group_by("pair_id").agg(pl.col("correct").sum())["correct"]
    )
    assert correct.max() == 1
    assert correct.mean() > 0.3
    assert mined.results["entropy_after"] >= 1 > mined.results["entropy_before"]


@pytest.mark.full
def test_real_groups_have_as_many_pairs_as_networkx_finds(sample):
    rows = vd.derive.pairs(sample, compare="spelling").select("question", "image_id", "answers", "pair_id")
    for _, group in rows.filter(pl.len().over("question").is_between(6, 30)).group_by("question"):
        references = group.select("image_id", "answers").with_row_index("row").explode("answers")
        keys = [{image} for image in group["image_id"]]
        for answer, key in compute_spelling_keys(references["answers"]).rows():
            keys[references["row"][answer]].add(f"={key}")
        graph = nx.Graph((a, b) for a, b in combinations(range(len(keys)), 2) if not keys[a] & keys[b])
        assert group["pair_id"].count() == 2 * len(nx.max_weight_matching(graph, maxcardinality=True))


def test_only_whole_pairs_are_kept_and_each_drop_has_its_reason():
    data = make_dataset(
        ["yes", "no", "yes", "Yes", "yes", "no", "yes", None, "no", "yes"],
        pair_id=["a", "a", "b", "b", "c", "c", "d", "d", None, None],
        split=["train"] * 5 + ["test"] + ["train"] * 4,
        rephrasing_of=[None] * 9 + ["0"],
    )
    result = vd.balance.pairs(data)
    assert get_question_ids(result) == {"0", "1", "7", "9"}
    assert dict(result.dropped["question_id", "reason"].rows()) == {
        **dict.fromkeys("23", "both questions of its pair have the same answer"),
        **dict.fromkeys("45", "its partner is in another split"),
        "6": "its partner is missing or unlabelled",
        "8": "it is in no pair",
    }
    assert get_question_ids(vd.balance.pairs(data, keep_agreeing=True, split="train")) == set("0123579")
    with pytest.raises(InputError, match="No pair is complete"):
        vd.balance.pairs(data, split="test")
    with pytest.raises(InputError, match="derive pairs"):
        vd.balance.pairs(make_dataset(["yes"]))


def test_a_question_in_two_pairs_is_kept_under_the_whole_one(tmp_path):
    (tmp_path / "pairs.json").write_text(json.dumps([[0, 1], [1, 2]]))
    result = vd.balance.pairs(vd.load(make_dataset(["yes", "yes", "no"]), tmp_path / "pairs.json"))
    assert list_pairs(result) == [("1", "2")]
    assert len(result) == 2
