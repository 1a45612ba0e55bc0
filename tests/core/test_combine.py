import polars as pl
import pytest
from PIL import Image

import vqadata as vd


def load_one_colour_dataset(directory, colour):
    directory.mkdir()
    Image.new("RGB", (8, 8), colour).save(directory / "1.png")
    (directory / "q.csv").write_text(
        f"question_id,image,question,answer\n{directory.name},1.png,Colour?,{colour}\n"
    )
    return vd.load(directory / "q.csv")


def test_concat_rejects_different_images_with_the_same_id(tmp_path):
    red = load_one_colour_dataset(tmp_path / "a", "red")
    assert len(red.concat(load_one_colour_dataset(tmp_path / "b", "red"))) == 2
    with pytest.raises(vd.InputError, match=r"'1\.png' has different content"):
        red.concat(load_one_colour_dataset(tmp_path / "c", "blue"))


@pytest.mark.parametrize("combine", [vd.Dataset.concat, vd.load])
def test_a_row_is_never_both_present_and_dropped(combine):
    data = vd.load(pl.DataFrame({"question_id": [*"abcd"], "question": [*"wxyz"], "answer": "so"}))
    data = data.filter(pl.col("question_id") != "d")
    combined = combine(data.filter(pl.col("question_id") == "a"), data.filter(pl.col("question_id") == "b"))
    assert combined.dropped["question_id"].to_list() == ["d", "c"]
