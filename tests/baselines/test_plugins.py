import json

import pytest

import vqadata as vd
from vqadata.baselines.registry import BASELINES
from vqadata.baselines.strongest import measure_blind_score


def predict_last_word(context, fold):
    return context.data.select("question").to_series().filter(fold.test).str.extract(r"(\w+)\W*$")


LAST_WORD = vd.Baseline("the last word of the question", predict_last_word, is_fitted=False)
TOO_FEW = vd.Baseline("one answer in all", lambda context, fold: predict_last_word(context, fold).head(1))


@pytest.fixture
def source(tmp_path):
    rows = [{"question": f"Is it b{n}?", "answer": f"b{n}" if n % 4 else "x"} for n in range(8)]
    vd.load(rows).save(tmp_path / "data")
    return tmp_path / "data"


def test_one_definition_serves_the_commands_the_audit_and_python(install_plugin, cli, source, tmp_path):
    install_plugin(BASELINES, "vqadata.baselines", "last-word", f"{__name__}:LAST_WORD")
    cli("baseline", "last-word", source, "-o", tmp_path / "predictions.json")
    score = cli("score", source, "--predictions", tmp_path / "predictions.json", "--json", "-")
    assert json.loads(score.stdout)["overall"] == 75
    audit = cli("audit", source, "--fail-over", "last-word=70", code=1)
    assert audit.stdout.startswith("The best blind model scores 75.0")
    assert "last-word is 75" in audit.stderr
    assert vd.baseline(vd.load(source), "last-word")["answer"][0] == "b0"
    assert measure_blind_score(vd.load(source)).baseline == "last-word"


def test_a_wrong_number_of_answers_is_reported(install_plugin, source):
    install_plugin(BASELINES, "vqadata.baselines", "too-few", f"{__name__}:TOO_FEW")
    with pytest.raises(vd.InputError, match="too-few returned 1 answer for 2 rows"):
        vd.baseline(vd.load(source), "too-few")
