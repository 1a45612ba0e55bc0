import random

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import vqadata as vd
from benchmarks.versions import grow_in_releases
from tests.factories import (
    compute_reference_shift,
    find_leaked_values,
    get_split_assignment,
    group_rows_by_split,
    make_rows,
)
from vqadata.baselines.strongest import measure_blind_score
from vqadata.formats.corrections import write_corrections

pytestmark = pytest.mark.usefixtures("without_evaluation")


def load_rows(*rows, **options):
    """Load `(question_id, image_id, patient_id, split)` tuples."""
    names = ("question_id", "image_id", "patient_id", "split")
    defaults = {"question": "What is it?", "answer": "cat"}
    return vd.load([defaults | dict(zip(names, row, strict=False)) for row in rows], **options)


def halve_rows(rows):
    return (vd.load([row for row in rows if (int(row["image_id"]) % 4 > 0) == old]) for old in (True, False))


@pytest.fixture
def base():
    return load_rows(("1", "a", "P1", "train"), ("2", "b", "P2", "test"))


def test_only_the_row_that_joins_two_splits_is_dropped(base):
    new = load_rows(("3", "a", "p2"), ("4", "a", None), ("5", "c", "P2"), ("6", "c", "P3"), ("7", "d", "P3"))
    result = vd.split.extend(new, base=base)
    expected = {"1": "train", "2": "test", "4": "train", "5": "test", "6": "test", "7": "test"}
    assert get_split_assignment(result) == expected
    assert result.dropped.select("question_id", "reason").rows() == [("3", "it would join two splits")]


def test_rows_of_the_base_are_not_added_again(base):
    base = base.filter(pl.col("question_id") != "1", "blurred")
    result = vd.split.extend(load_rows(("1", "a", "P1"), ("2", "b", "P2"), ("3", "b", "P2")), base=base)
    assert get_split_assignment(result) == {"2": "test", "3": "test"}
    assert result.dropped.select("step", "reason").rows() == [
        ("python edit", "blurred"),
        ("split extend", "was dropped from the base"),
        ("split extend", "already in the base"),
    ]


def test_conflicting_ids_and_missing_groups_are_rejected(base):
    with pytest.raises(vd.InputError, match="question_id '1' has the image_id 'z' in the new rows"):
        vd.split.extend(load_rows(("1", "z", "P9")), base=base)
    with pytest.raises(vd.InputError, match="same 'patient_id' in one split"):
        vd.split.extend(load_rows(("3", "z")), base=base)


def test_an_unlabelled_row_stays_with_its_image_but_out_of_the_labelled_split(base):
    new = load_rows(("3", "b", None)).with_columns(answer=pl.lit(None, pl.String))
    result = vd.split.extend(new, base=base)
    result = vd.split.extend(load_rows(("4", "b", None)), base=result)
    assert get_split_assignment(result) == {"1": "train", "2": "test", "3": "test_unlabelled", "4": "test"}


def test_a_copy_follows_its_image_and_a_reused_file_name_does_not(demo, tmp_path):
    first, second, third = (image.read() for image in demo.pictures([f"scene0000{n}" for n in range(3)]))
    versions = []
    for name, files in {"old": {"a": first, "b": second}, "new": {"a": second, "b": third}}.items():
        (tmp_path / name).mkdir()
        for stem, content in files.items():
            (tmp_path / name / f"{stem}.jpg").write_bytes(content)
        rows = {
            "question_id": [f"{name} a", f"{name} b"],
            "image": ["a.jpg", "b.jpg"],
            "split": ["train", "test"],
        }
        versions.append(
            vd.load(rows | {"question": ["What?"] * 2, "answer": ["x"] * 2}, images=tmp_path / name)
        )
    result = vd.split.extend(versions[1], base=versions[0])
    assert result.select("image_id", "split").rows() == [
        ("a.jpg", "train"), ("b.jpg", "test"), ("v2:a.jpg", "test"), ("v2:b.jpg", "train"),
    ]  # fmt: skip
    assert [image.read() for image in result.pictures()] == [first, second, second, third]


def test_a_requested_shift_holds_and_only_new_rows_are_dropped():
    old, new = halve_rows(make_rows(1200))
    base = vd.split.changing_prior(old, shift=0.7)
    result = vd.split.extend(new, base=base)
    assert get_split_assignment(base).items() <= get_split_assignment(result).items()
    splits = group_rows_by_split(result)
    assert compute_reference_shift(splits["train"], splits["test"]) == pytest.approx(0.7, abs=0.02)
    assert len(splits["test"]) / len(result) == pytest.approx(0.33, abs=0.02)


def test_sizes_and_folds_hold():
    old, new = halve_rows(make_rows(300))
    base = vd.split.k_fold(vd.split.iid(old, validation=0, test=0.2), split="train", folds=3)
    result = vd.split.extend(new, base=base)
    assert result.splits["test"] / len(result) == pytest.approx(0.2, abs=0.01)
    assert result.to_polars("test")["fold"].count() == 0
    train = result.to_polars("train")
    assert train["fold"].value_counts()["count"].to_list() == pytest.approx([len(train) / 3] * 3, abs=5)
    assert train.n_unique(["image_id", "fold"]) == train["image_id"].n_unique()


def test_a_rule_that_cannot_be_extended_needs_method_iid():
    old, new = halve_rows(make_rows(60))
    with pytest.raises(vd.InputError, match=r"split vqa-cp.*--method iid"):
        vd.split.extend(new, base=(base := vd.split.vqa_cp(old)))
    assert len(vd.split.extend(new, base=base, method="iid")) == len(old) + len(new)


@pytest.mark.full
@settings(max_examples=10)
@given(
    st.sampled_from([("iid", {}), ("changing_prior", {}), ("changing_prior", {"shift": "max"})]),
    st.lists(st.booleans(), min_size=2, max_size=4),
    st.integers(0, 1000),
)
def test_no_sequence_of_releases_moves_a_row_or_leaks(tmp_path_factory, method, is_addition, seed):
    directory, generator = tmp_path_factory.mktemp("releases"), random.Random(seed)

    def write_rows(release, image_count):
        rows = make_rows(30, seed + release, max_per_image=2)
        for row in rows:
            image = generator.randrange(image_count)
            patient = (
                generator.randrange(image_count // 2) if release and generator.random() < 0.3 else image // 2
            )
            row.update(
                question_id=f"{release}-{row['question_id']}", image_id=f"i{image}", patient_id=f"P{patient}"
            )
        pl.DataFrame(rows).write_csv(directory / f"{release}.csv")
        return vd.load(directory / f"{release}.csv")

    version = getattr(vd.split, method[0])(write_rows(0, 40), **method[1])
    first_splits, row_count = get_split_assignment(version), len(version)
    for release, adds_rows in enumerate(is_addition, 1):
        previous_ids, dropped_id = set(get_split_assignment(version)), None
        if adds_rows:
            new = write_rows(release, 40 + 20 * release)
            version, row_count = vd.split.extend(new, base=version, seed=seed), row_count + len(new)
        else:
            dropped_id, corrected_id = generator.sample(sorted(previous_ids), 2)
            edits = [{"question_id": dropped_id, "drop": True}, {"question_id": corrected_id, "answer": "7"}]
            write_corrections(edits, directory / f"{release}.csv")
            version = vd.clean.corrections(version, corrections=directory / f"{release}.csv")
        version.save(directory / f"v{release}")
        vd.verify(directory / f"v{release}", rebuild=True)
        splits = get_split_assignment(version := vd.load(directory / f"v{release}"))
        assert previous_ids - splits.keys() == {dropped_id} - {None}
        assert all(first_splits.setdefault(key, split) == split for key, split in splits.items())
        assert find_leaked_values(version, "image_id") == find_leaked_values(version, "patient_id") == []
        assert len(version) + len(version.dropped) == row_count


@pytest.mark.full
@pytest.mark.parametrize("column", ["image_id", "question_id"])
def test_growth_in_four_releases_keeps_the_blind_score_of_a_fresh_split(sample, column):
    grown, fresh = grow_in_releases(sample, column), vd.split.changing_prior(sample)
    assert len(grown) == len(sample)
    assert not find_leaked_values(grown, "image_id")
    assert grown.splits == pytest.approx(fresh.splits, rel=0.02)
    assert measure_blind_score(grown).value <= measure_blind_score(fresh).value + 1
