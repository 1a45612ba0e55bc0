import gzip
import io
import zipfile
from collections import defaultdict

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import vqadata as vd
from tests.images.image_factories import (
    draw_chart,
    draw_form,
    draw_landscape,
    draw_scene,
    draw_x_ray,
    encode_image,
    make_image_dataset,
    resize_to_half,
)
from vqadata.images.duplicates import candidate_pairs, pixel_comparison
from vqadata.images.duplicates.detection import find_copy_pairs
from vqadata.images.duplicates.hash_search import MAX_HAMMING_DISTANCE, find_hash_matches
from vqadata.images.units import ensure_duplicates_marked


def find_clusters(files):
    clusters = defaultdict(set)
    marked = ensure_duplicates_marked(make_image_dataset(files)).images.drop_nulls("copy_of").collect()
    for image_id, copy_of in marked.select("image_id", "copy_of").iter_rows():
        clusters[copy_of].add(image_id)
    assert all(name == min(members) for name, members in clusters.items())
    return sorted(map(sorted, clusters.values()))


def encode_with_duplicates(images):
    files = {}
    for name, image in images.items():
        files[f"{name}"] = encode_image(image)
        files[f"{name} half"] = encode_image(resize_to_half(image))
        if image.mode != "I;16":
            files[f"{name} jpeg"] = encode_image(image, "JPEG", quality=40)
    return files


@pytest.mark.full
@pytest.mark.parametrize("draw", [draw_chart, draw_form, draw_scene, draw_x_ray, draw_landscape])
def test_similar_images_stay_distinct_and_their_duplicates_are_found(draw):
    files = encode_with_duplicates({number: draw(number) for number in range(5, 10)})
    assert find_clusters(files) == [sorted(name for name in files if name[0] == str(n)) for n in range(5, 10)]


@pytest.mark.parametrize("draw", [draw_chart, draw_form, draw_scene])
def test_similar_jpeg_images_stay_distinct(draw):
    assert find_clusters({str(n): encode_image(draw(n), "JPEG", quality=75) for n in range(6)}) == []


def test_single_colour_images_are_duplicates_only_if_their_bytes_are_equal():
    files = {str(n): encode_image(Image.new("RGB", (40, 30), (n, 90, 90)), "JPEG") for n in (0, 3, 6)}
    assert find_clusters(files | {"copy": files["3"]}) == [["3", "copy"]]


def test_all_orientations_and_modes_of_an_image_form_one_cluster():
    image = draw_landscape(1)
    transpose = Image.Transpose
    inverses = [
        transpose.FLIP_LEFT_RIGHT,
        transpose.ROTATE_180,
        transpose.FLIP_TOP_BOTTOM,
        transpose.TRANSPOSE,
    ]
    inverses += [transpose.ROTATE_90, transpose.TRANSVERSE, transpose.ROTATE_270]
    files = {"plain": encode_image(image), "cmyk": encode_image(image.convert("CMYK"), "JPEG", quality=90)}
    files |= {"alpha": encode_image(image.convert("RGBA")), "webp": encode_image(image, "WEBP")}
    for orientation, transposition in enumerate(inverses, 2):
        exif = Image.Exif()
        exif[0x0112] = orientation
        files[f"orientation {orientation}"] = encode_image(image.transpose(transposition), "JPEG", exif=exif)
    assert find_clusters(files | {"other": encode_image(draw_landscape(2))}) == [sorted(files)]


def test_many_duplicates_form_one_cluster_with_a_low_neighbour_limit(monkeypatch):
    monkeypatch.setattr("vqadata.images.duplicates.detection._MAX_NEIGHBOURS", 2)
    monkeypatch.setattr(candidate_pairs, "_LEAF_SIZE", 8)
    files = {
        f"{number} {quality} {image.width}": encode_image(image, "JPEG", quality=quality)
        for number in (3, 4)
        for image in (draw_landscape(number), resize_to_half(draw_landscape(number)))
        for quality in (40, 41, 42, 90, 91, 92)
    }
    assert find_clusters(files) == [sorted(name for name in files if name[0] == n) for n in "34"]


def test_corrupt_images_do_not_fail_a_split_and_duplicates_stay_together(tmp_path):
    files = {f"{n}.jpg": encode_image(draw_landscape(n), "JPEG") for n in range(12)}
    files |= {f"small{n}.jpg": encode_image(resize_to_half(draw_landscape(n)), "JPEG") for n in range(12)}
    files |= {
        "empty.jpg": b"",
        "empty2.jpg": b"",
        "truncated.jpg": files["0.jpg"][:2000],
        "text.jpg": b"<html>",
    }
    with zipfile.ZipFile(tmp_path / "images.zip", "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    rows = pl.DataFrame({"image": list(files), "question": "What is it?", "answer": "a view"})
    data = vd.split.iid(vd.load(rows, images=tmp_path / "images.zip"))
    split = dict(data.select("image_id", "split").iter_rows())
    assert all(split[f"{n}.jpg"] == split[f"small{n}.jpg"] for n in range(12))
    assert data.images.select(pl.col("copy_of").count()).collect().item() == 24


def test_detection_reruns_after_images_are_added(tmp_path):
    for name, image in {
        "one/a.png": draw_landscape(1),
        "two/b.png": resize_to_half(draw_landscape(1)),
    }.items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_bytes(encode_image(image))
    rows = pl.DataFrame({"image": ["a.png", "b.png"], "question": "What is it?"})
    located = vd.load(
        ensure_duplicates_marked(vd.load(rows, images=tmp_path / "one")), images=tmp_path / "two"
    )
    first = ensure_duplicates_marked(vd.load(rows[:1], images=tmp_path / "one"))
    for data in (located, first.concat(vd.load(rows[1:], images=tmp_path / "two"))):
        assert ensure_duplicates_marked(data).images.collect()["copy_of"].to_list() == ["a.png", "a.png"]


def test_cached_detection_decodes_nothing(monkeypatch):
    files = encode_with_duplicates({"a": draw_landscape(20), "b": draw_landscape(21)})
    first = find_clusters(files)
    monkeypatch.setattr(Image, "open", None)
    monkeypatch.setattr(pixel_comparison, "compute_duplicate_distance", None)
    assert find_clusters(files) == first
    assert find_clusters({name: files[name] for name in files if name < "b"}) == first[:1]


def test_duplicates_between_datasets_with_colliding_ids(tmp_path):
    (tmp_path / "1.png").write_bytes(encode_image(draw_landscape(2)))
    (tmp_path / "2.png").write_bytes(encode_image(resize_to_half(draw_landscape(1))))
    (tmp_path / "3.png").write_bytes(encode_image(draw_landscape(4)))
    other = vd.load(pl.DataFrame({"image": ["1.png", "2.png", "3.png"], "question": "?"}), images=tmp_path)
    data = make_image_dataset({f"{n}.png": encode_image(draw_landscape(n)) for n in (1, 2, 3)})
    assert find_copy_pairs(data, other).sort("image_id").rows() == [
        ("1.png", "2.png", False),
        ("2.png", "1.png", True),
    ]
    assert find_copy_pairs(data, vd.load(pl.DataFrame({"question": ["?"]}))).is_empty()


@given(st.integers(0, 2**32), st.integers(0, 200))
def test_hash_matches_agree_with_brute_force(seed, count):
    rng = np.random.default_rng(seed)
    hashes = rng.integers(0, 2**64, count, np.uint64)
    for index in range(1, count, 2):
        bits = rng.choice(64, rng.integers(0, MAX_HAMMING_DISTANCE + 3), replace=False)
        hashes[index] = int(hashes[index - 1]) ^ sum(1 << int(bit) for bit in bits)
    is_match = (np.bitwise_count(hashes[:, None] ^ hashes) <= MAX_HAMMING_DISTANCE) & ~np.eye(
        count, dtype=bool
    )
    matches = find_hash_matches(hashes)
    assert ((matches >= 0) == is_match.any(axis=1)).all()
    assert is_match[np.flatnonzero(matches >= 0), matches[matches >= 0]].all()


@pytest.mark.full
def test_duplicates_of_real_photos_are_found_without_false_merges(real_data_directory):
    photos = {
        int(path.stem[-12:]): path.read_bytes()
        for path in sorted((real_data_directory / "coco").rglob("*.jpg"))
    }
    assert len(photos) == 395
    files = {}
    for number, content in photos.items():
        image = Image.open(io.BytesIO(content))
        files[f"{number} original"] = content
        files[f"{number} half"] = encode_image(resize_to_half(image), "JPEG")
        files[f"{number} q40"] = encode_image(image, "JPEG", quality=40)
    clusters = find_clusters(files)
    assert all(len({name.split()[0] for name in group}) == 1 for group in clusters)
    duplicate_count = sum(len(group) - 1 for group in clusters if any("original" in name for name in group))
    print(f"{duplicate_count} of {2 * len(photos)} duplicates found")
    assert duplicate_count >= 0.99 * 2 * len(photos)


@pytest.mark.full
def test_real_rendered_and_drawn_scenes_stay_distinct(real_data_directory):
    files = {
        path.name: path.read_bytes() for path in (real_data_directory / "clevr" / "images").rglob("*.png")
    }
    shapes = np.unique(
        np.load(
            io.BytesIO(gzip.decompress((real_data_directory / "shapes" / "val.input.npy.gz").read_bytes()))
        ),
        axis=0,
    )
    files |= {
        str(n): encode_image(Image.fromarray(pixels), "JPEG", quality=90) for n, pixels in enumerate(shapes)
    }
    assert len(files) > 50
    assert find_clusters(files) == []
