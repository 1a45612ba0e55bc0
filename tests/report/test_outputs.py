import json
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import polars as pl
import pytest
from click.testing import CliRunner

import vqadata as vd
from tests.factories import make_rows
from tests.report.samples import MARKUP, make_markup_dataset
from vqadata.cli.main import main
from vqadata.report.card import render_card_section, render_priors_svg


def make_row(number=0, **fields):
    return {"image_id": str(number), "question": f"What is {number}?", "answer": "x"} | fields


def make_image_pool():
    images = pl.LazyFrame({"image_id": ["a", "b"], "split": ["train", "test"], "classes": [["cat"], ["cat"]]})
    no_questions = vd.load([make_row()]).questions.clear()
    return vd.Dataset(no_questions, images.with_columns(aliases=pl.lit(["coco:1"])))


def make_caption_dataset():
    data = vd.load([make_row(n, answers=[f"a cat {n}", "a small cat"], answer=None) for n in range(12)])
    return data.with_columns(question=pl.lit(None, pl.String)).with_metadata(metric="cider")


KINDS = {
    "empty": (lambda: vd.load([make_row()]).filter(pl.lit(False)).where(pl.lit(False)), "no questions"),
    "one row": (lambda: vd.load([make_row()]), "100.0% of the questions"),
    "one image": (lambda: vd.load([make_row(n, image_id="a") for n in range(20)]), "100.0% of the questions"),
    "one answer": (lambda: vd.load([make_row(n) for n in range(20)]), "scores 100.0"),
    "all different": (lambda: vd.load([make_row(n, answer=f"a{n}") for n in range(20)]), "scores 0.0"),
    "no images": (lambda: vd.load([make_row(n, image_id=None) for n in range(20)]), "scores 100.0"),
    "no words": (lambda: vd.load([make_row(n, question="?") for n in range(20)]), "scores 100.0"),
    "unlabelled": (lambda: vd.load([make_row(n, answer=None) for n in range(3)]), "and no answers"),
    "unlabelled test": (
        lambda: vd.load(
            [*(make_row(n, split="train") for n in range(9)), make_row(1, split="test", answer=None)]
        ),
        "on train under cross-validation",
    ),
    "unlabelled train": (
        lambda: vd.load(
            [make_row(1, split="train", answer=None), *(make_row(n, split="test") for n in range(9))]
        ),
        "on test under cross-validation",
    ),
    "no train": (
        lambda: vd.load([make_row(n, split=["val", "test"][n % 2]) for n in range(20)]),
        "on test under",
    ),
    "a row a split": (
        lambda: vd.load([make_row(1, split="train"), make_row(2, split="test")]),
        "scores 100.0 on test,",
    ),
    "many splits": (
        lambda: vd.load([make_row(n // 9, split=f"s{n % 9}") for n in range(27)]),
        "scores 100.0",
    ),
    "captions": (make_caption_dataset, "The best blind model scores"),
    "pool": (make_image_pool, "a pool of 2 images"),
}


@pytest.mark.full
@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_dataset_gets_every_output(kind, tmp_path):
    make_dataset, headline = KINDS[kind]
    audit = vd.audit(make_dataset())
    assert headline in audit.verdict[0].text
    page = audit.to_html()
    for text in (str(audit), page, render_card_section(audit)):
        assert not re.search(r"\bnan\b|\binf\b", text)
    assert set(re.findall(r'href="#(\w+)"', page)) <= set(re.findall(r'<section id="(\w+)"', page))
    audit.save(tmp_path / "audit.json")
    assert vd.Audit.read(tmp_path / "audit.json").to_html() == page
    assert bool(render_priors_svg(audit)) == bool(audit.priors)
    comparison = vd.compare(audit, tmp_path / "audit.json")
    assert all(change.difference == 0 for change in comparison.changes.values())
    assert comparison.headline in comparison.to_html()


def test_a_pool_shows_its_classes_and_leaks():
    audit = vd.audit(make_image_pool())
    assert audit.classes == {"cat": 2}
    assert audit.leakage.overlaps[0].examples == [("a", "b")]
    assert vd.audit(make_image_pool(), split="test").classes == {"cat": 1}


class ParsedPage(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.tags, self.attributes, self.text = [], {}, ""
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= attributes

    def handle_data(self, data):
        self.text += data


def test_markup_stays_text_everywhere():
    audit = vd.audit(make_markup_dataset(), name=MARKUP)
    for page in (audit.to_html(), vd.compare(audit, audit).to_html()):
        elements = ParsedPage(page)
        assert "img" not in elements.tags
        assert elements.tags.count("script") == 1
        assert "onerror" not in elements.attributes
        assert MARKUP in elements.text
    framed = ParsedPage(audit._repr_html_())
    assert framed.tags == ["iframe"]
    assert framed.attributes["srcdoc"] == audit.to_html()
    chart = ElementTree.fromstring(render_priors_svg(audit))
    assert {element.tag.partition("}")[2] for element in chart.iter()} == {
        "svg",
        "title",
        "rect",
        "g",
        "text",
    }
    assert "img" in render_card_section(audit)
    assert not re.search(r"(?<!\\)[<\[]", render_card_section(audit))
    assert "\x1b" not in str(audit)


def test_long_texts_do_not_make_a_long_page():
    rows = [
        make_row(
            n, question=f"{n} " + "q" * 50_000, answer=f"{n % 30}" * 20_000, question_type=f"{n % 9}" * 20_000
        )
        for n in range(90)
    ]
    assert len(vd.audit(vd.split.iid(vd.load(rows)), only="priors,leakage").to_html()) < 200_000


def test_the_page_shows_a_steps_results_and_no_paths(tmp_path):
    class Weights(vd.Results, frozen=True):
        classes: list[dict]
        with_text: float
        uniform_with_text: float

    pl.DataFrame(make_rows(20)).write_csv(tmp_path / "rows.csv")
    classes = [{"name": "poster", "weight": 0.8}, {"name": "cat", "weight": 0.2}]
    audit = vd.audit(vd.load(tmp_path / "rows.csv").reporting(Weights(classes, 0.93, 0.41)), only="priors")
    history = audit.to_html().partition('<section id="history">')[2]
    assert re.search(r"(?s)0\.93.*uniform.*0\.41.*poster.*width:100\.0%.*cat.*width:25\.0%", history)
    assert str(tmp_path) not in audit.to_html() + audit.to_json()


@pytest.fixture(scope="module")
def splits_directory(tmp_path_factory):
    directory, data = tmp_path_factory.mktemp("splits"), vd.load(make_rows(200))
    vd.split.iid(data).save(directory / "iid")
    vd.split.changing_prior(data).save(directory / "shifted")
    return directory


def test_limits_set_the_exit_code(splits_directory, cli, tmp_path):
    source = splits_directory / "shifted"
    scores = json.loads(cli("audit", source, "--json", "-").stdout)["baselines"]["baselines"][1]
    test, validation = (scores["scores"][split]["value"] for split in ("test", "validation"))
    assert scores["name"] == "prior"
    assert test + 1 < validation

    def run_audit(*limits, code):
        options = [word for limit in limits for word in ("--fail-over", limit)]
        return cli(
            "audit", source, "--only", "baselines,leakage", "--json", tmp_path / "a.json", *options, code=code
        )

    assert f"on test, over the limit of {test - 1:g}" in run_audit(f"prior={test - 1}", code=1).stderr
    assert (tmp_path / "a.json").exists()
    run_audit(f"prior={test}", "shared-pictures=0", code=0)
    run_audit(f"val:prior={test + 1}", code=1)
    assert "Did you mean 'question-only'" in run_audit("question_only=40", code=2).stderr
    assert "needs a number" in run_audit("prior=nan", code=2).stderr
    assert "did not measure shift" in run_audit("shift=0.5", code=2).stderr


def test_only_and_split_narrow_the_audit(splits_directory):
    audit = vd.audit(splits_directory / "iid", only="priors", split="test")
    assert list(audit.splits) == ["test"]
    assert audit.priors
    assert audit.name == "iid"
    assert audit.baselines is audit.shortcuts is audit.leakage is None
    with pytest.raises(vd.InputError, match="Did you mean 'priors'"):
        vd.audit(splits_directory / "iid", only="prior")


def test_the_summary_prints_where_the_encoding_lacks_its_characters(splits_directory):
    result = CliRunner(charset="cp1252").invoke(
        main, ["audit", str(splits_directory / "iid"), "--only", "shortcuts"]
    )
    assert result.exit_code == 0
    assert "\\u2192" in result.stdout


def test_too_many_splits_are_rejected():
    with pytest.raises(vd.InputError, match="up to 100, but there are 101"):
        vd.audit([make_row(n, split=f"s{n}") for n in range(101)])


def test_a_report_never_replaces_data(splits_directory, cli, tmp_path):
    (questions := tmp_path / "questions.json").write_text('[{"question": "Why?"}]')
    for target in (questions, splits_directory / "iid" / "manifest.json"):
        before = target.read_bytes()
        assert "did not write it" in cli("audit", "--json", target, splits_directory / "iid", code=2).stderr
        assert target.read_bytes() == before


def test_compare_shows_before_and_after(splits_directory, cli, tmp_path):
    before, after = vd.audit(splits_directory / "iid"), vd.audit(splits_directory / "shifted")
    before.save(tmp_path / "before.json")
    outputs = ("--json", tmp_path / "c.json", "--html", tmp_path / "c.html")
    printed = cli("compare", tmp_path / "before.json", splits_directory / "shifted", *outputs).stdout
    first, second = (side.baselines.find_strongest("test").scores["test"].value for side in (before, after))
    direction = "rises" if second > first else "falls"
    assert printed.startswith(f"The best blind score {direction} from {first:.1f} to {second:.1f}.")
    change = json.loads((tmp_path / "c.json").read_text("utf-8"))["changes"]["prior"]
    first, second = (side.baselines.values("test")["prior"] for side in (before, after))
    assert change == {"before": first, "after": second, "change": second - first}
    assert "after, test" in (tmp_path / "c.html").read_text("utf-8")


def test_a_limit_that_could_never_fail_is_rejected(splits_directory, cli):
    assert (
        "from 0 to 1" in cli("audit", splits_directory / "shifted", "--fail-over", "shift=50", code=2).stderr
    )
