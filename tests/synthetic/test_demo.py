import io

import polars as pl
import pytest
from PIL import Image

import vqadata as vd
from tests.steps.derive.english_oracle import Oracle
from vqadata.images.units import units
from vqadata.synthetic.demo import PLANTED_PRIORS, PLANTED_SHORTCUTS, generate_demo_pool
from vqadata.synthetic.renderer import PALETTE


def test_every_answer_is_true_of_its_scene(demo):
    scenes = demo.images.select("image_id", "objects").collect().rows()
    oracles = {image_id: Oracle.from_boxes(objects) for image_id, objects in scenes}
    for image_id, question, answer, answers in demo.select(
        "image_id", "question", "answer", "answers"
    ).rows():
        assert oracles[image_id].compute_answer(question) == answer, question
        assert len(answers) == 10
        assert answers.count(answer) >= 7


def test_the_pixels_show_the_recorded_objects(demo):
    for content, objects in demo.images.select("bytes", "objects").head(100).collect().rows():
        image = Image.open(io.BytesIO(content))
        for annotation in objects:
            x, y, width, height = annotation["box"]
            pixel = image.getpixel(
                (x + 4, y + 4) if annotation["name"] == "sign" else (x + width // 2, y + height // 2)
            )
            distance = {
                name: sum(abs(a - b) for a, b in zip(rgb, pixel, strict=True))
                for name, rgb in PALETTE.items()
            }
            assert min(distance, key=distance.get) in annotation["attributes"]


def test_images_are_distinct_and_questions_recur(demo):
    assert len(units(demo)) == 400
    assert demo.select(pl.col("question").is_duplicated().mean()).item() > 0.8


def test_priors_and_shortcuts_are_planted(demo):
    rows = demo.to_polars()
    for template, (_, weights) in PLANTED_PRIORS.items():
        assert rows.filter(template=template)["answer"].mode().to_list() == [max(weights, key=weights.get)]
    for template, word, answer in PLANTED_SHORTCUTS:
        cued = rows.filter(pl.col("question").str.contains(word), template=template)
        assert (cued["answer"] == answer).mean() > 0.75


def test_the_seed_fixes_everything():
    first, again, other = (generate_demo_pool(scenes=20, seed=seed) for seed in (0, 0, 1))
    assert first.to_polars().equals(again.to_polars())
    assert first.images.collect().equals(again.images.collect())
    assert not first.to_polars().equals(other.to_polars())


def test_too_few_scenes_are_refused():
    with pytest.raises(vd.InputError, match="not 3"):
        vd.demo(scenes=3)


def test_the_command_writes_a_shifted_split_and_a_report_that_say_they_are_synthetic(cli, tmp_path):
    stdout = cli("demo", "-o", tmp_path / "demo", "--scenes", 200).stdout
    data = vd.load(tmp_path / "demo")
    assert data.metadata.synthetic
    assert all("synthetic" in text.lower() for text in (stdout, (tmp_path / "demo/report.html").read_text()))
    assert (len(data), data.history[-1].name) == (1000, "split changing-prior")
    assert data.results["shift"] > data.results["random_shift_range"][1] + 0.05
    assert data.select("image_id", "split").n_unique() == len(list(data.pictures())) == 200
    cli("verify", tmp_path / "demo", "--rebuild")
    assert "--overwrite" in cli("demo", "-o", tmp_path / "demo", code=2).stderr
