import gzip
import json
from collections import Counter

import polars as pl
import pytest

import vqadata as vd
from vqadata.formats.registry import discover_readers

# (path, format, published count, expression that computes the count if it is not the row count)
DATASETS = [
    ("vqa_v2/Val.zip", "vqa", 32_723, None),
    ("vqa_v2/first_rows", "vqa", 5, None),
    ("vqa_v2/with_images", "vqa", 224, None),
    ("vqa_x/nle", "vqa-x", 1_459, None),
    ("vqa_x/textual", "vqa-x", 29_459 + 1_459 + 1_968, None),
    ("textvqa/TextVQA_0.5.1_val.json.gz", "textvqa", 5_000, None),
    ("textvqa/TextVQA_0.5.1_test.json.gz", "textvqa", 5_734, None),
    ("textvqa/vqa_format", "textvqa", 34_602, None),
    ("textvqa/ocr", "textvqa", 5_000, None),
    ("textvqa/first_rows", "textvqa", 5, None),
    ("st_vqa", "st-vqa", 50, None),
    ("gqa/ood", "gqa", 1_733 + 1_063, None),
    ("gqa/testdev_flat", "table", 12_578, None),
    ("coco/coco_mini", "coco", 400 + 395, pl.col("answers").list.len().sum()),
    ("coco/tiny_coco", "coco", 250 + 250, pl.col("answers").list.len().sum()),
    ("karpathy", "karpathy", 10_000, None),
    ("coco_qa", "coco-qa", 78_736, None),
    ("daquar", "daquar", 6_795, None),
    ("visual_genome", "visual-genome", 721, None),
    ("fvqa", "fvqa", 5_826, None),
    ("shapes", "shapes", 1_024, None),
    ("ok_vqa/OpenEnded_mscoco_train2014_questions.json.gz", "ok-vqa", 9_009, None),
    ("ok_vqa/OpenEnded_mscoco_val2014_questions.json", "ok-vqa", 5_046, None),
    ("ok_vqa/lxmert", "lxmert", 9_009 + 5_046, None),
    ("a_okvqa", "a-okvqa", 1_145 + 6_702, None),
    ("nocaps", "nocaps", 4_500 + 10_600, None),
    ("flickr30k", "flickr30k", 10, pl.col("answers").list.len().sum()),
    ("conceptual_captions", "conceptual-captions", 15_833, None),
    ("r2r", "r2r", 340 + 1_391, pl.col("path_id").n_unique()),
    ("reverie/data", "reverie", 515, pl.col("id").n_unique()),
    ("reverie/data_v2", "reverie", 1_292 + 2_244, pl.col("id").n_unique()),
    ("vlm_benchmarks/blink/val_answers.json.gz", "blink", 1_901, None),
    ("vlm_benchmarks/chartqa", "chartqa", 2_500, None),
    ("vlm_benchmarks/hallusionbench/HallusionBench.json.gz", "hallusionbench", 1_129, None),
    ("vlm_benchmarks/lmms_eval", "lmms-eval", 2_017, None),
    ("vlm_benchmarks/mathvista/testmini.json.gz", "mathvista", 1_000, None),
    (
        "vlm_benchmarks/mmbench/llava-v1.5-13b.xlsx",
        "vlmevalkit-results",
        1_176,
        pl.col("rotation_of").null_count(),
    ),
    ("vlm_benchmarks/mmmu/answer_dict_val.json.gz", "mmmu", 900, None),
    ("vlm_benchmarks/mmmu_pro/gpt-4o_vision_cot.jsonl.gz", "mmmu-pro", 1_730, None),
    ("vlm_benchmarks/pope", "pope", 8_910, pl.col("answer").count()),
    ("vlm_benchmarks/sugarcrepe/swap_att.json.gz", "sugarcrepe", 666, None),
    ("vlm_benchmarks/vsr/dev.jsonl.gz", "vsr", 1_097, None),
]
DATASET_PATHS = [path for path, *_ in DATASETS]


def read_json(path):
    return json.loads(gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes())


@pytest.mark.full
@pytest.mark.parametrize(
    ("path", "format", "expected_count", "count_expression"), DATASETS, ids=DATASET_PATHS
)
def test_each_dataset_is_recognised_and_has_its_published_count(
    real_data_directory, path, format, expected_count, count_expression
):
    data = vd.load(real_data_directory / path)
    assert data.metadata.formats == (format,)
    assert (len(data) if count_expression is None else data.select(count_expression).item()) == expected_count


def test_tested_on_real_files_matches_the_tested_formats():
    claimed = {name for name, reader in discover_readers().items() if reader.tested_on_real_files}
    assert claimed == {format for _, format, *_ in DATASETS} | {"clevr"}


@pytest.mark.full
@pytest.mark.parametrize("path", DATASET_PATHS)
def test_each_dataset_can_be_audited_and_split(real_data_directory, path, cli, tmp_path):
    cli("audit", real_data_directory / path, "--json", tmp_path / "audit.json")
    split_options = ("--validation", 0) if path in ("flickr30k", "vqa_v2/first_rows") else ()
    cli("split", "iid", real_data_directory / path, "-o", tmp_path / "split", *split_options)
    data = vd.load(tmp_path / "split")
    train, test = (set(data.to_polars(name)["image_id"]) for name in ("train", "test"))
    assert train
    assert test
    assert train & test <= {None}  # null is a row with no image
    assert len(data) == len(vd.load(real_data_directory / path))


def test_both_ocr_files_give_textvqa_the_same_tokens(real_data_directory):
    questions, ocr = (
        real_data_directory / "textvqa/TextVQA_0.5.1_val.json.gz",
        real_data_directory / "textvqa/ocr",
    )
    expected = {row["image_id"]: row["ocr_tokens"] for row in read_json(ocr / "val_ocr_tokens.json")["data"]}
    for file in ocr.iterdir():
        data = vd.load(questions, file)
        assert len(data) == 5_000
        assert dict(data.images.select("image_id", "ocr_tokens").collect().iter_rows()) == expected


def test_explanations_join_only_the_loaded_questions(real_data_directory):
    data = vd.load(
        real_data_directory / "vqa_v2/Val.zip",
        file := real_data_directory / "vqa_x/textual/train_exp_anno.json.gz",
    )
    joined = dict(data.select("question_id", "explanations").drop_nulls().iter_rows())
    assert (len(data), len(joined)) == (32_723, 1_428)
    assert joined.items() <= read_json(file).items()


def test_a_okvqa_answers_are_the_gold_options(real_data_directory):
    file = real_data_directory / "a_okvqa/aokvqa_v1p0_val.json.gz"
    expected = [
        (r["question_id"], r["choices"][r["correct_choice_idx"]], r["direct_answers"])
        for r in read_json(file)
    ]
    assert vd.load(file).select("question_id", "answer", "answers").rows() == expected


def test_coco_objects_match_the_annotations(real_data_directory):
    coco = read_json(file := real_data_directory / "coco/coco_mini/annotations/instances_val2017.json")
    names = {category["id"]: category["name"] for category in coco["categories"]}
    expected = Counter(
        (str(a["image_id"]), names[a["category_id"]], bool(a["iscrowd"])) for a in coco["annotations"]
    )
    data = vd.load(file, images=real_data_directory / "coco/coco_mini/val2017")
    objects = data.images.explode("objects").select("image_id", "objects").unnest("objects").collect()
    assert Counter(objects.select("image_id", "name", "crowd").rows()) == expected
    assert sorted(objects["box"].explode()) == pytest.approx(
        sorted(x for a in coco["annotations"] for x in a["bbox"])
    )
    assert (len(objects), len(list(data.pictures()))) == (624, 79)


def test_clevr_relations_agree_with_object_coordinates(real_data_directory):
    file = real_data_directory / "clevr/scenes/CLEVR_val_scenes_500.json.gz"
    for scene, objects in zip(
        read_json(file)["scenes"], vd.load(file).images.collect()["objects"].to_list(), strict=True
    ):
        axis = scene["directions"]["right"]
        x_positions = [
            sum(a * b for a, b in zip(o["3d_coords"], axis, strict=True)) for o in scene["objects"]
        ]
        for index, scene_object in enumerate(objects):
            right_indices = {r["object"] for r in scene_object["relations"] if r["name"] == "to the left of"}
            assert {
                other for other, x in enumerate(x_positions) if x > x_positions[index] + 0.2
            } <= right_indices
            assert all(x_positions[other] > x_positions[index] for other in right_indices)


def test_gqa_relation_indices_match_the_source_objects(real_data_directory):
    file = real_data_directory / "gqa/debug_sceneGraphs.json"
    graphs = dict(vd.load(file).images.select("image_id", "objects").collect().iter_rows())
    for image_id, graph in read_json(file).items():
        source_objects, loaded_objects = graph["objects"], graphs[image_id]
        assert [
            (o["name"], r["name"], loaded_objects[r["object"]]["box"][0])
            for o in loaded_objects
            for r in o["relations"]
        ] == [
            (o["name"], r["name"], source_objects[r["object"]]["x"])
            for o in source_objects.values()
            for r in o["relations"]
        ]
