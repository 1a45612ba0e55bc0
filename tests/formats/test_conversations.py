import base64
import json

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import vqadata as vd
from tests.formats.table.test_embedded_images import IMAGE_A, read_row_images

DATA_URL = "data:image/png;base64," + base64.b64encode(IMAGE_A).decode()


def make_conversation(*texts, **fields):
    messages = [{"from": ("human", "gpt")[index % 2], "value": text} for index, text in enumerate(texts)]
    return {**fields, "conversations": messages}


def make_messages(*contents, system=None, **fields):
    messages = [{"role": ("user", "assistant")[n % 2], "content": value} for n, value in enumerate(contents)]
    return {**fields, "messages": ([{"role": "system", "content": system}] if system else []) + messages}


def make_text(text):
    return {"type": "text", "text": text}


def make_url(url):
    return {"type": "image_url", "image_url": {"url": url, "detail": "low"}}


LLAVA_RECORDS = [
    make_conversation(
        "<image>\nWhat?", "a mug", "Full?", "no", id=7, image="coco/train2017/000000000009.jpg"
    ),
    make_conversation("Why?\n<image>", "$5 ${answer}", id=7, image="a.png", model="", score=None),
    make_conversation("Is <image> darker than <image>?", "yes", id="x", image=["a.png", "b.png"]),
    make_conversation("<image>\nColour?", "red", "<image>\nColour?", "blue", image=["a.png", "b.png"]),
    make_conversation("Picture 1: <img>c.png</img>\nColour?", "red", id="tag"),
    make_conversation("<video>\nWhat does it do?", "sits", id="clip", video="clips/v1.mp4"),
    make_conversation("<image>\nAge?\n(A) young\n(B) old\nGive the letter.", "B.", id="mc", image="d.png"),
    make_conversation("Which?\nA. x\nB. y", "E", "", "", "Hello?", id="odd", meta={"tags": [1, "a"]}),
    make_conversation("<image>", "A caption.", id="caption", image="e.png", question="extra"),
]
TOOL_CALL = [
    {"role": "user", "content": "Weather?", "name": "ann"},
    {"role": "assistant", "content": None, "tool_calls": [{"id": "1"}]},
    {"role": "tool", "content": "12"},
    {"role": "assistant", "content": "Mild.", "weight": 0},
]
MESSAGES_RECORDS = [
    make_messages(
        [{"type": "image"}, make_text("Colour?")],
        "red",
        "Shape?",
        "round",
        system="Be brief.",
        images=["a.png"],
    ),
    make_messages([{"type": "image", "image": "b.png"}, make_text("Size?")], [make_text("big")]),
    make_messages([make_text("Is"), make_url("a.png"), make_text("like"), make_url("b.png")], "no"),
    make_messages([make_text("Shade?"), make_url(DATA_URL)], "black"),
    make_messages([{"type": "video", "video": "v.mp4"}, make_text("Count?")], 3),
    {"messages": TOOL_CALL},
]


@pytest.fixture
def load_records(tmp_path):
    def load(records, **options):
        (tmp_path / "source.json").write_text(json.dumps(records))
        return vd.load(tmp_path / "source.json", **options)

    return load


@pytest.fixture
def export_records(tmp_path):
    def export(data, to="llava", **options):
        vd.export(data, tmp_path / "out.json", to=to, overwrite=True, **options)
        return json.loads((tmp_path / "out.json").read_text())

    return export


def select_turns(data):
    images = pl.coalesce("image_ids", pl.concat_list("image_id").list.drop_nulls())
    return data.select("question", "answer", images).rows()


def test_llava_turns(load_records):
    assert select_turns(load_records(LLAVA_RECORDS)) == [
        ("What?", "a mug", ["coco/train2017/000000000009.jpg"]),
        ("Full?", "no", ["coco/train2017/000000000009.jpg"]),
        ("Why?", "$5 ${answer}", ["a.png"]),
        ("Is <image> darker than <image>?", "yes", ["a.png", "b.png"]),
        ("Colour?", "red", ["a.png"]),
        ("Colour?", "blue", ["a.png", "b.png"]),
        ("Colour?", "red", ["c.png"]),
        ("What does it do?", "sits", []),
        ("Age?\nGive the letter.", "old", ["d.png"]),
        ("Which?\nA. x\nB. y", "E", []),
        (None, None, []),
        ("Hello?", None, []),
        (None, "A caption.", ["e.png"]),
    ]


def test_messages_turns(load_records):
    data = load_records(MESSAGES_RECORDS)
    assert [turn for turn in select_turns(data) if turn[0] != "Shade?"] == [
        ("Colour?", "red", ["a.png"]),
        ("Shape?", "round", ["a.png"]),
        ("Size?", "big", ["b.png"]),
        ("Is\n<image>\nlike", "no", ["a.png", "b.png"]),
        ("Count?", "3", []),
        ("Weather?", "Mild.", []),
    ]
    assert read_row_images(data.filter(pl.col("question") == "Shade?")) == [[IMAGE_A]]
    assert data.select(pl.col("system_prompt", "video").drop_nulls().first()).row(0) == ("Be brief.", "v.mp4")


@pytest.mark.parametrize(("records", "to"), [(LLAVA_RECORDS, "llava"), (MESSAGES_RECORDS, "messages")])
def test_saved_and_filtered_conversations_return_in_their_own_form(
    records, to, load_records, export_records, tmp_path
):
    load_records(records).save(tmp_path / "saved")
    data = vd.load(tmp_path / "saved")
    assert export_records(data, to) == records
    filtered = data.filter(~pl.col("question").is_in(["Why?", "Size?"]).fill_null(False))
    assert export_records(filtered, to) == [records[0], *records[2:]]
    vd.export(data, tmp_path / "out.jsonl", to=to, overwrite=True)
    assert list(map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())) == records
    assert select_turns(vd.load(tmp_path / "out.jsonl")) == select_turns(data)


@pytest.mark.parametrize(
    ("records", "to"), [(LLAVA_RECORDS[:7], "messages"), (MESSAGES_RECORDS, "llava-next")]
)
def test_conversion_keeps_turns_images_and_conversations(records, to, load_records, export_records):
    data = load_records(records)
    converted = export_records(data, to, images=False)
    assert len(converted) == len(records)
    assert [turn[1:] for turn in select_turns(load_records(converted))] == [
        turn[1:] for turn in select_turns(data)
    ]


@pytest.mark.parametrize(
    ("record", "answer", "expected"),
    [
        (LLAVA_RECORDS[0], "no", LLAVA_RECORDS[0] | make_conversation("<image>\nFull?", "no")),
        (LLAVA_RECORDS[3], "red", make_conversation("<image>\nColour?", "red", image=["a.png"])),
        (
            LLAVA_RECORDS[3],
            "blue",
            make_conversation("<image>\n<image>\nColour?", "blue", image=["a.png", "b.png"]),
        ),
        (
            make_conversation("<img>a.png</img>\nP?", "x", "Q?", "y"),
            "y",
            make_conversation("<img>a.png</img>\nQ?", "y"),
        ),
        (
            make_messages([make_url("a.png"), make_text("P?")], "x", "Q?", "y", system="Be brief."),
            "y",
            make_messages(
                [{"type": "image_url", "image_url": {"url": "a.png"}}, make_text("Q?")],
                "y",
                system="Be brief.",
            ),
        ),
    ],
)
def test_a_remaining_turn_keeps_its_images_and_system_prompt(
    record, answer, expected, load_records, export_records
):
    data = load_records([record, record | {"id": "other"}]).filter(pl.col("answer") == answer)
    to = "messages" if "messages" in record else "llava"
    assert export_records(data, to, partial_conversations=True)[0] == expected
    with pytest.raises(vd.InputError, match="--partial-conversations"):
        export_records(data, to)


@pytest.mark.parametrize("dropped_answer", ["x", "y", "z"])
def test_a_conversation_that_lacks_a_turn_is_omitted(dropped_answer, load_records, tmp_path, cli):
    records = [make_conversation("P?", "x", "Q?", "y", "R?", "z"), *LLAVA_RECORDS[:2]]
    load_records(records).filter(pl.col("answer") != dropped_answer).save(tmp_path / "filtered")
    arguments = "export", tmp_path / "filtered", "--to", "llava", "--overwrite", "-o", tmp_path / "out.json"
    assert "Omitted 2 rows of 1 conversation" in cli(*arguments).stderr
    assert json.loads((tmp_path / "out.json").read_text()) == records[1:]
    cli(*arguments, "--partial-conversations")
    assert len(json.loads((tmp_path / "out.json").read_text())[0]["conversations"]) == 4


@pytest.mark.parametrize(
    "record",
    [
        make_messages([make_url(DATA_URL), make_text("P?")], "x", "Q?", "y"),
        make_messages("<image>\nP?", "x", "Q?", "y", images=[DATA_URL]),
    ],
)
def test_image_files_are_written_only_if_a_record_names_them(record, load_records, export_records, tmp_path):
    data = load_records([record])
    assert export_records(data, "messages") == [record]
    assert not (tmp_path / "out_images").exists()
    (converted,) = export_records(data, "llava")
    assert (tmp_path / converted["image"]).read_bytes() == IMAGE_A


def test_edits_reach_the_export(load_records, export_records):
    data = load_records([record | {"split": "train"} for record in (LLAVA_RECORDS[0], LLAVA_RECORDS[6])])
    data = data.with_columns(pl.col("answer").replace({"no": 'a "bit"', "old": "young"}))
    first, second = export_records(data.rename_splits({"train": "test"}))
    assert first == LLAVA_RECORDS[0] | make_conversation(
        "<image>\nWhat?", "a mug", "Full?", 'a "bit"', split="test"
    )
    assert (second["conversations"][1]["value"], second["split"]) == ("A", "test")


def test_hidden_answers_are_absent_from_the_export(load_records, export_records):
    data = load_records([MESSAGES_RECORDS[0], {"messages": TOOL_CALL}], as_split="test")
    text = json.dumps(export_records(data, "messages", hide_answers="test"))
    assert "Shape?" in text
    assert not [answer for answer in ("red", "round", "Mild.") if answer in text]


def test_conversations_without_ids_stay_in_one_split(load_records, export_records):
    records = [make_conversation(f"P{n % 15}?", f"x{n}", "Q?", "y") for n in range(30)]
    data = vd.split.iid(load_records(records))
    exported = [record for split in data.splits for record in export_records(data, split=split)]
    assert sorted(exported, key=str) == sorted(records, key=str)
    with pytest.raises(vd.InputError, match="Pass --split NAME"):
        export_records(data)


def test_a_question_with_a_placeholder_gets_no_second_one(export_records):
    (record,) = export_records(vd.load([{"image": "a.png", "question": "<image>How many?", "answer": "2"}]))
    assert record["conversations"][0]["value"] == "<image>How many?"


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"conversations": []}, "no user turn"),
        ({"conversations": [{"from": "narrator", "value": "x"}]}, "'narrator'"),
        (make_conversation(None, "x"), "content None"),
        (make_conversation([make_url("data:image/png;base64,A")], "x"), "not complete base64"),
        ({"id": 1}, "no field"),
        (3, "not an object"),
    ],
)
def test_an_invalid_record_is_rejected_or_dropped(record, message, load_records):
    with pytest.raises(vd.InputError, match=f"source.json: record 2 .*{message}"):
        load_records([LLAVA_RECORDS[0], record])
    data = load_records([LLAVA_RECORDS[0], record], drop_invalid=True)
    assert (len(data), len(data.dropped)) == (2, 1)


FRAGMENTS = [
    "<image>",
    "<video>",
    "<img>a.png</img>",
    "\n",
    " ",
    "w",
    "${question}",
    "\\",
    '"',
    "\nA. x\nB. y",
    "A",
]
texts = st.lists(st.sampled_from(FRAGMENTS), max_size=4).map("".join)
contents = texts | st.lists(
    texts.map(make_text) | st.sampled_from([{"type": "image"}, make_url("b.png")]), max_size=3
)


@pytest.mark.full
@given(
    st.lists(st.tuples(st.lists(contents, min_size=1, max_size=4), st.integers(0, 2)), min_size=1, max_size=6)
)
def test_any_conversation_round_trips(tmp_path_factory, conversations):
    records = [make_messages(*values, images=["c.png", "d.png"][:count]) for values, count in conversations]
    (path := tmp_path_factory.mktemp("chat") / "chat.json").write_text(json.dumps(records))
    vd.export(vd.load(path), output := path.with_name("out.json"), to="messages")
    assert json.loads(output.read_text()) == records
