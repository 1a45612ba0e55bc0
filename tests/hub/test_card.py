import json

import pytest

import vqadata as vd
from vqadata.hub import card_statistics
from vqadata.hub.card_merge import parse_card

ROWS = [
    {"image": f"{n % 10}.jpg", "question": f"Is item {n} there?", "answer": "no" if n < 28 else "maybe",
     "split": "train" if n < 20 else "test", "view": "front"}
    for n in range(30)
]  # fmt: skip
METADATA = """
description: Scans from **two** clinics. <script>
languages: [en, no]
citation: |
  @misc{scans, title={Scans}}
intended_use: Research.
limitations: [Few rows., One reader.]
columns: {view: The side of the scan.}
"""


def test_the_card_and_both_commands_report_leakage(tmp_path, cli, monkeypatch):
    monkeypatch.setattr(card_statistics, "MAX_AUDITED_ROWS", 20)  # the check covers more than the sample
    vd.load(ROWS).save(tmp_path / "data")
    finding = "Images in both train and test: 10, affecting 100.0% of test."
    assert (
        finding
        in cli("export", tmp_path / "data", "--to", "hub", "--no-images", "-o", tmp_path / "hub").stdout
    )
    assert finding in (tmp_path / "hub" / "README.md").read_text().partition("## Leakage")[2]
    assert finding in cli("push", tmp_path / "hub", "owner/name", "--dry-run").stdout


def test_leakage_covers_hidden_splits_and_copies_under_other_names(demo, tmp_path):
    (tmp_path / "scans").mkdir()
    for name in ("a.jpg", "b.jpg"):
        (tmp_path / "scans" / name).write_bytes(next(demo.pictures(["scene00000"])).read())
    rows = {
        "question": ["a?", "b?"],
        "answer": ["x", "y"],
        "image": ["a.jpg", "b.jpg"],
        "split": ["train", "test"],
    }
    manifest = vd.export(
        vd.load(rows, images=tmp_path / "scans"), tmp_path / "hub", to="hub", hide_answers="test"
    )
    assert any(finding.startswith("Images under another id in both") for finding in manifest.leakage)


def test_the_card_has_the_authors_text_an_example_intervals_and_coverage(tmp_path):
    (tmp_path / "card.yaml").write_text(METADATA)
    vd.export(data := vd.load(ROWS), tmp_path / "hub", to="hub", columns="view", card=tmp_path / "card.yaml")
    fields, text = parse_card((tmp_path / "hub" / "README.md").read_text())
    assert fields["language"] == ["en", "no"]
    prior = vd.score(data, vd.baseline(data, "prior"), split="test")
    for expected in (
        "Scans from **two** clinics. &lt;script>",
        "## Intended use\n\nResearch.",
        "## Limitations\n\n- Few rows.\n- One reader.",
        "## Citation\n\n    @misc{scans, title={Scans}}",
        "| question | Is item 0 there? |",
        "| view | The side of the scan. |",
        f"| prior | 80.0 ({prior.low:.1f} to {prior.high:.1f}) |",
        "| test | 80.0% | 50.0% |",
    ):
        assert expected in text
    assert json.loads((tmp_path / "hub" / "croissant.json").read_text())["citeAs"].startswith("@misc")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("limitation: x", "Did you mean 'limitations'"),
        ("languages: English", "ISO 639"),
        ("description: [a, b]", r"Expected `str`.*description"),
        ("columns: {anwser: x}", "Did you mean 'answer'"),
        ("Some prose.", "YAML mapping"),
        ("a: [", "Cannot read"),
    ],
)
def test_an_invalid_metadata_file_is_rejected(content, message, tmp_path):
    (tmp_path / "card.yaml").write_text(content)
    with pytest.raises(vd.InputError, match=message):
        vd.export(vd.load(ROWS), tmp_path / "hub", to="hub", card=tmp_path / "card.yaml")
