import polars as pl
import pytest
from PIL import Image

import vqadata as vd

MARKUP = '<img src=x onerror="alert(1)"> {{ 7*7 }}'
ROWS = [
    # question_id, image, question, answer, split, pair_id, rephrasing_of
    ("007", "red", "What colour is the wall?", "green", "train", "p", None),
    ("7", "blue", "What colour is the wall?", "blue", "train", "p", None),
    ("a/b c", "red", "what colour is the wall", "red", "train", None, None),
    ("4", "blue", "Which colour has the wall?", "blue", "train", None, "7"),
    ("5", "blue", f"Is 100% of {MARKUP} here?", MARKUP, "test", None, None),
    ("6", "white", "Où est l'Étoile?", None, "test", None, None),
    ("8", "white", "Is this row unwanted?", "yes", "test", None, None),
]


@pytest.fixture(scope="session")
def directory(tmp_path_factory):
    """A saved dataset of `ROWS`, with the last one dropped."""
    root = tmp_path_factory.mktemp("viewer")
    (root / "images").mkdir()
    for colour in ("red", "blue", "white", "black"):  # no row uses black
        Image.new("RGB", (64, 48), colour).save(root / "images" / f"{colour}.png")
    names = ["question_id", "image_id", "question", "answer", "split", "pair_id", "rephrasing_of"]
    rows = pl.DataFrame(ROWS, names, orient="row").with_columns(pl.col("image_id") + ".png")
    data = vd.load(rows, images=root / "images").filter(pl.col("question_id") != "8", "off topic")
    data = data.with_columns(difficulty=[0.5, 0.1, None, 0.9, 0.7, None])
    data.with_slices(pl.Series('a "b"; --', list("xxyyxy"))).save(root / "walls")
    return root / "walls"
