"""The audit's measures, against independent calculations."""

import io
import math
import random
from collections import Counter

import numpy as np
import polars as pl
import pytest
from PIL import Image

import vqadata as vd
from tests.factories import (
    compute_reference_coverage,
    compute_reference_shift,
    count_answers_by,
    group_rows_by_split,
    make_rows,
)
from tests.report.samples import make_answer_dataset
from vqadata.bias import leakage


@pytest.fixture(scope="module")
def shifted():
    rng = random.Random(0)
    rows = make_rows(300)
    for row in rows:
        agreeing = rng.randint(1, 10)
        row["answers"] = [row["answer"].upper()] * agreeing + [f"odd{n}" for n in range(10 - agreeing)]
    return vd.split.changing_prior(vd.load(rows))


@pytest.fixture(scope="module")
def audit(shifted):
    return vd.audit(shifted)


def compute_agreement(row):
    return row["answers"].count(row["answer"].upper()) / 10


@pytest.mark.full
def test_priors(shifted, audit):
    splits = group_rows_by_split(shifted)
    for split, rows in splits.items():
        for name, counts in count_answers_by(rows).items():
            prior, total = audit.priors.by_question_type[name][split], counts.total()
            assert (prior.questions, prior.distinct_answers) == (total, len(counts))
            assert prior.top_answers.items() <= counts.items()
            assert list(prior.top_answers.values())[:8] == [n for _, n in counts.most_common(8)]
            assert prior.majority_share == pytest.approx(max(counts.values()) / total)
            assert prior.entropy == pytest.approx(
                sum(n / total * math.log2(total / n) for n in counts.values())
            )
            subset = [compute_agreement(row) for row in rows if row["question_type"] == name]
            assert prior.agreement == pytest.approx(np.mean(subset))
        assert audit.priors.answer_types[split] == Counter(row["answer_type"] for row in rows)
        assert audit.splits[split].pictures == len({row["image_id"] for row in rows})
    test = audit.priors.splits["test"]
    assert test.shift == pytest.approx(compute_reference_shift(splits["train"], splits["test"]))
    random_splits = [group_rows_by_split(vd.split.iid(shifted, seed=seed)) for seed in range(8)]
    shifts = [compute_reference_shift(rows["train"], rows["test"]) for rows in random_splits]
    assert test.random_shift == pytest.approx(np.mean(shifts), abs=0.02)


def test_baselines_score_as_the_commands_do(shifted, audit):
    names = ["majority", "prior", "inverted-prior", "question-only"]
    for split in ("validation", "test"):
        scores = audit.baselines.values(split)
        assert list(scores) == [*names, "question-only-within", "human"]
        predictions = {name: vd.baseline(shifted, name, split=split) for name in names}
        predictions["question-only-within"] = vd.baseline(
            shifted, "question-only", split=split, cross_validate=True
        )
        for name, answers in predictions.items():
            assert scores[name] == pytest.approx(vd.score(shifted, answers, split=split).overall)
    types = audit.baselines.by_question_type["test"]
    mean = np.average([each.score for each in types], weights=[each.questions for each in types])
    assert mean == pytest.approx(scores[audit.baselines.analysed["test"]])
    best = max(scores[name] for name in predictions)
    assert audit.verdict[0].text == (
        f"The best blind model scores {best:.1f} on test, where a constant answer scores "
        f"{scores['majority']:.1f} and people score {scores['human']:.1f}."
    )


def test_coverage_and_low_agreement(shifted, audit):
    splits = group_rows_by_split(shifted)
    coverage = audit.defects.coverage["test"]
    words, answers = compute_reference_coverage(splits["train"], splits["test"])
    assert (coverage.words, 1 - coverage.unseen_answers.share) == pytest.approx((words, answers))
    train, test = (
        {word for row in splits[name] for word in f"{row['question'][:-1]} {row['answer']}".lower().split()}
        for name in ("train", "test")
    )
    assert coverage.concepts == pytest.approx(len(test & train) / len(test))
    low = {row["question_id"] for rows in splits.values() for row in rows if compute_agreement(row) < 0.3}
    assert audit.defects.low_agreement.rows == len(low)
    assert set(audit.defects.low_agreement.examples) <= low


def test_question_prefixes(shifted, audit):
    questions = shifted.select("question").to_series()
    what = next(node for node in audit.openings.following if node.word == "what")
    assert what.questions == questions.str.starts_with("What ").sum()
    following = {word: questions.str.starts_with(f"What {word} ").sum() for word in ("is", "color")}
    assert {node.word: node.questions for node in what.following} == following


def test_row_order_changes_nothing(shifted, audit):
    shuffled = [
        table.collect().sample(fraction=1, shuffle=True, seed=1)
        for table in (shifted.questions, shifted.images)
    ]
    again = vd.audit(vd.Dataset(*(table.lazy() for table in shuffled), metadata=shifted.metadata))
    assert again.to_json() == audit.to_json()


def parse_table(text):
    header, *rows = (line.strip().split("|") for line in text.strip().splitlines())
    return pl.DataFrame([[cell or None for cell in row] for row in rows], header, orient="row")


LEAKY = parse_table(
    """
    question_id|split|image_id|question|answer|patient_id|rephrasing_of|pair_id
    1|train|a|What is it?|cat|P1||
    2|train|b|What is it?|dog|P2||x
    3|train|c|Is it big?|yes|P3||
    4|train|c|is it  big|Yes|P3||
    5|test|a|what is it ?|lion|P4||
    6|test|a|Is it red?|no|P4||
    7|test|d|What might it be?|dog|p2 |2|
    8|test|e|What is it?|cow|P5||x
    9|test|f|Is it big?|no|P6||
    """
)


def test_every_kind_of_leak_is_counted():
    aliases = pl.DataFrame({"image_id": ["c", "f"], "aliases": [["coco:7"], ["coco:7"]]})
    audit = vd.audit(vd.load(LEAKY).with_image_columns(aliases), only="leakage")
    overlaps = {o.kind: (o.shared, o.rows, set(o.examples)) for o in audit.leakage.overlaps}
    assert overlaps == {
        leakage.IMAGES: (2, 3, {("1", "5"), ("1", "6"), ("3", "9")}),
        leakage.NEAR_DUPLICATES: (1, 1, {("3", "9")}),
        leakage.QUESTIONS: (2, 2, {("1", "5"), ("3", "9")}),
        "values of patient_id": (1, 1, {("2", "7")}),
        leakage.REPHRASINGS: (1, 1, {("2", "7")}),
        leakage.PAIRS: (1, 1, {("2", "8")}),
    }
    assert (audit.defects.repeated.examples, audit.defects.contradicting.rows) == (["4"], 5)
    assert audit.verdict[0].level == "fault"
    assert "60.0% of test" in audit.verdict[0].text


def test_unlabelled_rows_beside_their_own_split_are_no_leak():
    rows = [row | {"answer": None} if n % 5 == 0 else row for n, row in enumerate(make_rows(60))]
    data = vd.split.iid(
        vd.load([{key: row[key] for key in ("image_id", "question", "answer")} for row in rows])
    )
    assert "train_unlabelled" in data.splits
    assert vd.audit(data, only="leakage").leakage.overlaps == []


def test_a_clean_split_has_no_leak(audit):
    assert leakage.IMAGES in audit.leakage.checked
    assert audit.leakage.overlaps == []


def test_the_same_words_with_other_options_or_images_are_no_duplicate():
    rows = [
        {"image_ids": ["a", second], "question": "Which?", "choices": choices, "correct_choice": 0}
        for second, choices in [("b", ["x", "y"]), ("b", ["y", "x"]), ("c", ["y", "x"])]
    ]
    defects = vd.audit(rows, only="leakage").defects
    assert defects.contradicting.rows == defects.repeated.rows == 0


def make_jpeg(seed, side=240, quality=95):
    blobs = np.random.default_rng(seed).integers(0, 256, (12, 12, 3), np.uint8)
    image = Image.fromarray(blobs).resize((240, 240), Image.Resampling.BICUBIC).resize((side, side))
    image.save(content := io.BytesIO(), "JPEG", quality=quality)
    return content.getvalue()


def write_image_dataset(directory, images):
    directory.mkdir()
    for name, (_, content) in images.items():
        (directory / name).write_bytes(content)
    rows = [{"image": n, "question": "What?", "answer": "x", "split": s} for n, (s, _) in images.items()]
    pl.DataFrame(rows).write_csv(directory / "questions.csv")
    return directory / "questions.csv"


def test_near_duplicates_are_found_across_splits_and_in_another_dataset(tmp_path, cli):
    images = {
        "1.jpg": ("train", make_jpeg(1)),
        "2.jpg": ("test", make_jpeg(1, 120, 60)),
        "3.jpg": ("test", make_jpeg(3)),
    }
    other_images = {"1.jpg": ("train", make_jpeg(4)), "9.jpg": ("train", make_jpeg(3, 160, 50))}
    first, second = (
        write_image_dataset(tmp_path / "a", images),
        write_image_dataset(tmp_path / "b", other_images),
    )
    result = cli(
        "audit", first, "--against", second, "--json", tmp_path / "a.json", "--html", tmp_path / "a.html",
        "--fail-over", "against-pictures=0", code=1,
    )  # fmt: skip
    assert "against-pictures is 1 on test" in result.stderr
    audit = vd.Audit.read(tmp_path / "a.json")
    assert [(o.shared, o.second) for o in audit.leakage.overlaps if o.kind == leakage.NEAR_DUPLICATES] == [
        (1, "test")
    ]
    (overlap,) = audit.against.overlaps
    assert (overlap.split, overlap.other_split, overlap.share, overlap.same_questions) == (
        "test",
        "train",
        0.5,
        1,
    )
    assert overlap.examples == [("3.jpg", "9.jpg")]
    assert "data:image/jpeg" in (tmp_path / "a.html").read_text("utf-8")
    assert "base64" not in (tmp_path / "a.json").read_text("utf-8")


def test_ids_match_in_another_dataset_only_where_they_mean_the_same_image():
    def make_dataset(collection, ids, question, **columns):
        data = vd.load([{"image_id": n, "question": question, "answer": "x"} for n in ids])
        return data.with_image_columns(pl.DataFrame({"image_id": ids, "collection": collection, **columns}))

    def list_shared_ids(first, second):
        return [
            pair
            for o in vd.audit(first, only="leakage", against=second).against.overlaps
            for pair in o.examples
        ]

    coco = make_dataset("coco", ["1", "2"], "What?")
    assert list_shared_ids(coco, make_dataset("coco", ["2", "3"], "Who?")) == [("2", "2")]
    genome = make_dataset("visual_genome", ["2", "8"], "What?", aliases=[[], ["coco:1"]])
    assert list_shared_ids(coco, genome) == [("1", "8")]
    unnamed = vd.load([{"image_id": "1", "question": "What?", "answer": "x"}])
    assert list_shared_ids(unnamed, make_dataset("coco", ["1"], "Who?")) == []
    assert vd.audit(unnamed, against=make_dataset("coco", ["1"], "Who?")).against.doubtful_ids == 1
    assert list_shared_ids(unnamed, coco) == list_shared_ids(coco, unnamed) == [("1", "1")]


def test_counting_sets_get_constant_baselines_and_rmse():
    counts = [0, 1, 1, 2, 5, 1, 3, 2]
    rows = [{"image_id": str(n), "question": "How many?", "answer": str(c)} for n, c in enumerate(counts)]
    audit = vd.audit(rows)
    scores = {entry.name: entry.scores["train"] for entry in audit.baselines.baselines}
    for guess in (1, 2):
        assert scores[f"guess-{guess}"].value == pytest.approx(100 * counts.count(guess) / 8)
        assert scores[f"guess-{guess}"].rmse == pytest.approx(
            math.sqrt(np.mean((np.array(counts) - guess) ** 2))
        )
    assert "RMSE 1.70" in str(audit)
    assert "RMSE" in audit.to_html()


def test_multiple_choice_shows_the_gold_position():
    rows = [
        {
            "image_id": str(n),
            "question": "Which?",
            "choices": [f"{c}{n}" for c in "abc"],
            "correct_choice": 2 * (n > 4),
        }
        for n in range(25)
    ]
    audit = vd.audit(rows)
    assert audit.baselines.gold_positions == {"train": [5, 0, 20]}
    assert audit.baselines.values("train")["gold-position"] == 80
    assert "80% · 3" in audit.to_html()
    assert audit.verdict[0].text.endswith("where guessing scores 33.3.")


def test_answers_are_shown_as_they_are_written():
    audit = vd.audit(
        make_answer_dataset(train=["None"] * 20 + ["X-ray"] * 3 + ["x ray"], test=["T2-weighted"])
    )
    assert audit.priors.splits["train"].top_answers == {"none": 20, "x-ray": 4}
    assert audit.defects.coverage["test"].commonest_unseen_answers == {"t2-weighted": 1}


def test_probes_join_the_baselines_when_there_are_embeddings():
    rows = [{"image_id": str(n), "question": "What?", "answer": "abc"[n % 3]} for n in range(90)]
    data = vd.split.iid(vd.load(rows), validation=0)
    with pytest.raises(vd.InputError, match="enrich embeddings"):
        vd.audit(data, debias="rubi")
    vectors = pl.DataFrame(
        {"image_id": list(map(str, range(90))), "embedding": np.eye(3, dtype="f")[np.arange(90) % 3]}
    )
    audit = vd.audit(data.with_image_columns(vectors), only="baselines", debias=["lmh"])
    scores = audit.baselines.values("test")
    assert scores["image-only"] == scores["question-and-image"] == 100
    assert "question-and-image-lmh" in scores
    assert audit.baselines.find_strongest("test").scores["test"].value < 50
    assert any(finding.text.startswith("The image helps:") for finding in audit.verdict)


def test_slices_break_the_blind_score_down(shifted):
    marked = vd.split.counterexamples(shifted)
    scores = vd.audit(marked, only="baselines").baselines
    predictions = vd.baseline(marked, scores.analysed["test"], split="test")
    assert len(scores.by_slice["test"]["shortcut"]) > 1
    for each in scores.by_slice["test"]["shortcut"]:
        part = marked.where((pl.col("shortcut") == each.name) & (pl.col("split") == "test"))
        subset = predictions.join(part.select("question_id"), on="question_id")
        assert (each.questions, each.score) == (len(part), pytest.approx(vd.score(part, subset).overall))


def test_the_metric_can_be_chosen_and_never_needs_wordnet_unasked():
    data = vd.load(make_rows(10)).with_metadata(metric="wups-0.9")
    assert vd.audit(data).baselines.metric == "exact"
    assert vd.audit(data, metric="anls").baselines.metric == "anls"
    with pytest.raises(vd.InputError, match="Did you mean 'anls'"):
        vd.audit(data, metric="anl", only="priors")


@pytest.mark.full
def test_the_real_sample(sample):
    audit = vd.audit(sample)
    assert audit.baselines.cross_validated
    assert audit.baselines.values("validation")["prior"] == pytest.approx(32.3, abs=0.5)
    assert audit.baselines.values("validation")["question-only"] >= 37.3
    assert audit.defects.low_agreement.share == pytest.approx(0.067, abs=0.001)
    assert audit.priors.question_types == 65
