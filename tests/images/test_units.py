import networkx as nx
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import vqadata as vd
from vqadata.images.units import units

label = st.none() | st.integers(0, 25).map(str)


@pytest.mark.full
@given(st.lists(st.tuples(st.lists(label.filter(bool), max_size=2), label, label), min_size=1, max_size=25))
def test_split_groups_are_the_connected_components_of_the_links(links):
    rows = [
        {
            "question_id": str(n),
            "question": "?",
            "image_ids": image_ids,
            "patient_id": patient,
            "rephrasing_of": original,
        }
        for n, (image_ids, patient, original) in enumerate(links)
    ]
    graph = nx.Graph()
    for row in rows:
        others = [("image", image_id) for image_id in row["image_ids"]]
        others += [("patient", row["patient_id"]), ("row", row["rephrasing_of"]), ("row", row["question_id"])]
        graph.add_edges_from((("row", row["question_id"]), other) for other in others if other[1] is not None)
    ids = [row["question_id"] for row in rows]
    expected = {
        frozenset(key for kind, key in component if kind == "row" and key in ids)
        for component in nx.connected_components(graph)
    }

    schema = dict.fromkeys(rows[0], pl.String) | {"image_ids": pl.List(pl.String)}
    row_to_group = units(vd.load(pl.DataFrame(rows, schema=schema))).row_to_group
    assert {
        frozenset(key for key, n in zip(ids, row_to_group, strict=True) if n == group)
        for group in row_to_group
    } == expected
    assert (
        units(vd.load(pl.DataFrame(rows[::-1], schema=schema))).row_to_group.tolist()
        == row_to_group.tolist()[::-1]
    )


def test_a_missing_image_root_is_not_reported_as_checked(tmp_path, cli):
    (tmp_path / "images").mkdir()
    for name in "abc":
        Image.new("RGB", (40, 40), "red").save(tmp_path / "images" / f"{name}.png")
    (tmp_path / "rows.csv").write_text(
        "image,question,answer,split\na.png,Is it?,yes,train\nb.png,Is it?,no,test\nc.png,Why?,so,test\n"
    )
    cli("import", tmp_path / "rows.csv", "--images", tmp_path / "images", "-o", tmp_path / "data")
    (tmp_path / "images").rename(tmp_path / "elsewhere")
    audited = cli("audit", tmp_path / "data", "--only", "leakage")
    assert "Only image ids were compared" in " ".join(audited.stdout.split())
    for result in audited, cli("split", "iid", tmp_path / "data", "-o", tmp_path / "out", code=2):
        assert "no longer exist" in result.stderr
