"""What an export must not lose, and its warnings for what a format cannot store."""

import pytest

import vqadata as vd


def test_an_export_warns_of_what_its_format_cannot_store(tmp_path, caplog):
    row = {"question": "Why?", "answer": "rain", "image_id": 1, "site": "a", "explanations": ["it is wet"]}
    data = vd.load([row], groups="site")
    vd.export(data, tmp_path / "a.parquet")
    vd.export(data, tmp_path / "a.csv")
    assert not caplog.text
    vd.export(data, tmp_path / "a.json", to="llava")
    assert "cannot store explanations" in caplog.text


@pytest.mark.full
@pytest.mark.parametrize(("to", "name"), [("csv", "out"), ("vqa", "out"), ("jsonl", "out.jsonl")])
def test_an_export_over_itself_keeps_just_its_own_images(to, name, tmp_path):
    vd.export(vd.demo(scenes=24), output := tmp_path / name, to=to)
    vd.export(vd.load(output), output, to=to, overwrite=True)
    assert len([image.read() for image in vd.load(output).pictures()]) == 24
    vd.export(vd.demo(scenes=20), output, to=to, overwrite=True)
    assert len(list(tmp_path.rglob("*.jpg"))) == 20
    vd.export(vd.load(output), output, to=to, images=False, overwrite=True)
    assert len(list(tmp_path.rglob("*.jpg"))) == 20


def test_only_an_export_that_succeeds_warns_that_it_has_no_images(tmp_path, caplog):
    row = {"question": "Why?", "answer": "rain"}
    with pytest.raises(vd.InputError, match="outside the image directory"):
        vd.export(vd.load([row | {"image": "../a.jpg"}]), tmp_path / "rejected", to="hub")
    assert "only annotations" not in caplog.text
    vd.export(vd.load([row | {"image": "a.jpg"}]), tmp_path / "written", to="hub")
    assert "only annotations" in caplog.text
