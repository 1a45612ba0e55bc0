"""Rows of one patient or image stay together, or the splitter refuses the data."""

from pathlib import Path

import polars as pl
import pytest

import vqadata as vd
from tests.factories import find_leaked_values
from tests.images.image_factories import draw_landscape, encode_image


def make_table(**columns):
    """Return 100 rows about 20 regions. Each of `columns` is a function of the row number."""
    defaults = {"image": "{}.png".format, "question": "Is view {} clear?".format, "answer": lambda n: "no"}
    functions = defaults | {"region": lambda n: n % 20} | columns
    return pl.DataFrame({name: list(map(function, range(100))) for name, function in functions.items()})


def find_leaked_regions(data):
    return find_leaked_values(vd.split.iid(data), "region")


@pytest.mark.parametrize("forms", [("{:03d}", "{}"), ("{}.0", " {}"), ("P{:03d}", "p{}")])
def test_spellings_of_a_patient_id_are_one_patient(forms):
    data = vd.load(make_table(patient_id=lambda n: forms[n // 50].format(n % 20)))
    assert not find_leaked_regions(data)
    assert len(vd.split.k_fold(data, folds=20).select("region", "fold").unique()) == 20


def test_one_image_id_with_several_files_needs_a_decision():
    table = make_table(image_id=lambda n: n % 20)
    with pytest.raises(vd.InputError, match="--group source_image_id"):
        vd.split.iid(vd.load(table))
    assert not find_leaked_regions(vd.load(table, groups="source_image_id"))
    assert find_leaked_regions(vd.load(table, columns={"image_id": "image"}))


def test_images_that_moved_within_their_root_stop_a_splitter(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("photos").mkdir()
    for n in range(12):
        Path(f"photos/{n}.png").write_bytes(encode_image(draw_landscape(n % 6)))
    make_table(image="photos/{}.png".format, region=lambda n: n % 6).head(12).write_csv("data.csv")
    data = vd.load("data.csv")
    Path("elsewhere").mkdir()
    Path("photos").rename("elsewhere/photos")
    with pytest.raises(vd.InputError, match="12 image files no longer exist"):
        vd.split.iid(data)
    assert not find_leaked_regions(vd.load(data, images="elsewhere"))
    Path("elsewhere/photos").rename("photos")
    Path("photos/0.png").unlink()
    assert len(vd.split.iid(vd.enrich.images(data, drop=True))) == 11


@pytest.mark.parametrize(
    "header", ["subject", "Case", "study", "pat_id", "person_id", "患者ID", "ID Paciente", "Patienten-Nr."]
)
def test_a_patient_like_column_is_a_group(header):
    assert vd.load(make_table(**{header: lambda n: f"G{n % 20}"})).metadata.groups == (header,)


@pytest.mark.parametrize(
    "values", [["Physics", "Art History"], ["A man of 45 with a cough", "Grade 5 Math"], [1]]
)
def test_a_subject_column_without_ids_is_not_a_group(values):
    assert not vd.load(make_table(subject=lambda n: values[n % len(values)])).metadata.groups


def test_a_split_removes_pair_candidates_that_it_separates_from_their_question():
    image_ids = [f"{n}.png" for n in range(100)]
    data = vd.load(make_table()).with_columns(pair_candidates=pl.Series([image_ids] * 100))
    rows = vd.split.iid(data).to_polars()
    for split, candidates in rows.select("split", "pair_candidates").iter_rows():
        assert candidates == rows.filter(split=split)["image_id"].to_list()
