import polars as pl
import pytest

import vqadata as vd


def build_recipe(name, directory, **parameters):
    vd.build(name, directory / "out", set=parameters)
    assert (directory / "out" / "report.html").exists()
    return vd.load(directory / "out")


def test_clevr_style_on_the_demo(demo, demo_directory, tmp_path):
    assert len(build_recipe("clevr-style", tmp_path, source=demo_directory, per_image=1)) == len(demo) + 400


def test_coco_qa_on_the_demo(demo_directory, tmp_path):
    new = build_recipe("coco-qa", tmp_path, source=demo_directory).to_polars().drop_nulls("caption")
    assert set(new["question_type"]) == {"color", "number", "object"}


@pytest.mark.full
def test_counterfactuals_on_the_demo(demo_directory, tmp_path):
    new = build_recipe("counterfactuals", tmp_path, source=demo_directory).to_polars().drop_nulls("mask")
    assert set(new.select("split", "mask").rows()) == {("train", "word"), ("train", "objects")}


def test_vqa_x_on_the_demo(demo, demo_directory, tmp_path):
    explained = demo.select("question_id", "question", explanations=pl.concat_list(pl.lit("it shows"))).head(
        40
    )
    explained.write_ndjson(path := tmp_path / "val_explanations.jsonl")
    assert build_recipe("vqa-x", tmp_path, source=demo_directory, explanations=path).splits == {
        "validation": 40
    }


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "files", "column"),
    [
        ("clevr-style", {"source": "clevr/scenes/CLEVR_val_scenes_500.json.gz"}, "program"),
        ("coco-qa", {"source": "coco/coco_mini/annotations/captions_val2017.json"}, "caption"),
        ("counterfactuals", {"source": "vqa_v2/Val.zip"}, "counterfactual_of"),
        ("vqa-x", {"source": "vqa_v2/Val.zip", "explanations": "vqa_x/textual"}, "explanations"),
    ],
)
def test_on_real_files(name, files, column, real_data_directory, tmp_path, cli):
    data = build_recipe(name, tmp_path, **{key: real_data_directory / path for key, path in files.items()})
    assert data.select(pl.col(column).count()).item() > 100
    cli("verify", tmp_path / "out", "--rebuild")
