"""Importing WebDataset shards and LLaVA conversations, against `datasets.load_dataset`."""

import io
import json
import random
import string
import tarfile
from pathlib import Path

from benchmarks.harness import BenchmarkRunner

_SAMPLE_COUNTS = (200, 2_000, 20_000)
_SAMPLES_PER_SHARD = 5_000
_CONVERSATION_COUNT = 100_000


def run_benchmarks(bench: BenchmarkRunner) -> None:
    generator = random.Random(1)
    words = ["".join(generator.choices(string.ascii_lowercase, k=6)) for _ in range(20_000)]
    for sample_count in _SAMPLE_COUNTS:
        directory = bench.scratch_directory / f"webdataset-{sample_count}"
        _write_shards(directory, sample_count, generator, words)
        name = f"{sample_count:,} WebDataset samples"
        _compare_with_datasets(bench, name, directory, "webdataset", directory / "*.tar")

    mix_path = bench.scratch_directory / "mix.json"
    records = [_create_conversation(index, generator, words) for index in range(_CONVERSATION_COUNT)]
    mix_path.write_text(json.dumps(records))
    _compare_with_datasets(bench, f"{_CONVERSATION_COUNT:,} conversations", mix_path, "json", mix_path)
    exported_path = bench.scratch_directory / "exported.json"
    timing = bench.time_cli("export", mix_path, "--to", "llava", "-o", exported_path)
    is_equal = json.loads(exported_path.read_text()) == records
    measured = f"{'equal' if is_equal else 'different'} ({timing})"
    bench.record_result("`export --to llava` of those conversations", measured, "equal", is_equal)


def _compare_with_datasets(
    bench: BenchmarkRunner, name: str, source: Path, builder: str, files: Path
) -> None:
    code = f"import datasets\ndatasets.load_dataset({builder!r}, data_files={str(files)!r})"
    timing, reference = bench.time_alternately(
        lambda: bench.time_cli("import", source, "-o", bench.output_path), lambda: bench.time_python(code)
    )
    bench.check_speedup(f"`import` of {name}", timing, "datasets.load_dataset", reference, 2)


def _write_shards(directory: Path, sample_count: int, generator: random.Random, words: list[str]) -> None:
    """Neither tool decodes an image on import, so 20 KB of random bytes stand for each one."""
    directory.mkdir()
    for start in range(0, sample_count, _SAMPLES_PER_SHARD):
        with tarfile.open(directory / f"train-{start // _SAMPLES_PER_SHARD:04}.tar", "w") as archive:
            for index in range(start, min(start + _SAMPLES_PER_SHARD, sample_count)):
                fields = {
                    "question": " ".join(generator.choices(words, k=8)),
                    "answer": generator.choice(words),
                }
                contents = {
                    "jpg": b"\xff\xd8\xff" + generator.randbytes(20_000),
                    "json": json.dumps(fields).encode(),
                }
                for extension, content in contents.items():
                    member = tarfile.TarInfo(f"{index:08}.{extension}")
                    # The `webdataset` package writes fractional times, each of which needs a pax header.
                    member.size, member.mtime = len(content), index + 0.5
                    archive.addfile(member, io.BytesIO(content))


def _create_conversation(index: int, generator: random.Random, words: list[str]) -> dict[str, object]:
    messages = []
    for turn in range(generator.choice([1, 1, 2, 3, 5, 8])):
        question = ("" if turn else "<image>\n") + f"What {' '.join(generator.choices(words, k=8))}?"
        answer = " ".join(generator.choices(words, k=generator.choice([1, 1, 40])))
        messages += [{"from": "human", "value": question}, {"from": "gpt", "value": answer}]
    return {"id": str(index // 2), "image": f"photos/{index // 2}.jpg", "conversations": messages}
