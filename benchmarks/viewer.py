"""`view`: the time from the command to its first page, and the latency of each kind of query."""

import re
import statistics
import subprocess
import sys
import time
from pathlib import Path

import httpx2

from benchmarks.harness import BenchmarkRunner

_MAX_FIRST_PAGE_SECONDS, _MAX_QUERY_SECONDS = 2, 0.3
# The time that a user takes to read the first page. The viewer loads DuckDB meanwhile.
_READING_SECONDS = 2
_QUERIES = {
    "next page": "page=2",
    "split filter": "filter.split=test",
    "next page of a filter": "filter.split=test&page=2",
    "type and answer filter": "filter.answer_type=number&filter.answer=2",
    "search": "q=what+the",
    "sort by blind score": "sort=-blind_score",
}
_PYTHON_CODE = (
    "import vqadata as vd\nviewer = vd.view({source!r})\nprint(viewer.url, flush=True)\nviewer.wait()"
)


def run_benchmarks(bench: BenchmarkRunner) -> None:
    for size in ("small", "full"):
        source = bench.scratch_directory / f"viewed-{size}"
        bench.time_cli("enrich", "blind-scores", bench.ensure_dataset(size), "-o", source)
        launches = {
            "`view`": ["-m", "vqadata", "view", str(source)],
            "`vd.view`": ["-c", _PYTHON_CODE.format(source=str(source))],
        }
        for name, arguments in launches.items():
            runs = [time_pages(arguments, bench.scratch_directory) for _ in range(3)]
            for page in runs[0] if (size, name) == ("full", "`view`") else ["first page"]:
                seconds = statistics.median(run[page] for run in runs)
                limit = _MAX_FIRST_PAGE_SECONDS if page == "first page" else _MAX_QUERY_SECONDS
                measured, target = f"{seconds:.2f} s", f"under {limit:g} s"
                bench.record_result(f"{name}, {size} input, {page}", measured, target, seconds < limit)


def time_pages(arguments: list[str], working_directory: Path) -> dict[str, float]:
    """Return the seconds until each page is received. The first page's include the process's start."""
    with httpx2.Client(trust_env=False, timeout=60) as client:
        start = time.perf_counter()
        command = [sys.executable, *arguments]
        with subprocess.Popen(command, cwd=working_directory, stdout=subprocess.PIPE, text=True) as process:
            try:
                assert process.stdout is not None
                (url,) = re.findall(r"http://\S+", process.stdout.readline())
                client.get(url).raise_for_status()
                timings = {"first page": time.perf_counter() - start}
                time.sleep(_READING_SECONDS)
                for name, query in _QUERIES.items():
                    timings[name] = client.get(f"{url}?{query}").raise_for_status().elapsed.total_seconds()
            finally:
                process.terminate()
    return timings
