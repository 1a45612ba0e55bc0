import json
import shutil
from collections import defaultdict

import numpy as np
import polars as pl
import pytest
from PIL import Image, ImageDraw, ImageEnhance, ImageFont, ImageOps

import vqadata as vd
from tests.images.image_factories import (
    draw_chart,
    draw_form,
    draw_landscape,
    draw_photo,
    draw_scene,
    draw_x_ray,
    encode_image,
    make_image_dataset,
    resize_to_half,
)
from vqadata.errors import InputError
from vqadata.images.index import ImageIndex
from vqadata.images.near_duplicates import features, matching
from vqadata.images.near_duplicates.candidates import find_candidates
from vqadata.images.units import ensure_duplicates_marked
from vqadata.synthetic.demo import generate_demo_pool


def add_caption(image):
    image = image.copy()
    draw, font = ImageDraw.Draw(image), ImageFont.load_default(image.height // 14)
    draw.rectangle((0, 0.88 * image.height, image.width, image.height), "black")
    draw.text((8, 0.9 * image.height), "Breaking news from the studio", "white", font)
    draw.text((12, 12), "STOCK PHOTO", "white", font)
    return image


def paste_into_page(image):
    page = draw_form(0).convert("RGB")
    ImageDraw.Draw(page).rectangle((0, 300, 620, 640), (245, 245, 245))
    page.paste(ImageOps.contain(image, (380, 300)), (120, 320))
    return page


EDITS = {
    "crop": lambda image: image.crop((0.2 * image.width, 0, image.width, 0.8 * image.height)),
    "mirror": ImageOps.mirror,
    "quarter turn": lambda image: image.rotate(90, expand=True),
    "tilt": lambda image: image.rotate(6, Image.Resampling.BICUBIC),
    "padding": lambda image: ImageOps.expand(image, (20, 70), "white"),
    "dark": lambda image: ImageEnhance.Brightness(image).enhance(0.6),
    "grey": ImageOps.grayscale,
    "caption": add_caption,
    "page": paste_into_page,
}


def encode_jpegs(images):
    return {name: encode_image(image, "JPEG", quality=85) for name, image in images.items()}


def list_clusters(data, column="near_duplicate_of"):
    clusters = defaultdict(list)
    links = ensure_duplicates_marked(data).images.select("image_id", column).drop_nulls().collect()
    for image_id, smallest_id in links.sort("image_id").iter_rows():
        clusters[smallest_id].append(image_id)
    assert all(smallest_id == members[0] for smallest_id, members in clusters.items())
    return sorted(clusters.values())


def write_files(directory, files):
    directory.mkdir()
    for name, content in files.items():
        (directory / name).write_bytes(content)
    pl.DataFrame({"image": list(files), "question": "What is it?", "answer": "a view"}).write_csv(
        directory.with_suffix(".csv")
    )
    return directory.with_suffix(".csv"), directory


@pytest.fixture
def mirrored_source(tmp_path):
    """(table, image directory) for eight photos `Na.jpg` and their mirror images `Nb.jpg`."""
    images = {f"{n}a.jpg": draw_photo(n) for n in range(8)}
    images |= {f"{n}b.jpg": ImageOps.mirror(images[f"{n}a.jpg"]) for n in range(8)}
    return write_files(tmp_path / "photos", encode_jpegs(images))


def count_separated_pairs(data):
    return data.select(pl.col("split").n_unique().over(pl.col("image_id").str.head(1)) - 1).sum().item() // 2


@pytest.mark.parametrize("edit", EDITS)
def test_an_edited_photo_joins_its_original_and_no_other_photo_with_the_same_edit(edit):
    images = {f"{n}": draw_photo(n) for n in range(3)}
    images |= {f"{n} edited": EDITS[edit](image) for n, image in images.items()}
    data = make_image_dataset(encode_jpegs(images))
    assert list_clusters(data) == [[f"{n}", f"{n} edited"] for n in range(3)]
    assert list_clusters(data, "copy_of") == []


@pytest.mark.parametrize("draw", [draw_chart, draw_form, draw_scene, draw_x_ray])
def test_similar_graphics_stay_distinct_and_join_their_copies(draw):
    files = {f"{n}": encode_image(draw(n)) for n in range(4)}
    files["0 half"] = encode_image(resize_to_half(draw(0)))
    if draw is not draw_x_ray:
        files |= {f"{n}": encode_image(draw(n), "JPEG", quality=75) for n in range(4, 8)}
    assert list_clusters(make_image_dataset(files)) == [["0", "0 half"]]


def test_demo_scenes_stay_distinct():
    assert list_clusters(generate_demo_pool(scenes=200, seed=3)) == []


def test_different_photos_in_one_frame_stay_distinct():
    images = {str(n): draw_photo(0) for n in range(1, 5)}
    for n, frame in images.items():
        frame.paste(draw_photo(int(n)).resize((160, 120)), (80, 60))
    assert list_clusters(make_image_dataset(encode_jpegs(images))) == []


def test_a_collage_does_not_link_its_photos():
    images = {"left": draw_photo(1), "right": draw_photo(2)}
    images["collage"] = Image.fromarray(np.hstack(list(images.values())))
    clusters = list_clusters(make_image_dataset(encode_jpegs(images)))
    assert not any({"left", "right"} <= set(cluster) for cluster in clusters)


def test_many_edits_of_one_photo_form_one_cluster_with_few_verifications(monkeypatch):
    photo, verified = draw_photo(30), []
    is_same_photo = matching.is_same_photo
    monkeypatch.setattr(matching, "is_same_photo", lambda *pair: verified.append(1) or is_same_photo(*pair))
    images = {f"crop {n:02}": photo.crop((n, 2 * n, 250 + n, 190 + 2 * n)) for n in range(20)}
    images |= {f"mirror {n:02}": ImageOps.mirror(photo).rotate(n / 4) for n in range(20)}
    assert list_clusters(make_image_dataset(encode_jpegs(images))) == [sorted(images)]
    assert 39 <= len(verified) <= 3 * len(images)


def test_candidates_grow_linearly_when_every_photo_has_the_same_keypoints():
    keypoints = features.compute_features([encode_image(draw_photo(0))])["keypoints"]
    assert 299 <= len(find_candidates(keypoints.gather([0] * 300))) <= 4 * 300


@pytest.mark.parametrize("size", [(1, 1), (3, 900), (900, 30), (24, 24), (400, 26)])
def test_tiny_and_narrow_images_do_not_fail(size):
    pixels = np.random.default_rng(0).integers(0, 256, (size[1] // 4 + 1, size[0] // 4 + 1), np.uint8)
    files = {"a": encode_image(Image.fromarray(pixels).resize(size)), "corrupt": b"\xff\xd8", "empty": b""}
    assert list_clusters(make_image_dataset(files | {"b": files["a"]})) == [["a", "b"]]


@pytest.mark.parametrize("format", ["GIF", "TIFF", "PNG", "WEBP"])
def test_multi_frame_files_are_duplicates_only_if_every_frame_is(format):
    def encode_frames(*variants, **options):
        first, *others = (draw_landscape(n).resize((120, 90)) for n in variants)
        return encode_image(first, format, save_all=True, append_images=others, **options)

    files = {"a": encode_frames(0, 1), "other": encode_frames(0, 2), "longer": encode_frames(0, 1, 2)}
    files |= {"still": encode_frames(0), "a copy": encode_frames(0, 1, duration=70, dpi=(90, 90))}
    assert files["a"] != files["a copy"]
    assert list_clusters(make_image_dataset(files)) == [["a", "a copy"]]


def test_a_second_run_decodes_and_verifies_nothing(monkeypatch):
    data = make_image_dataset(encode_jpegs({"a": draw_photo(40), "b": ImageOps.flip(draw_photo(40))}))
    assert list_clusters(data) == [["a", "b"]]
    monkeypatch.setattr(Image, "open", None)
    monkeypatch.setattr(matching, "is_same_photo", None)
    assert list_clusters(data) == [["a", "b"]]


@pytest.mark.full
def test_a_split_keeps_near_duplicates_together_unless_restricted_to_exact_copies(mirrored_source, tmp_path):
    table, directory = mirrored_source
    exact = vd.split.iid(vd.load(table, images=directory, exact_copies=True))
    assert "near_duplicate_of" not in exact.image_columns
    assert count_separated_pairs(exact) > 0
    exact.save(tmp_path / "exact")
    assert not vd.audit(exact, only="leakage").leakage.overlaps
    # The restriction ends with the run, so a stored dataset that has only `copy_of` is searched again.
    assert vd.audit(tmp_path / "exact", only="leakage").leakage.overlaps
    resplit = vd.split.iid(vd.load(tmp_path / "exact"))
    assert count_separated_pairs(resplit) == 0
    assert count_separated_pairs(vd.split.iid(vd.load(resplit, exact_copies=True))) > 0
    resplit.save(tmp_path / "resplit")
    vd.verify(tmp_path / "resplit", rebuild=True)


def test_the_report_shows_matched_pairs_with_those_in_two_splits_first(mirrored_source):
    table, directory = mirrored_source
    split = pl.when(pl.col("image_id") == "5b.jpg").then(pl.lit("test")).otherwise(pl.lit("train"))
    audit = vd.audit(vd.load(table, images=directory).with_columns(split=split), only="leakage")
    first, *others = pairs = audit.leakage.matched_pairs
    assert (first.image_ids, first.splits, first.is_copy) == (("5a.jpg", "5b.jpg"), ("train", "test"), False)
    assert sorted(pair.image_ids for pair in pairs) == [(f"{n}a.jpg", f"{n}b.jpg") for n in range(8)]
    assert all(pair.splits == ("train", "train") for pair in others)
    assert audit.leakage.matched_image_count == 16
    assert audit.to_html().partition("Matched images")[2].count('<img src="data:image/jpeg') >= 16


def test_a_mirror_image_may_have_another_answer(mirrored_source):
    _, directory = mirrored_source
    rows = {"image": ["0a.jpg", "0b.jpg"], "question": "How many are on the left?", "answer": ["1", "2"]}
    data = vd.load(pl.DataFrame(rows), images=directory)
    assert vd.audit(data, only="leakage").defects.contradicting.rows == 0
    assert len(vd.derive.counting(data)) == 2


def test_recorded_copies_do_not_replace_moved_images_unless_restricted_to_exact_copies(mirrored_source):
    table, directory = mirrored_source
    data = vd.split.iid(vd.load(table, images=directory, exact_copies=True))
    shutil.rmtree(directory)
    assert len(vd.split.iid(data)) == 16
    with pytest.raises(InputError, match="--exact-copies"):
        vd.split.iid(data.with_metadata(exact_copies=False))


def test_a_history_from_before_near_duplicates_rebuilds_without_them(mirrored_source, tmp_path):
    table, directory = mirrored_source
    vd.split.iid(vd.load(table, images=directory, exact_copies=True)).save(tmp_path / "stored")
    manifest = json.loads((path := tmp_path / "stored" / "manifest.json").read_text())
    del manifest["exact_copies"]
    for step in manifest["steps"]:
        del step["near_duplicates"]
    path.write_text(json.dumps(manifest))
    vd.verify(tmp_path / "stored", rebuild=True)


@pytest.mark.full
def test_an_index_matches_photos_and_graphics_after_its_files_are_removed(tmp_path):
    indexed = {"photo.png": draw_photo(50), "chart.png": draw_chart(1), "unused.png": draw_photo(51)}
    files = {name: encode_image(image) for name, image in indexed.items()}
    table, directory = write_files(tmp_path / "benchmark", files | {"again.png": files["photo.png"]})
    queries = {"cropped": EDITS["crop"](draw_photo(50)), "other": draw_photo(52), "chart": draw_chart(1)}
    queries = make_image_dataset(
        encode_jpegs(queries | {"other chart": draw_chart(2)}) | {"same": files["unused.png"]}
    )
    expected = [
        ("chart", "chart.png", False),
        ("cropped", "again.png", False),
        ("cropped", "photo.png", False),
        ("same", "unused.png", True),
    ]
    assert len(ImageIndex.from_dataset(vd.load(table)).missing_ids) == 4
    located = vd.load(table, images=directory)
    assert ImageIndex.from_dataset(located, persist=True).match(queries).rows() == expected
    shutil.rmtree(directory)
    for data in (located, vd.load(table)):
        index = ImageIndex.from_dataset(data, persist=True)
        assert index.missing_ids.is_empty()
        assert index.match(queries).rows() == expected
    assert index.match(vd.load(pl.DataFrame({"question": ["?"]}))).is_empty()


@pytest.mark.full
def test_edits_of_real_photos_are_found_without_false_links(real_data_directory):
    paths = sorted((real_data_directory / "coco" / "coco_mini" / "val2017").glob("*.jpg"))[:40]
    files = {path.name: path.read_bytes() for path in (real_data_directory / "clevr").rglob("*.png")}
    for path in paths:
        with Image.open(path) as image:
            photo = image.convert("RGB")
        files[path.stem] = path.read_bytes()
        files |= encode_jpegs({f"{path.stem} {name}": edit(photo) for name, edit in EDITS.items()})
    clusters = list_clusters(make_image_dataset(files))
    assert all(len({name.split()[0] for name in cluster}) == 1 for cluster in clusters)
    found_count = sum(len(cluster) - 1 for cluster in clusters if " " not in cluster[0])
    assert found_count >= 0.97 * len(paths) * len(EDITS)
