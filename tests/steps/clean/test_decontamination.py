import json
import shutil

import polars as pl
import pytest
from PIL import ImageOps

import vqadata as vd
from tests.factories import make_rows, make_vqa_records, write_json
from tests.images.image_factories import draw_photo


def make_record(record_id, image, *questions):
    turns = [[{"from": "human", "value": text}, {"from": "gpt", "value": "mug"}] for text in questions]
    return {"id": record_id, "image": image, "conversations": [message for turn in turns for message in turn]}


def write_benchmark(path, questions_by_image):
    rows = [
        {"question_id": f"q{number}", "image": image, "question": question, "answer": "mug"}
        for number, (image, question) in enumerate(questions_by_image.items())
    ]
    return write_json(path, rows)


def get_reasons(data):
    return dict(data.dropped.select("question_id", "reason").iter_rows())


@pytest.fixture
def mix_and_benchmarks(tmp_path):
    records = [
        make_record("planted", "gqa/n235859.jpg", "Who?", "What is on the desk?\nAnswer briefly."),
        make_record("same-image", "gqa/n235859.png", "Is it day?"),
        make_record("second", "charts/007.png", "Which bar is tallest?"),
        make_record("same-id", "photos/7.jpg", "Is it day?"),
        make_record("same-question", "gqa/n111111.jpg", "What is on the desk?", "Why?"),
    ]
    first = write_benchmark(tmp_path / "first.json", {"n235859": "What is on the desk?"})
    second = write_benchmark(tmp_path / "second.json", {"7": "Which bar is tallest?"})
    return write_json(tmp_path / "mix.json", records), first, second


def test_cleaned_mix_keeps_its_format_and_can_be_rebuilt(mix_and_benchmarks, tmp_path, cli):
    mix, *benchmarks = mix_and_benchmarks
    result = cli("clean", "contamination", mix, "--against", *benchmarks, "-o", tmp_path / "out")
    assert "Kept 1 image" in result.stdout
    assert get_reasons(vd.load(tmp_path / "out")) == {
        "planted-1": "first.json row q0: same image",
        "planted-2": "first.json row q0: same image, same question",
        "same-image": "first.json row q0: same image",
        "second": "second.json row q0: same image, same question",
    }
    cli("verify", tmp_path / "out", "--rebuild")
    cli("export", tmp_path / "out", "--to", "llava", "-o", tmp_path / "clean.json")
    assert json.loads((tmp_path / "clean.json").read_text()) == json.loads(mix.read_text())[3:]


def test_options_select_the_matches(mix_and_benchmarks):
    mix, *benchmarks = mix_and_benchmarks
    reasons = get_reasons(vd.clean.contamination(vd.load(mix), against=benchmarks, by="question"))
    assert set(reasons) == {"planted-1", "planted-2", "second"}
    assert reasons["planted-1"] == reasons["planted-2"] + " (matched by another turn)"
    reasons = get_reasons(vd.clean.contamination(vd.load(mix), against=benchmarks[1], ambiguous="drop"))
    assert reasons["same-id"] == "second.json row q0: same image id"


@pytest.mark.parametrize("order", [1, -1])
def test_adjacent_files_are_one_benchmark(order, mix_and_benchmarks, tmp_path):
    questions, annotations = make_vqa_records(make_rows(3))
    files = [
        write_json(tmp_path / "questions.json", {"questions": questions}),
        write_json(tmp_path / "annotations.json", {"annotations": annotations}),
    ]
    data = vd.load([{"image": f"train2017/{n:012}.jpg", "question": "Who?", "answer": "x"} for n in (2, 9)])
    cleaned = vd.clean.contamination(data, against=[mix_and_benchmarks[1], *files[::order]])
    assert [each["rows"] for each in cleaned.results["benchmarks"]] == [0, 1]


@pytest.mark.full
def test_index_finds_edited_photos_after_the_files_are_removed(tmp_path):
    (directory := tmp_path / "benchmark").mkdir()
    (tmp_path / "mix").mkdir()
    draw_photo(60).save(directory / "1.jpg")
    ImageOps.mirror(draw_photo(60)).save(tmp_path / "mix/edited.jpg")
    draw_photo(61).save(tmp_path / "mix/1.jpg")
    benchmark = write_benchmark(tmp_path / "bench.json", {"1.jpg": "Who?"})
    rows = pl.DataFrame({"question_id": ["a", "b"], "image": ["edited.jpg", "1.jpg"], "question": "Who?"})
    data = vd.load(rows, images=tmp_path / "mix")
    with pytest.raises(vd.InputError, match="does not exist"):
        vd.clean.contamination(data, against=benchmark, against_images=tmp_path / "absent")
    expected = {"a": "bench.json row q0: near-duplicate image, same question"}
    assert get_reasons(vd.clean.contamination(data, against=benchmark, against_images=directory)) == expected
    shutil.rmtree(directory)
    assert get_reasons(vd.clean.contamination(data, against=benchmark, against_images=directory)) == expected
    other = write_benchmark(tmp_path / "other.json", {"x.jpg": "Why?"})
    assert get_reasons(vd.clean.contamination(data, against=[other, benchmark])) == expected
    assert vd.audit(data, only="leakage", against=benchmark).over({"against-pictures": 1}) == []
