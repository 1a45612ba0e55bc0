import os
import random
import subprocess
import sys

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import vqadata as vd
from tests.factories import (
    compute_answer_type_gap,
    compute_reference_coverage,
    compute_reference_prior_score,
    compute_reference_shift,
    find_leaked_values,
    get_split_assignment,
    group_rows_by_split,
    make_rows,
    make_vqa_records,
    write_json,
)

pytestmark = pytest.mark.usefixtures("without_evaluation")
seeds = st.integers(0, 10_000)


@given(seeds, st.integers(1, 8), st.sampled_from(["flat", "max", 0.45, 0.6, 0.8]))
def test_the_documented_constraints_hold(seed, max_per_image, shift):
    rows = make_rows(3000 // max_per_image, seed, max_per_image)
    data = vd.load(pl.DataFrame(rows))
    result = vd.split.changing_prior(data, shift=shift, seed=seed)
    splits = group_rows_by_split(result)

    kept, dropped = set(get_split_assignment(result)), set(result.dropped["question_id"])
    assert kept | dropped == {row["question_id"] for row in rows}
    assert not kept & dropped
    assert not find_leaked_values(result, "image_id")
    for name, fraction in {"train": 0.6, "validation": 0.07, "test": 0.33}.items():
        assert len(splits[name]) / len(result) == pytest.approx(fraction, abs=0.02)
    assert compute_answer_type_gap(rows, splits["test"]) <= 0.03

    measured = compute_reference_shift(splits["train"], splits["test"])
    assert result.results["shift"] == pytest.approx(measured)
    if isinstance(shift, str):
        assert not dropped
        assert measured > result.results["random_shift"] + (0.15 if shift == "max" else 0)
    else:
        assert measured == pytest.approx(shift, abs=0.02)

    words, answers = compute_reference_coverage(splits["train"], splits["test"])
    assert words >= result.results["random_word_coverage"] - 0.01
    assert answers >= result.results["random_answer_coverage"] - 0.05


def test_the_maximal_shift_defeats_the_prior_on_real_data_and_stays_learnable(sample):
    shifted, iid = (
        group_rows_by_split(vd.split.changing_prior(sample, shift="max")),
        group_rows_by_split(vd.split.iid(sample)),
    )
    assert compute_reference_prior_score(iid["train"], iid["test"]) == pytest.approx(32, abs=1)
    assert compute_reference_prior_score(shifted["train"], shifted["test"]) < 13
    assert compute_reference_prior_score(shifted["train"], shifted["validation"]) > 32
    words, answers = compute_reference_coverage(shifted["train"], shifted["test"])
    random_words, random_answers = compute_reference_coverage(iid["train"], iid["test"])
    assert words >= random_words - 0.01
    assert answers >= random_answers - 0.05
    assert compute_answer_type_gap([row for rows in iid.values() for row in rows], shifted["test"]) <= 0.03


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("shift", ["flat", "max"])
def test_a_dominant_answer_never_becomes_more_frequent_in_test(seed, shift):
    generator = random.Random(seed)
    rows = [row | {"answer": "yes" if generator.random() < 0.72 else "no"} for row in make_rows(600, seed)]
    test = vd.split.changing_prior(vd.load(pl.DataFrame(rows)), shift=shift, seed=seed).to_polars("test")
    assert test.group_by("question_type").agg(yes=(pl.col("answer") == "yes").mean())["yes"].max() < 0.65


def test_validation_has_the_priors_of_train():
    splits = group_rows_by_split(vd.split.changing_prior(vd.load(pl.DataFrame(make_rows(6000))), shift="max"))
    assert (
        compute_reference_shift(splits["train"], splits["validation"])
        < 0.1
        < 0.4
        < compute_reference_shift(splits["train"], splits["test"])
    )


def test_a_shift_within_reach_drops_nothing_and_a_larger_one_drops_more():
    data = vd.load(pl.DataFrame(make_rows(1500)))
    dropped = [len(vd.split.changing_prior(data, shift=shift).dropped) for shift in (0.3, 0.65, 0.8)]
    assert 0 == dropped[0] < dropped[1] < dropped[2]


def test_a_shift_below_sampling_noise_is_refused(sample):
    with pytest.raises(vd.InputError, match=r"nearest is 0\.3.*noise"):
        vd.split.changing_prior(sample, shift=0.1)


def test_by_takes_any_column():
    rows = [row | {"site": int(row["image_id"]) % 3} for row in make_rows(1500)]
    splits = group_rows_by_split(vd.split.changing_prior(vd.load(pl.DataFrame(rows)), by="site", shift=0.4))
    assert compute_reference_shift(splits["train"], splits["test"], by="site") == pytest.approx(0.4, abs=0.02)


def test_rephrasings_stay_with_their_original_even_when_rows_are_dropped():
    rows = make_rows(800)
    rephrased = [
        row | {"question_id": f"r{row['question_id']}", "image_id": None, "question_type": "other wording"}
        | {"rephrasing_of": row["question_id"]}
        for row in rows[::3]
    ]  # fmt: skip
    result = vd.split.changing_prior(
        vd.load(pl.DataFrame(rows + rephrased, infer_schema_length=None)), shift=0.65
    )
    split = get_split_assignment(result)
    assert len(result.dropped)
    assert all(split.get(row["question_id"]) == split.get(row["rephrasing_of"]) for row in rephrased)


@pytest.mark.parametrize("chained", [False, True])
def test_pairs_stay_together_unless_they_chain_the_images(tmp_path, chained):
    rows = make_rows(1000)
    ids = [int(row["question_id"]) for row in rows if chained or row["question_id"].endswith("000")]
    random.Random(0).shuffle(ids)
    pairs = list(zip(ids[::2], ids[1::2], strict=False))
    files = [write_json(tmp_path / f"{n}.json", v) for n, v in enumerate([*make_vqa_records(rows), pairs])]
    result = vd.split.changing_prior(vd.load(*files))
    split = get_split_assignment(result)
    broken = sum(split[str(a)] != split[str(b)] for a, b in pairs)
    assert not find_leaked_values(result, "image_id")
    assert result.results["broken_pairs"] == broken
    assert (broken > 0) == chained
    assert result.splits["test"] / len(result) == pytest.approx(0.33, abs=0.02)


@pytest.mark.full
@pytest.mark.parametrize(
    ("method", "options"),
    [("iid", []), ("vqa-cp", []), ("changing-prior", []), ("changing-prior", ["--shift", "0.7"])],
)
def test_row_order_threads_and_process_change_nothing(tmp_path, cli, method, options):
    questions, annotations = make_vqa_records(make_rows(700))
    for name in ("plain", "shuffled"):
        write_json(tmp_path / name / "questions.json", questions)
        write_json(tmp_path / name / "annotations.json", annotations)
        random.Random(1).shuffle(questions)
        random.Random(2).shuffle(annotations)
    cli("split", method, tmp_path / "plain", "-o", tmp_path / "a", *options)
    cli("split", method, tmp_path / "plain", "-o", tmp_path / "other_seed", "--seed", 1, *options)
    command = [sys.executable, "-m", "vqadata", "split", method, tmp_path / "shuffled", "-o", tmp_path / "b"]
    subprocess.run([*command, *options], check=True, env=os.environ | {"POLARS_MAX_THREADS": "5"})
    first, second, other = (
        get_split_assignment(vd.load(tmp_path / name)) for name in ("a", "b", "other_seed")
    )
    assert first == second != other
    manifests = [vd.verify(tmp_path / name) for name in "ab"]
    digests = [{name: table.digest for name, table in manifest.tables.items()} for manifest in manifests]
    assert digests[0] == digests[1]


@given(seeds, st.integers(3, 40))
def test_tiny_data_fills_every_split_and_reports_its_violations(seed, image_count):
    rows = make_rows(image_count, seed)
    result = vd.split.changing_prior(vd.load(pl.DataFrame(rows)), seed=seed)
    assert list(result.splits) == ["train", "validation", "test"]
    assert len(result) == len(rows)
    assert not find_leaked_values(result, "image_id")
    if compute_answer_type_gap(rows, group_rows_by_split(result)["test"]) > 0.03:
        assert result.results["missed"]
