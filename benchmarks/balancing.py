"""Rebalancing, complementary pairs, the published splits, and nearest-neighbour search."""

import numpy as np

from benchmarks.harness import SIZES, BenchmarkRunner

# Gives each question four choices, with the correct answer first.
_ADD_CHOICES_CODE = """
import polars as pl, vqadata as vd
answer = pl.col("answer")
choices = pl.concat_list(answer, *(answer.shift(n, fill_value="moon") + "s" * n for n in (1, 2, 3)))
vd.load({source!r}).with_columns(choices=choices, correct_choice=pl.lit(0, pl.Int32)).save({target!r})
"""
_VECTORS_SETUP = """
import numpy as np
generator = np.random.default_rng(0)
vectors = generator.standard_normal((120_000, 384), np.float32)
vectors += generator.standard_normal((500, 384), np.float32)[generator.integers(500, size=len(vectors))]
vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
"""
_NEIGHBOURS_SETUP = "from vqadata.images.neighbours import find_nearest_neighbours\n"
_NEIGHBOURS_CODE = "np.save({path!r}, find_nearest_neighbours(vectors, 24))"
_FAISS_CODE = """
index = faiss.IndexFlatIP(384)
index.add(vectors)
np.save({path!r}, index.search(vectors, 25)[1][:, 1:])
"""
_STEPS_WITH_DEFAULT_INPUT = (
    "balance priors", "balance skew", "derive pairs", "split head-tail", "split compositional",
    "split unseen-answers",
)  # fmt: skip


def run_benchmarks(bench: BenchmarkRunner) -> None:
    _measure_steps(bench)
    _measure_image_steps(bench)
    _measure_neighbour_search(bench)


def _measure_steps(bench: BenchmarkRunner) -> None:
    with_choices = {size: bench.scratch_directory / f"choices-{size}" for size in SIZES}
    for size, target in with_choices.items():
        bench.time_python(
            _ADD_CHOICES_CODE.format(source=str(bench.ensure_dataset(size)), target=str(target))
        )
    with_pairs = {size: bench.scratch_directory / f"pairs-{size}" for size in SIZES}
    for size in ("small", "full"):
        pairs_path = bench.ensure_generated_input(size) / "pairs.json"
        bench.time_cli("import", *bench.get_vqa_files(size), pairs_path, "-o", with_pairs[size])
    bench.time_cli("derive", "pairs", bench.ensure_dataset("real"), "-o", with_pairs["real"])

    inputs = {"balance choices": with_choices, "derive circular": with_choices, "balance pairs": with_pairs}
    timings = {
        name: bench.time_step(name, **inputs.get(name, {}))["full"]
        for name in (*_STEPS_WITH_DEFAULT_INPUT, *inputs)
    }
    for name, timing in timings.items():
        bench.check_speedup(f"`{name}`", timing, "`json.load`", bench.json_load_timing, 1)

    bench.time_step("balance blind", full=None)
    timing = bench.time_cli("balance", "blind", bench.ensure_dataset("full"), "-o", bench.output_path)
    bench.check_speedup("`balance blind`", timing, "`json.load`", bench.json_load_timing, 1 / 5)
    if bench.ten_times:
        tenfold = bench.time_cli(
            "balance", "priors", bench.ensure_dataset("tenfold"), "-o", bench.output_path
        )
        bench.check_scaling("`balance priors`", timings["balance priors"], tenfold)


def _measure_image_steps(bench: BenchmarkRunner) -> None:
    """Time the steps that need images, on 224 real questions and their COCO images."""
    imported, embedded = bench.scratch_directory / "imported", bench.scratch_directory / "embedded"
    source = bench.data_directory / "vqa_v2" / "with_images"
    bench.time_cli("import", source, "--images", bench.data_directory / "coco", "-o", imported)
    bench.time_cli("enrich", "embeddings", imported, "--model", "builtin", "-o", embedded)
    command = "enrich embeddings {source} --model builtin -o {out}"
    code = "vd.enrich.embeddings(vd.load(source), model='builtin').save(out)"
    bench.time_command(
        "enrich embeddings --model builtin", command, code, small=None, full=None, real=imported
    )
    bench.time_step("derive pair-candidates", small=None, full=None, real=embedded)


def _measure_neighbour_search(bench: BenchmarkRunner) -> None:
    path, faiss_path = (str(bench.scratch_directory / f"{name}.npy") for name in ("vqadata", "faiss"))
    timing = bench.time_python(_NEIGHBOURS_CODE.format(path=path), _VECTORS_SETUP + _NEIGHBOURS_SETUP)
    reference = bench.time_python(_FAISS_CODE.format(path=faiss_path), _VECTORS_SETUP + "import faiss\n")
    name = "24 neighbours of 120,000 vectors of 384 dimensions"
    bench.check_speedup(name, timing, "faiss's exact search", reference, 1 / 1.2)
    agreement = (np.sort(np.load(path)) == np.sort(np.load(faiss_path))).all(axis=1).mean()
    measured = f"{agreement:.3%} of neighbour sets equal faiss's"
    bench.record_result(f"{name}, agreement", measured, "99.9%; near ties differ", agreement >= 0.999)
