import gzip
import json
import pickle
from collections import defaultdict

import numpy as np
import polars as pl
import pytest
from PIL import Image, ImageDraw

import vqadata as vd
from vqadata.errors import InputError
from vqadata.images import embedding
from vqadata.images.embedding_model import VisionModel
from vqadata.steps.enrich.embeddings import step as step_module

COLOURS = ["red", "green", "blue"]


@pytest.fixture
def disc_dataset(tmp_path, monkeypatch):
    """Twelve discs in three colours, with a question each, and an empty cache."""
    monkeypatch.setenv("VQADATA_CACHE", str(tmp_path / "cache"))
    (tmp_path / "images").mkdir()
    names = [f"{COLOURS[n % 3]}{n}.png" for n in range(12)]
    for n, name in enumerate(names):
        image = Image.new("RGB", (96, 64), "white")
        ImageDraw.Draw(image).ellipse((10 + n, 10, 50 + n, 50), COLOURS[n % 3])
        image.save(tmp_path / "images" / name)
    rows = pl.DataFrame({"image": names, "question": "What colour is it?", "answer": COLOURS * 4})
    return vd.load(rows, images=tmp_path / "images")


def get_vectors(data):
    return dict(data.images.select("image_id", "embedding").collect().iter_rows())


def build_embedded_dataset(rows, vectors, **columns):
    table = pl.DataFrame({"image_id": list(vectors), "embedding": list(vectors.values()), **columns})
    data = vd.load(pl.DataFrame(rows).with_columns(question=pl.lit("Why?"), answer=pl.lit("x")))
    return vd.Dataset(data.questions, table.lazy())


def get_candidates(data):
    return {
        (split, image): candidates
        for split, image, candidates in data.select("split", "image_id", "pair_candidates").rows()
    }


def test_the_built_in_descriptor_finds_images_of_the_same_colour(disc_dataset, tmp_path):
    vd.enrich.embeddings(disc_dataset, model="builtin").save(tmp_path / "embedded")
    data = vd.derive.pair_candidates(vd.load(tmp_path / "embedded"), count=3)
    for colour, candidates in data.select("answer", "pair_candidates").rows():
        assert len(candidates) == 3
        assert all(name.startswith(colour) for name in candidates)


def test_an_interrupted_run_resumes_and_a_changed_image_is_embedded_again(
    disc_dataset, tmp_path, monkeypatch
):
    embedded_contents = []

    def embed_and_record(contents):
        if interrupt and len(embedded_contents) >= 4:
            raise KeyboardInterrupt
        embedded_contents.extend(contents)
        return embedding.compute_descriptors(contents)

    monkeypatch.setattr(step_module, "compute_descriptors", embed_and_record)
    monkeypatch.setattr("vqadata.threads.THREAD_COUNT", 1)
    interrupt = True
    with pytest.raises(KeyboardInterrupt):
        vd.enrich.embeddings(disc_dataset, model="builtin", batch_size=2)
    interrupt = False
    first = get_vectors(vd.enrich.embeddings(disc_dataset, model="builtin", batch_size=2))
    assert len(embedded_contents) == 12
    Image.new("RGB", (9, 9), "black").save(tmp_path / "images" / "red0.png")
    second = get_vectors(vd.enrich.embeddings(disc_dataset, model="builtin"))
    assert len(embedded_contents) == 13
    assert [name for name in first if first[name] != second[name]] == ["red0.png"]


def test_a_corrupt_image_is_reported_and_is_never_a_candidate(disc_dataset, tmp_path):
    (tmp_path / "images" / "red0.png").write_bytes(b"not an image")
    data = vd.enrich.embeddings(disc_dataset, model="builtin")
    assert (data.results["embedded"], data.results["unreadable"]) == (11, 1)
    assert "red0.png" in data.history[-1].summary[-1]
    candidates = get_candidates(vd.derive.pair_candidates(data))
    assert candidates.pop(("train", "red0.png")) == []
    assert all(len(names) == 10 and "red0.png" not in names for names in candidates.values())


def test_a_duplicate_is_no_candidate_for_its_original_and_is_listed_once(disc_dataset, tmp_path):
    (tmp_path / "images" / "red3.png").write_bytes((tmp_path / "images" / "red0.png").read_bytes())
    candidates = get_candidates(
        vd.derive.pair_candidates(vd.enrich.embeddings(disc_dataset, model="builtin"))
    )
    for (_, name), names in candidates.items():
        assert len({"red0.png", "red3.png"} & {name, *names}) == 1


def test_candidates_are_the_nearest_of_the_same_split_whatever_the_row_order():
    points = np.random.default_rng(0).normal(size=(90, 5))
    vectors = {f"p{n}": point.tolist() for n, point in enumerate(points)}
    rows = pl.DataFrame({"image_id": list(vectors), "split": ["train", "train", "test"] * 30})
    candidates = get_candidates(vd.derive.pair_candidates(build_embedded_dataset(rows, vectors)))
    for (split, name), names in candidates.items():
        others = [other for other_split, other in candidates if other_split == split and other != name]
        others.sort(key=lambda other: -np.dot(vectors[name], vectors[other]) / np.linalg.norm(vectors[other]))
        assert names == others[:24]
    reversed_data = build_embedded_dataset(rows.reverse(), dict(reversed(vectors.items())))
    assert get_candidates(vd.derive.pair_candidates(reversed_data)) == candidates
    only_test = get_candidates(vd.derive.pair_candidates(reversed_data, split="test"))
    assert only_test == {key: names if key[0] == "test" else [] for key, names in candidates.items()}


def test_an_image_without_questions_takes_part_in_its_own_split():
    vectors = {"a": [1.0, 0.0], "moved": [1.0, 0.1], "pooled": [1.0, 0.2], "elsewhere": [1.0, 0.3]}
    rows = {"image_id": ["a", "moved"], "split": ["train", "test"]}
    data = build_embedded_dataset(rows, vectors, split=["train", "train", "train", "validation"])
    assert get_candidates(vd.derive.pair_candidates(data)) == {
        ("train", "a"): ["pooled"],
        ("test", "moved"): [],
    }


USER_VECTORS = {"1": [0.5, -1.0], "2": [2.0, 0.25]}
VECTOR_FILES = {
    "v.npz": lambda path: np.savez(path, image_id=[1, 2, 3], embedding=[*USER_VECTORS.values(), [0, 0]]),
    "v.parquet": lambda path: pl.DataFrame(
        {"image_id": [1, 2], "embedding": USER_VECTORS.values()}
    ).write_parquet(path),
    "v.jsonl": '{"image_id": 2, "embedding": [2, 0.25]}\n{"image_id": 1, "embedding": [0.5, -1]}\n',
    "lists.csv": 'image_id,embedding\n1,"[0.5, -1]"\n2,[2.   0.25]\n',
    "pandas.csv": ",Image ID,width,0,1\n0,1,640,0.5,-1\n1,2,480,2,0.25\n",
}


@pytest.fixture
def two_image_dataset():
    return vd.load(pl.DataFrame({"image_id": [1, 2], "question": "Why?", "answer": "x"}))


@pytest.mark.parametrize("name", VECTOR_FILES)
def test_precomputed_vectors_are_read_from_each_file_format(name, two_image_dataset, tmp_path):
    path, content = tmp_path / name, VECTOR_FILES[name]
    path.write_text(content) if isinstance(content, str) else content(path)
    data = vd.enrich.embeddings(two_image_dataset, vectors=path)
    assert get_vectors(data) == USER_VECTORS
    assert data.metadata.inputs[-1].name == name


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("image_id,d0,d1\n1,1,2\n1,3,4\n", "several vectors for '1'"),
        ("image_id,d0,d1\n1,1,2\n2,nan,4\n", "'2' have a missing or infinite"),
        ("image_id,d0,d1\n1,1,2\n2,cat,4\n", "'2' holds 'cat'"),
        ("image_id,embedding\n1,1 2\n2,3\n3,4 5\n", "those of '2' do not"),
        ("image_id,d0,d1\n7,1,2\n", "No id in v.csv matches an image"),
        ("name,d0,d1\n1,1,2\n", "needs image_id"),
        ("image_id,d0,d1\n", "no vectors"),
    ],
)
def test_invalid_vectors_are_rejected(content, message, two_image_dataset, tmp_path):
    (tmp_path / "v.csv").write_text(content)
    with pytest.raises(InputError, match=message):
        vd.enrich.embeddings(two_image_dataset, vectors=tmp_path / "v.csv")


def test_errors_name_the_missing_input(two_image_dataset):
    with pytest.raises(InputError, match="--images"):
        vd.enrich.embeddings(two_image_dataset)
    with pytest.raises(InputError, match="enrich embeddings"):
        vd.derive.pair_candidates(two_image_dataset)


def read_coco_classes(real_data_directory):
    classes = defaultdict(set)
    for path in sorted(real_data_directory.glob("coco/*/annotations/instances_*")):
        content = json.loads(
            gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        )
        for annotation in content["annotations"]:
            classes[str(annotation["image_id"])].add(annotation["category_id"])
    return classes


@pytest.mark.full
def test_dinov2_neighbours_share_object_classes(real_data_directory):
    classes = {
        name: category_ids - {1} for name, category_ids in read_coco_classes(real_data_directory).items()
    }  # people are everywhere
    files = {str(int(path.stem)): str(path) for path in real_data_directory.glob("coco/*_*/*2017/*.jpg")}
    names = sorted(name for name in files if classes.get(name))
    rows = pl.DataFrame(
        {"image": [files[name][len(str(real_data_directory)) + 1 :] for name in names], "name": names}
    )
    data = vd.load(rows.with_columns(question=pl.lit("What is here?")), images=real_data_directory)
    data = vd.derive.pair_candidates(vd.enrich.embeddings(data), count=3)
    id_to_name = dict(data.select("image_id", "name").rows())
    neighbour_rate = np.mean(
        [
            bool(classes[name] & classes[id_to_name[candidates[0]]])
            for name, candidates in data.select("name", "pair_candidates").rows()
        ]
    )
    random_rate = np.mean([bool(classes[a] & classes[b]) for a in names for b in names if a != b])
    print(f"{len(names)} photos: nearest {neighbour_rate:.1%}, random {random_rate:.1%}")
    assert len(names) > 200
    assert neighbour_rate > 5 * random_rate


@pytest.mark.full
@pytest.mark.parametrize("kind", ["vit", "resnet", "clip"])
def test_models_from_a_directory_and_their_cache(kind, disc_dataset, tmp_path):
    import transformers as hf

    small = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    build_model, processor = {
        "vit": (lambda: hf.ViTForImageClassification(hf.ViTConfig(**small)), hf.ViTImageProcessorPil),
        "resnet": (
            lambda: hf.ResNetModel(hf.ResNetConfig(hidden_sizes=[8, 16], depths=[1, 1])),
            hf.ConvNextImageProcessorPil,
        ),
        "clip": (
            lambda: hf.CLIPModel(hf.CLIPConfig(text_config=small, vision_config=small, projection_dim=16)),
            hf.CLIPImageProcessorPil,
        ),
    }[kind]
    directory = str(tmp_path / "model")
    processor().save_pretrained(directory)
    build_model().save_pretrained(directory)
    first, again = (vd.enrich.embeddings(disc_dataset, model=directory) for _ in range(2))
    assert (first.results["embedded"], first.results["dimensions"]) == (12, 16)
    assert first.results == again.results
    unpickled_model = pickle.loads(pickle.dumps(VisionModel(directory)))  # as a cluster's worker gets it
    image = next(disc_dataset.pictures())
    vector = unpickled_model([image.read()])["embedding"][0].to_list()
    assert vector == pytest.approx(get_vectors(first)[image.image_id], abs=1e-4)
    build_model().save_pretrained(directory)
    assert get_vectors(vd.enrich.embeddings(disc_dataset, model=directory)) != get_vectors(first)


@pytest.mark.full
def test_a_directory_without_a_model_is_rejected(disc_dataset, tmp_path):
    with pytest.raises(InputError, match="cannot be loaded as a vision model"):
        vd.enrich.embeddings(disc_dataset, model=str(tmp_path))
