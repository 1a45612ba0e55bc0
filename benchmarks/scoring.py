"""`score`, the blind baselines and the caption metrics."""

import gzip
import json

import numpy as np
import polars as pl

import vqadata as vd
from benchmarks.harness import SIZES, BenchmarkRunner, Timing
from vqadata.text.tokens import tokenise_captions

_FOLD_SETUP = """
import numpy as np, polars as pl, vqadata as vd
from vqadata.baselines.question_only import fit_question_model
from vqadata.images.units import units
from vqadata.metrics.scorer import score_rows
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import SGDClassifier
data = vd.load({source!r})
is_test = pl.Series(units(data).assign_folds() == 0)
train, test = data.where(~is_test), data.where(is_test)
questions = test.select("question").to_series()
"""
_SGD_CODE = """
rows = train.select("question", "answer")
vectorizer = TfidfVectorizer(ngram_range=(1, 2), min_df=2)
model = SGDClassifier(random_state=0, n_jobs=-1)
model.fit(vectorizer.fit_transform(rows["question"]), rows["answer"])
predictions = pl.Series(model.predict(vectorizer.transform(questions)))
"""
_QUESTION_ONLY_CODE = "predictions = fit_question_model(train).predict(questions)\n"
_PRINT_ACCURACY_CODE = "print(100 * score_rows(test, predictions).mean())"

# In each group of captions, the first is the candidate and the others are references.
_CAPTIONS_SETUP = """
import json
import numpy as np, polars as pl
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge
from vqadata.metrics.captions import CaptionCorpus
groups = json.load(open({path!r}))
"""
_PYCOCOEVALCAP_CODE = """
arguments = [{n: group[part] for n, group in enumerate(groups)} for part in (slice(1, None), slice(1))]
bleu = Bleu(4).compute_score(*arguments, verbose=0)[0]
print(*bleu, Rouge().compute_score(*arguments)[0], Cider().compute_score(*arguments)[0])
"""
_CAPTIONS_CODE = """
texts = pl.Series(groups)
references = texts.list.slice(1)
row_indices = np.repeat(np.arange(len(texts)), references.list.len())
corpus = CaptionCorpus(texts.list.first().str.split(" "), references.explode().str.split(" "), row_indices)
print(*corpus.compute_bleu(np.zeros(len(texts), int))[0], corpus.rouge_l.mean(), corpus.cider.mean())
"""


def run_benchmarks(bench: BenchmarkRunner) -> None:
    _measure_score(bench)
    _measure_question_only(bench)
    _measure_caption_metrics(bench)
    for name in ("prior", "question-only"):
        code = f"vd.baseline(vd.load(source), {name!r}).write_json(out)"
        bench.time_command(f"baseline {name}", f"baseline {name} {{source}} -o {{out}}", code)
    bench.time_step("enrich blind-scores")
    for source in map(bench.ensure_dataset, SIZES):
        bench.time_cli("baseline", "prior", source, "-o", f"{source}.json")
    command = "score {source} --predictions {source}.json"
    bench.time_command("score", command, "vd.score(vd.load(source), source + '.json')")
    for metric in ("wups-0.9", "meteor"):
        code = f"vd.score(vd.load(source), source + '.json', metric={metric!r})"
        bench.time_command(f"score --metric {metric}", f"{command} --metric {metric}", code, full=None)


def _measure_score(bench: BenchmarkRunner) -> None:
    def time_score(size: str, repeat: int) -> Timing:
        predictions_path = bench.ensure_generated_input(size) / "predictions.json"
        arguments = bench.ensure_dataset(size), "--predictions", predictions_path, "--json", bench.output_path
        return bench.time_cli("score", *arguments, repeat=repeat)

    timing = time_score("full", repeat=5)
    overall = json.loads(bench.output_path.read_text())["overall"]
    target = "47.8694, as the official evaluator"
    bench.record_result("VQA accuracy at full size", f"{overall:.4f}", target, round(overall, 4) == 47.8694)
    bench.check_speedup("`score`", timing, "`json.load`", bench.json_load_timing, 6)
    if bench.ten_times:
        bench.check_scaling("`score`", timing, time_score("tenfold", repeat=2))


def _measure_question_only(bench: BenchmarkRunner) -> None:
    data = vd.load(bench.sample_path)
    accuracy = vd.score(data, vd.baseline(data, "question-only")).overall
    name = "`question-only` on the sample, five folds"
    bench.record_result(name, f"{accuracy:.2f}", "at least 37.3", accuracy >= 37.3)
    setup = _FOLD_SETUP.format(source=str(bench.sample_path))
    timing = bench.time_python(_QUESTION_ONLY_CODE + _PRINT_ACCURACY_CODE, setup, repeat=3)
    reference = bench.time_python(_SGD_CODE + _PRINT_ACCURACY_CODE, setup)
    bench.check_speedup("`question-only`, one fold", timing, "`SGDClassifier`", reference, 10)
    accuracy, sgd_accuracy = float(timing.stdout.split()[0]), float(reference.stdout.split()[0])
    measured = f"{accuracy:.2f}; `SGDClassifier` {sgd_accuracy:.2f}"
    bench.record_result("`question-only`, accuracy on that fold", measured, "higher", accuracy > sgd_accuracy)


def _measure_caption_metrics(bench: BenchmarkRunner) -> None:
    from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer

    source = bench.data_directory / "karpathy" / "coco_karpathy_test.json.gz"
    groups = [row["caption"] for row in json.loads(gzip.decompress(source.read_bytes()))]
    records = {index: [{"caption": text} for text in group] for index, group in enumerate(groups)}
    java_groups = list(PTBTokenizer().tokenize(records).values())
    tokenised = iter(
        tokenise_captions(pl.Series([text for group in groups for text in group])).list.join(" ")
    )
    vqadata_groups = [[next(tokenised) for _ in group] for group in groups]

    def run_metrics(code: str, groups: list[list[str]], repeat: int = 1) -> tuple[Timing, np.ndarray]:
        (path := bench.scratch_directory / "tokens.json").write_text(json.dumps(groups))
        timing = bench.time_python(code, _CAPTIONS_SETUP.format(path=str(path)), repeat)
        return timing, np.array(timing.stdout.split()[:6], float)

    reference, expected = run_metrics(_PYCOCOEVALCAP_CODE, java_groups, repeat=2)
    timing, actual = run_metrics(_CAPTIONS_CODE, java_groups, repeat=3)
    name, error = "BLEU, ROUGE-L and CIDEr-D", np.abs(actual - expected).max()
    bench.check_speedup(name, timing, "pycocoevalcap", reference, 3)
    bench.record_result(
        f"{name}, largest difference on the same tokens", f"{error:.1e}", "at most 1e-6", error <= 1e-6
    )
    points = 100 * np.abs(run_metrics(_CAPTIONS_CODE, vqadata_groups)[1] - expected).max()
    name += ", largest difference between vqadata's tokeniser and the Java one"
    bench.record_result(name, f"{points:.4f} points", "under 0.1", points < 0.1)
