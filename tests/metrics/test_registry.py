import json
import sys

import numpy as np
import polars as pl
import pytest

import vqadata as vd
from tests.factories import make_rows, write_json
from vqadata.metrics import registry
from vqadata.metrics.base import ExtraMetrics
from vqadata.metrics.intervals import Estimate

ROWS = make_rows(60)
PREDICTIONS = {row["question_id"]: "nothing" for row in ROWS}


@pytest.fixture(autouse=True)
def clear_user_metrics():
    yield
    registry._USER_METRICS.clear()
    sys.modules.pop("tests.metrics.plugin", None)


@pytest.fixture(scope="module")
def data():
    return vd.load(ROWS)


def test_one_definition_serves_the_score_and_audit_commands(cli, install_plugin, tmp_path):
    target = "tests.metrics.plugin:score_first_letter"
    install_plugin(registry.METRICS, "vqadata.metrics", "first-letter", target)
    source = write_json(tmp_path / "rows.json", ROWS)
    predictions = write_json(tmp_path / "predictions.json", PREDICTIONS)
    assert "first-letter" in cli("score", "--help").stdout.replace("-\n", "-").replace(" ", "")

    options = ["--metric", "first-letter", "--json", "-"]
    result = json.loads(cli("score", source, "--predictions", predictions, *options).stdout)
    expected = 100 * np.mean([row["answer"].startswith("n") for row in ROWS])
    assert result["description"] == "Accuracy of the first letter"
    assert result["overall"] == pytest.approx(expected)
    assert 0 < result["low"] < expected < result["high"]

    audit = json.loads(cli("audit", source, "--only", "baselines", *options).stdout)
    assert audit["baselines"]["metric"] == "first-letter"


def test_aggregate_and_extra_metrics_are_used(data):
    def aggregate_maximum(rows, _cluster_codes, group_codes):
        return {
            group: Estimate(rows.scores[group_codes == group].max(), None, None, row_count)
            for group, row_count in zip(*np.unique(group_codes, return_counts=True), strict=True)
        }

    def report_total(rows):
        return ExtraMetrics({"total": rows.scores.sum()}, ["A note."])

    define = vd.metric(
        "longest", is_proportion=False, aggregate=aggregate_maximum, extra_metrics=[report_total]
    )
    define(lambda _context, predictions: predictions.str.len_chars())
    result = vd.score(data, PREDICTIONS, metric="longest")
    assert (result.overall, result.figures, result.notes) == (7, {"total": 7 * len(ROWS)}, ["A note."])
    with pytest.raises(vd.InputError, match="longest is not"):
        vd.score(data, PREDICTIONS, metric="longest", blind=PREDICTIONS)


def test_null_scores_count_as_zero(data):
    vd.metric("null")(
        lambda _context, predictions: pl.repeat(None, len(predictions), dtype=pl.Float64, eager=True)
    )
    assert vd.score(data, PREDICTIONS, metric="null").overall == 0


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda _context, _predictions: 1, "one score per row"),
        (lambda _context, predictions: predictions.str.len_chars(), "returned 7.*is_proportion=False"),
    ],
)
def test_invalid_scores_are_rejected(data, function, message):
    vd.metric("invalid")(function)
    with pytest.raises(vd.InputError, match=message):
        vd.score(data, PREDICTIONS, metric="invalid")


@pytest.mark.parametrize(("name", "message"), [("vqa", "built-in"), (len, "needs a name")])
def test_invalid_names_are_rejected(name, message):
    with pytest.raises(vd.InputError, match=message):
        vd.metric(name)
