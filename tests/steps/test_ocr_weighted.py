import gzip
import json
from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from scipy.stats import chisquare

import vqadata as vd
from tests.images.image_factories import draw_landscape, encode_image, make_image_dataset, resize_to_half
from vqadata.steps.sample.ocr_weighted.class_sampler import ClassSampler


def build_pool(*rows):
    """Build an image pool from one `(classes, token_count, split)` per image."""
    images = pl.LazyFrame(
        [
            (f"p{index}", classes, ["word"] * tokens, split)
            for index, (classes, tokens, split) in enumerate(rows)
        ],
        ["image_id", "classes", "ocr_tokens", "split"],
        orient="row",
    )
    return replace(make_image_dataset({}), images=images)


def get_image_splits(data):
    return dict(data.images.select("image_id", "split").collect().iter_rows())


@pytest.fixture(scope="module")
def textvqa(real_data_directory):
    """The dataset, and two mappings parsed independently: images by class, and token counts by image."""
    files = (
        real_data_directory / "textvqa" / "TextVQA_0.5.1_val.json.gz",
        real_data_directory / "textvqa" / "ocr" / "val_ocr_tokens.json",
    )
    members = defaultdict(set)
    for row in json.loads(gzip.decompress(files[0].read_bytes()))["data"]:
        for name in row["image_classes"]:
            members[name].add(row["image_id"])
    readings = json.loads(files[1].read_text())
    readings = readings["data"] if isinstance(readings, dict) else readings
    return vd.load(*files), members, {row["image_id"]: len(row["ocr_tokens"]) for row in readings}


def test_weights_equal_an_independent_calculation_and_the_sample_has_more_text(textvqa):
    data, members, boxes = textvqa
    means = {name: np.mean([boxes[image] for image in images]) for name, images in members.items()}
    all_classes = vd.sample.ocr_weighted(data, size=500, probe=10_000).results["classes"]
    assert {entry["name"]: entry["weight"] for entry in all_classes} == pytest.approx(
        {n: m / sum(means.values()) for n, m in means.items()}
    )

    sample = vd.sample.ocr_weighted(data, size=500)
    for entry in sample.results["classes"]:
        assert entry["probed"] == min(100, len(members[entry["name"]]))
        assert entry["probed"] == 100 or entry["mean_boxes"] == pytest.approx(means[entry["name"]])
    splits = get_image_splits(sample)
    all_images = [boxes[image] for image in set().union(*members.values())]
    mean_boxes = {"weighted": np.mean([boxes[image] for image in splits]), "uniform": np.mean(all_images)}
    assert sample.results["mean_boxes"] == pytest.approx(mean_boxes["weighted"])
    assert sample.results["uniform_mean_boxes"] == pytest.approx(mean_boxes["uniform"])
    assert mean_boxes["weighted"] > mean_boxes["uniform"] + 2 * np.std(all_images) / 500**0.5
    assert Counter(splits.values()) == {"train": 385, "validation": 55, "test": 60}
    assert all(splits[image] == split for image, split in sample.select("image_id", "split").iter_rows())
    assert len(sample) + len(sample.dropped) == len(data)


def test_draw_frequencies_over_many_seeds_fit_the_weights(textvqa):
    data, members, boxes = textvqa
    classes = ClassSampler.from_pool(data.images.collect(), 0)
    means = np.array([np.mean([boxes[image] for image in members[name]]) for name in classes.names])
    weights, all_images = means / means.sum(), np.ones(len(classes.image_keys), np.bool_)
    first_draws = [
        next(replace(classes, seed=seed).iter_draws(weights, all_images, "train")) for seed in range(5000)
    ]
    by_class = np.bincount([class_index for _, class_index in first_draws], minlength=len(weights))
    assert by_class[weights == 0].sum() == 0
    fit = chisquare(by_class[weights > 0], 5000 * weights[weights > 0])
    assert fit.pvalue > 0.01
    # An image in several classes can be drawn through each of them.
    probability = np.zeros(len(all_images))
    for weight, image_indices in zip(weights, classes.members, strict=True):
        probability[image_indices] += weight / len(image_indices)
    decile = np.argsort(np.argsort(probability)) * 10 // len(probability)
    observed = np.bincount(decile[[image for image, _ in first_draws]])
    assert chisquare(observed, 5000 * np.bincount(decile, probability)).pvalue > 0.01


def test_a_large_sample_follows_the_weights():
    rows = [([name], tokens, "train") for name, tokens in [("a", 1), ("b", 3), ("c", 6)] for _ in range(4000)]
    classes = vd.sample.ocr_weighted(build_pool(*rows), size=3000).results["classes"]
    assert chisquare([entry["drawn"] for entry in classes], [1800, 900, 300]).pvalue > 0.01


def test_exhausted_and_overlapping_classes_still_give_distinct_images():
    rows = (
        [(["sign", "street"], 9, "train")] * 3 + [(["street"], 1, "train")] * 7 + [(["sky"], 0, "train")] * 20
    )
    data = vd.sample.ocr_weighted(build_pool(*rows), size=14)
    assert len(get_image_splits(data)) == 14
    assert set(get_image_splits(data)) > {f"p{index}" for index in range(10)}
    assert data.results["unweighted"] == 4
    with pytest.raises(vd.InputError, match="only 30 distinct"):
        vd.sample.ocr_weighted(build_pool(*rows), size=31)
    with pytest.raises(vd.InputError, match="has text"):
        vd.sample.ocr_weighted(build_pool(*rows[10:]))


def test_test_comes_from_the_sources_test_whatever_the_row_order():
    origins = ["train", "validation", "test"]
    source = build_pool(*[([f"class {n % 7}"], n % 5, origins[n % 3]) for n in range(900)])
    splits = get_image_splits(vd.sample.ocr_weighted(source, size=200, probe=20))
    moves = Counter((origins[int(image[1:]) % 3], split) for image, split in splits.items())
    assert moves == {("train", "train"): 154, ("train", "validation"): 22, ("test", "test"): 24}
    assert (
        get_image_splits(
            vd.sample.ocr_weighted(replace(source, images=source.images.reverse()), size=200, probe=20)
        )
        == splits
    )
    assert get_image_splits(vd.sample.ocr_weighted(source, size=200, probe=20, seed=1)) != splits


@pytest.fixture
def pool_directory(tmp_path, monkeypatch):
    """A directory per split and class, and a fake OCR engine that finds one word in each image."""
    read_images = []

    def extract_one_word(image):
        read_images.append(image)
        return [("word", [0, 0, 1, 1], 1.0)]

    monkeypatch.setenv("VQADATA_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("vqadata.images.ocr._extract_words", extract_one_word)
    monkeypatch.setattr("vqadata.images.ocr._get_engine_version", lambda: "0")
    files = {
        f"train/{'café' if n % 2 else 'shop'}/{n}.jpg": encode_image(draw_landscape(n), "JPEG")
        for n in range(12)
    }
    files |= {
        "test/shop/0.png": encode_image(resize_to_half(draw_landscape(0))),
        "train/shop/cut.jpg": b"\xff\xd8\xff",
    }
    for name, content in files.items():
        (tmp_path / "pool" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "pool" / name).write_bytes(content)
    return tmp_path / "pool", read_images


def test_only_the_probed_images_are_read(pool_directory):
    directory, read_images = pool_directory
    data = vd.sample.ocr_weighted(vd.load(directory), size=6, probe=2)
    assert 3 <= len(read_images) <= data.results["probed"] == 4
    assert {entry["name"] for entry in data.results["classes"]} == {"café", "shop"}
    assert data.results["estimated"]


def test_corrupt_images_and_duplicates_of_test_images_are_rejected(pool_directory):
    data = vd.sample.ocr_weighted(vd.load(pool_directory[0]), size=12)
    assert {name.split("/")[-1] for name in get_image_splits(data)} == {
        "0.png",
        *(f"{n}.jpg" for n in range(1, 12)),
    }
    with pytest.raises(vd.InputError, match="only 11 distinct"):
        vd.sample.ocr_weighted(vd.load(pool_directory[0]), size=13, test=0.05)


def test_the_recipe_on_the_demo_shows_weights_and_yield_in_its_report(demo_directory, tmp_path, cli):
    cli("build", "textvqa", "--set", f"source={demo_directory}", "--set", "size=60", "-o", tmp_path / "out")
    assert len(get_image_splits(vd.load(tmp_path / "out"))) == 60
    report = (tmp_path / "out" / "report.html").read_text()
    assert "in a uniform sample" in report
    assert "Highest weights" in report
