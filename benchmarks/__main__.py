"""Run the benchmarks. Exits with 1 if any target is missed."""

import argparse
import importlib
import os
import pkgutil
import platform
import re
import sys
import tempfile
import traceback
from pathlib import Path

from benchmarks.harness import GIB, SIZES, BenchmarkRunner, remove_path

_PACKAGE_DIRECTORY = Path(__file__).parent
_PERFORMANCE_PAGE = _PACKAGE_DIRECTORY.parent / "docs" / "performance.md"
_GENERATED_MARKER = "<!-- Written by `make bench` from here on. -->"


def list_areas() -> list[str]:
    names = [module.name for module in pkgutil.iter_modules([str(_PACKAGE_DIRECTORY)])]
    return [name for name in names if name != "harness" and not name.startswith("_")]


def render_section(area: str, bench: BenchmarkRunner) -> str:
    memory_gib = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / GIB
    machine = f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, {memory_gib:.0f} GiB"
    command = f"python -m benchmarks {area}{' --ten-times' if bench.ten_times else ''}"
    lines = [f"## {area.replace('_', ' ').capitalize()}", ""]
    lines.append(f"`{command}` on {machine}, Python {platform.python_version()}.")
    if bench.results:
        lines += ["", "| Benchmark | Measured | Target | Met |", "|---|---|---|---|"]
    for result in bench.results:
        verdict = "yes" if result.passed else "**no**"
        lines.append(f"| {result.name} | {result.measured} | {result.target} | {verdict} |")
    if bench.command_timings:
        lines += ["", "| Command / Python call | Small | Full size | Real dataset |", "|---|---|---|---|"]
    for name, cells in sorted(bench.command_timings.items()):
        lines.append(f"| `{name}` | {' | '.join(cells.get(size, '') for size in SIZES)} |")
    return "\n".join(lines)


def write_section(section: str) -> None:
    """Replace the section with the same heading in the performance page, and keep the others."""
    introduction, _, generated = _PERFORMANCE_PAGE.read_text().partition(_GENERATED_MARKER)
    sections = [*re.findall(r"(?ms)^## .*?(?=^## |\Z)", generated), section]
    by_heading = {text.partition("\n")[0]: text.strip() for text in sections}
    parts = [introduction + _GENERATED_MARKER, *sorted(by_heading.values())]
    _PERFORMANCE_PAGE.write_text("\n\n".join(parts) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("areas", nargs="*", help=f"by default all of: {', '.join(list_areas())}")
    parser.add_argument("--ten-times", action="store_true", help="also run at ten times full size")
    parser.add_argument("--write", action="store_true", help="write the results to docs/performance.md")
    parser.add_argument(
        "--work",
        type=Path,
        default=Path(tempfile.gettempdir(), "bench"),
        help="directory for generated inputs",
    )
    arguments = parser.parse_args()
    data_directory = Path(
        os.environ.get("VQADATA_TEST_DATA") or _PACKAGE_DIRECTORY.parents[1] / "shared" / "data"
    )
    arguments.work.mkdir(parents=True, exist_ok=True)
    has_missed = False
    with tempfile.TemporaryDirectory(dir=arguments.work) as scratch_directory:
        bench = BenchmarkRunner(
            data_directory=data_directory.resolve(),
            work_directory=arguments.work,
            scratch_directory=Path(scratch_directory),
            ten_times=arguments.ten_times,
        )
        for area in arguments.areas or list_areas():
            try:
                importlib.import_module(f"benchmarks.{area}").run_benchmarks(bench)
            except Exception:
                traceback.print_exc()
                bench.record_result(f"The {area} benchmarks", "did not finish", "finish", passed=False)
            for path in bench.scratch_directory.iterdir():
                if not (path.is_dir() and path.name.startswith("stored-")):
                    remove_path(path)
            if arguments.write:
                write_section(render_section(area, bench))
            has_missed |= not all(result.passed for result in bench.results)
            bench.results, bench.command_timings = [], {}
    sys.exit(has_missed)


if __name__ == "__main__":
    main()
