import random
from collections import Counter, defaultdict
from fractions import Fraction
from itertools import combinations

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import vqadata as vd
from vqadata.bias.shortcuts import itemsets, mining
from vqadata.bias.shortcuts.itemsets import Transactions, mine_frequent_itemsets
from vqadata.synthetic.demo import PLANTED_SHORTCUTS, generate_demo_pool


def list_subsets(items, max_size):
    return [subset for size in range(max_size + 1) for subset in combinations(sorted(items), size)]


@given(
    st.lists(st.tuples(st.sets(st.integers(0, 9)), st.integers(1, 3)), max_size=40),
    st.integers(1, 8),
    st.integers(1, 5),
    st.sampled_from([3, 2**17]),
)
def test_itemsets_are_those_of_a_brute_force_count(weighted, min_support, max_length, batch_size):
    counts = Counter()
    for transaction, weight in weighted:
        counts.update(dict.fromkeys(list_subsets(transaction, max_length), weight))
    transactions = Transactions(
        np.cumsum([0, *(len(transaction) for transaction, _ in weighted)]),
        np.array([item for transaction, _ in weighted for item in sorted(transaction)], np.int32),
        np.array([weight for _, weight in weighted], np.intp),
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(itemsets, "_CANDIDATE_BATCH_SIZE", batch_size)
        actual = [
            (tuple(items), support, prefix)
            for batch in mine_frequent_itemsets(transactions, min_support, max_length)
            for items, support, prefix in zip(*(part.tolist() for part in batch), strict=True)
        ]
    expected = [(items, n, counts[items[:-1]]) for items, n in counts.items() if items and n >= min_support]
    assert sorted(actual) == sorted(expected)


def make_random_rows(seed):
    rng = random.Random(seed)
    objects = {str(n): rng.sample(["w0", "cat", "dog"], rng.randint(0, 2)) for n in range(80)}
    rows = []
    for number in range(240):
        words = rng.choices([f"w{n}" for n in range(9)], k=rng.randint(1, 5))
        answer = rng.choice("xyzuv") if rng.random() < 0.6 else "xyz"[int(min(words)[1]) % 3]
        rows.append(
            {
                "question_id": str(number),
                "image_id": str(number // 3),
                "question": " ".join(words),
                "answer": answer,
                "answers": [answer, answer.upper(), rng.choice([answer, answer, "z", "other"])],
                "split": "train" if number < 180 else "test",
            }
        )
    images = pl.DataFrame({"image_id": list(objects), "classes": list(objects.values())})
    for row in rows:
        row["items"] = sorted({*row["question"].split(), *(f"[{name}]" for name in objects[row["image_id"]])})
    return rows, vd.load(pl.DataFrame(rows).drop("items")).with_image_columns(images)


def mine_rules_by_brute_force(train, min_support, max_length, min_confidence):
    answers = defaultdict(Counter)
    for row in train:
        for subset in list_subsets(row["items"], max_length - 1):
            answers[subset][row["answer"]] += 1
    best = {}
    for subset, counts in answers.items():
        answer = min(counts, key=lambda name: (-counts[name], name))
        if counts[answer] >= min_support:
            best[subset] = answer, Fraction(counts[answer], counts.total())
    return {
        subset: answer
        for subset, (answer, confidence) in best.items()
        if float(confidence) >= min_confidence
        and not any(
            best[shorter][0] == answer and best[shorter][1] >= confidence
            for shorter in (combinations(subset, len(subset) - 1) if subset else ())
        )
    }


@pytest.mark.parametrize(
    ("seed", "min_support", "max_length", "min_confidence"),
    [(0, 3, 5, 0.3), (1, 2, 4, 0.6), (2, 5, 3, 0.45), (3, 4, 2, 0.35), (4, 1, 5, 1.0), (5, 200, 5, 0.3)],
)
def test_rules_and_labels_are_those_of_a_brute_force_count(
    seed, min_support, max_length, min_confidence, monkeypatch
):
    monkeypatch.setattr(mining, "_SUBSET_BATCH_SIZE", 100)
    rows, data = make_random_rows(seed)
    rules = mine_rules_by_brute_force(rows[:180], min_support, max_length, min_confidence)
    expected = dict.fromkeys(row["question_id"] for row in rows)
    for row in rows[180:]:
        proposed = {answer for subset, answer in rules.items() if set(subset) <= set(row["items"])}
        correct = proposed & set(row["answers"])
        expected[row["question_id"]] = "easy" if correct else "counterexample" if proposed else "hard"

    marked = vd.split.counterexamples(
        data, min_support=min_support, max_length=max_length, min_confidence=min_confidence
    )
    assert marked.results["rules"] == len(rules)
    assert dict(marked.select("question_id", "shortcut").iter_rows()) == expected
    assert marked.splits == data.splits
    assert "shortcut" in marked.metadata.slices


def test_listed_rules_have_their_counted_support_and_confidence():
    rows, data = make_random_rows(0)
    by_id = {row["question_id"]: row for row in rows}
    listed = vd.audit(data, only="shortcuts").shortcuts.strongest
    assert any(rule.objects for rule in listed)
    assert any(not rule.objects for rule in listed)
    for rule in listed:
        items = {*rule.words, *(f"[{name}]" for name in rule.objects)}
        for statistics, part in ((rule.train, rows[:180]), (rule.evaluated["test"], rows[180:])):
            correct = [row["answer"] == rule.answer for row in part if items <= set(row["items"])]
            assert statistics.support == len(correct)
            assert statistics.confidence == (pytest.approx(np.mean(correct)) if correct else None)
        for question_id, satisfies in ((rule.example, True), (rule.counterexample, False)):
            if row := by_id.get(question_id):
                assert items <= set(row["items"])
                assert (row["answer"] == rule.answer) == satisfies


@pytest.mark.full
def test_the_shortcuts_planted_in_the_demo_are_the_strongest():
    pool = generate_demo_pool(scenes=1500)
    data = vd.split.iid(vd.Dataset(pool.questions, pool.images.select("image_id", "classes")))
    strongest = vd.audit(data, only="shortcuts").shortcuts.strongest[:8]
    for planted in PLANTED_SHORTCUTS:
        (rule,) = [r for r in strongest if planted.word in r.words and r.answer == planted.answer]
        assert not rule.objects
        assert min(rule.train.confidence, rule.evaluated["test"].confidence) > 0.75


def test_long_questions_get_shorter_rules_or_an_error():
    question = " ".join(f"w{n}" for n in range(150))
    rows = [{"question": f"{question} x{n}", "answer": "ab"[n % 2], "image_id": str(n)} for n in range(40)]
    data = vd.split.iid(vd.load(rows), validation=0)
    assert vd.split.counterexamples(data).results["max_length"] == 3
    with pytest.raises(vd.InputError, match="Use --max-length 4, or"):
        vd.split.counterexamples(data, max_length=7)


def test_one_split_is_first_split_at_random_and_other_rows_get_no_label():
    _, data = make_random_rows(0)
    marked = vd.split.counterexamples(data.rename_splits({"test": "train"}))
    assert list(marked.splits) == ["train", "validation", "test"]
    assert marked.results["split_at_random"]
    again = vd.split.counterexamples(marked, split="test")
    assert again.select((pl.col("shortcut").is_not_null() == (pl.col("split") == "test")).all()).item()
    with pytest.raises(vd.InputError, match="split named train"):
        vd.split.counterexamples(data.rename_splits({"train": "validation"}))


@pytest.mark.full
def test_the_recipe_builds_and_rebuilds(demo_directory, tmp_path, cli):
    cli("build", "vqa-ce", "--set", f"source={demo_directory}", "-o", tmp_path / "ce")
    labels = vd.load(tmp_path / "ce").to_polars("test")["shortcut"]
    assert {"easy", "counterexample"} <= set(labels)
    assert not labels.has_nulls()
    assert "split counterexamples" in (tmp_path / "ce" / "report.html").read_text(encoding="utf-8")
    cli("verify", tmp_path / "ce", "--rebuild")


@pytest.mark.full
def test_a_blind_model_fails_on_the_real_counterexamples(sample):
    marked = vd.build("vqa-ce", set={"source": sample})
    test = marked.where(pl.col("split") == "test")
    predictions = vd.baseline(marked, "question-only", split="test")
    scores = {
        label: vd.score(part, predictions.join(part.select("question_id"), on="question_id")).overall
        for label in ("easy", "counterexample")
        for part in [test.where(pl.col("shortcut") == label)]
    }
    assert scores["easy"] > 55
    assert scores["counterexample"] < 25
