"""Time whole processes, and record each measurement with its target.

An area is a module of this package that defines `run_benchmarks(bench: BenchmarkRunner) -> None`. Run
selected areas with `python -m benchmarks splitting scoring`.
"""

import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

FULL_SIZE = 658_111
SIZES = ("small", "full", "real")
GIB = 2**30

_QUESTION_COUNTS = {"small": 100, "full": FULL_SIZE, "tenfold": 10 * FULL_SIZE}
_RELEASE_COMMIT = "0f453ed"
_SMALL_INPUT_MAX_SECONDS = 1.5
# A child's peak memory includes its parent's at the fork, so a minimal launcher process starts it.
_LAUNCHER_CODE = """
import os, sys, time
start = time.perf_counter()
child = os.posix_spawn(sys.argv[2], sys.argv[2:], os.environ)
_, status, usage = os.wait4(child, 0)
with open(sys.argv[1], "w") as file:
    print(time.perf_counter() - start, usage.ru_maxrss * 1024, file=file)
sys.exit(os.waitstatus_to_exitcode(status))
"""
_TIMER_CODE = """
import time as _time
_start = _time.perf_counter()
{code}
print(_time.perf_counter() - _start)
"""


@dataclass(frozen=True)
class Timing:
    seconds: float
    peak_bytes: float
    stdout: str = ""

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {format_memory(self.peak_bytes)}"


@dataclass(frozen=True)
class BenchmarkResult:
    name: str
    measured: str
    target: str
    passed: bool


def format_memory(byte_count: float) -> str:
    return f"{byte_count / GIB:.2f} GiB"


def select_median(timings: Sequence[Timing]) -> Timing:
    """Return the run with the median time: the slower of the middle two, if their number is even."""
    return sorted(timings, key=lambda timing: timing.seconds)[len(timings) // 2]


def remove_path(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)


@dataclass
class BenchmarkRunner:
    #: Published datasets.
    data_directory: Path
    #: Generated inputs, which are reused between runs.
    work_directory: Path
    #: This run's temporary files.
    scratch_directory: Path
    #: Whether to benchmark the `tenfold` input too.
    ten_times: bool = False
    results: list[BenchmarkResult] = field(default_factory=list)
    #: Formatted timings, by command name and then by input size.
    command_timings: dict[str, dict[str, str]] = field(default_factory=dict)

    # Inputs

    @property
    def sample_path(self) -> Path:
        """32,723 real VQA v2 questions."""
        return self.data_directory / "vqa_v2" / "Val.zip"

    @property
    def output_path(self) -> Path:
        """A path that is removed before each timed process."""
        return self.scratch_directory / "out"

    def ensure_generated_input(self, size: str) -> Path:
        """Return a directory with questions.json, annotations.json, predictions.json and pairs.json.

        `size` is `small` (100 questions), `full` or `tenfold`. Use `tenfold` only if `ten_times`.
        """
        directory = self.work_directory / size
        if not (directory / "pairs.json").exists():
            script = self.data_directory.parent / "tools" / "grow_vqa.py"
            command = [sys.executable, script, directory, "--questions", str(_QUESTION_COUNTS[size])]
            subprocess.run(command, check=True)
        return directory

    def get_vqa_files(self, size: str) -> list[str]:
        """Return the paths of the generated question and annotation files of `size`."""
        return [
            str(self.ensure_generated_input(size) / name) for name in ("questions.json", "annotations.json")
        ]

    def ensure_dataset(self, size: str) -> Path:
        """Return a split dataset directory: `small`, `full`, `tenfold`, `sample`, or `real` (TextVQA)."""
        directory = self.scratch_directory / f"stored-{size}"
        if not directory.exists():
            textvqa_path = self.data_directory / "textvqa" / "TextVQA_0.5.1_val.json.gz"
            sources = {"sample": [self.sample_path], "real": [textvqa_path]}.get(size) or self.get_vqa_files(
                size
            )
            self.time_cli("split", "changing-prior", *sources, "-o", directory)
        return directory

    # Timing

    def time_cli(self, *arguments: object, repeat: int = 1) -> Timing:
        """Return the median of `repeat` runs of a vqadata command, as a whole process."""
        timings = [self._time_process(["-m", "vqadata", *map(str, arguments)]) for _ in range(repeat)]
        return select_median(timings)

    def time_python(self, code: str, setup: str | None = None, repeat: int = 1) -> Timing:
        """Return the median of `repeat` runs of `code`: the whole process or, with `setup`, only `code`."""
        script = code if setup is None else setup + _TIMER_CODE.format(code=code)
        timings = [self._time_process(["-c", script]) for _ in range(repeat)]
        if setup is not None:
            timings = [replace(timing, seconds=float(timing.stdout.split()[-1])) for timing in timings]
        return select_median(timings)

    def time_json_load(self) -> Timing:
        """Time the reference for most ratios: `json.load` of the full-size question and annotation files."""
        code = f"import json, os\ncontents = [json.load(open(path)) for path in {self.get_vqa_files('full')}]"
        return self.time_python(code + "\nos._exit(0)")

    @cached_property
    def json_load_timing(self) -> Timing:
        return select_median([self.time_json_load() for _ in range(3)])

    def time_alternately(self, *timers: Callable[[], Timing], repeat: int = 3) -> list[Timing]:
        """Return each timer's median over `repeat` rounds, so that a slow period affects all of them."""
        rounds = [[timer() for timer in timers] for _ in range(repeat)]
        return [select_median(timings) for timings in zip(*rounds, strict=True)]

    def time_release(self, *arguments: object) -> Timing:
        """Time a command of release 0.1.0, which is extracted from the repository's history."""
        directory = self.work_directory / _RELEASE_COMMIT
        if not directory.exists():
            archive = self.scratch_directory / "release.tar"
            command = ["git", "archive", "--output", str(archive), _RELEASE_COMMIT]
            subprocess.run(command, cwd=Path(__file__).parents[1], check=True)
            shutil.unpack_archive(archive, directory)
        code = f"import runpy, sys\nsys.path.insert(0, {str(directory)!r})\n"
        code += "runpy.run_module('vqadata', run_name='__main__')"
        return self._time_process(["-c", code, *map(str, arguments)])

    def ensure_workload(self, shape: str, count: int) -> Path:
        """Return the directory that `make_workloads.py SHAPE COUNT` writes."""
        directory = self.work_directory / f"{shape}-{count}"
        if not directory.exists():
            script = self.data_directory.parent / "tools" / "make_workloads.py"
            subprocess.run([sys.executable, script, shape, str(count), directory], check=True)
        return directory

    def time_command(self, name: str, command: str, code: str, **inputs: Path | None) -> dict[str, Timing]:
        """Time `command` and the equivalent Python `code` at each of `SIZES`. Return the command's timings.

        `command` may contain `{source}` and `{out}`, and `code` may use `vd`, `source` and `out`. The source
        is `ensure_dataset(size)` unless `inputs` has that size; a value of None skips it.
        """
        timings, cells = {}, {}
        for size in SIZES:
            if (source := inputs[size] if size in inputs else self.ensure_dataset(size)) is None:
                continue
            arguments = [word.format(source=source, out=self.output_path) for word in shlex.split(command)]
            timings[size] = timing = self.time_cli(*arguments)
            setup = (
                f"import vqadata as vd\nvd.load\nsource, out = {str(source)!r}, {str(self.output_path)!r}\n"
            )
            python_seconds = self.time_python(code, setup).seconds
            cells[size] = f"{timing.seconds:.2f} / {python_seconds:.2f} s, {format_memory(timing.peak_bytes)}"
        self.command_timings[name] = cells
        print(f"     {name}: {cells}", flush=True)
        if "small" in timings and timings["small"].seconds >= _SMALL_INPUT_MAX_SECONDS:
            self.check_duration(f"`{name}`, small input", timings["small"], _SMALL_INPUT_MAX_SECONDS)
        return timings

    def time_step(self, name: str, **inputs: Path | None) -> dict[str, Timing]:
        """Call `time_command` for the step `name`, such as "split iid", with default options."""
        code = f"vd.{name.replace(' ', '.').replace('-', '_')}(vd.load(source)).save(out)"
        return self.time_command(name, f"{name} {{source}} -o {{out}}", code, **inputs)

    def _time_process(self, arguments: list[str]) -> Timing:
        usage_path, cache = self.scratch_directory / "usage.txt", self.scratch_directory / "cache"
        remove_path(self.output_path)
        remove_path(cache)  # so that no run benefits from a previous one
        environment = os.environ | dict.fromkeys(("VQADATA_CACHE", "HF_DATASETS_CACHE"), str(cache))
        command = [sys.executable, "-S", "-c", _LAUNCHER_CODE, usage_path, sys.executable, *arguments]
        process = subprocess.run(command, capture_output=True, text=True, env=environment)
        if process.returncode:
            raise RuntimeError(f"{shlex.join(arguments)} failed:\n{process.stderr[-2000:]}")
        seconds, peak_bytes = map(float, usage_path.read_text().split())
        return Timing(seconds=seconds, peak_bytes=peak_bytes, stdout=process.stdout)

    # Recording

    def check_speedup(
        self, name: str, timing: Timing, reference_name: str, reference: Timing, min_speedup: float
    ) -> None:
        """Record whether `timing` is at least `min_speedup` times as fast as `reference`."""
        speedup = reference.seconds / timing.seconds
        measured = f"{speedup:.2f} times as fast as {reference_name} ({timing}; {reference})"
        self.record_result(name, measured, f"at least {min_speedup:.2g}", speedup >= min_speedup)

    def check_duration(self, name: str, timing: Timing, max_seconds: float) -> None:
        self.record_result(name, str(timing), f"under {max_seconds:g} s", timing.seconds < max_seconds)

    def check_memory(self, name: str, timing: Timing, max_bytes: float) -> None:
        target = f"at most {format_memory(max_bytes)}"
        self.record_result(
            f"{name}, memory", format_memory(timing.peak_bytes), target, timing.peak_bytes <= max_bytes
        )

    def check_scaling(self, name: str, full: Timing, tenfold: Timing, max_bytes: float = 4e9) -> None:
        """Record whether ten times the input takes at most 12 times as long, within `max_bytes`."""
        ratio = tenfold.seconds / full.seconds
        name += ", ten times full size"
        self.record_result(name, f"{ratio:.1f} times as long ({tenfold})", "at most 12", ratio <= 12)
        self.check_memory(name, tenfold, max_bytes)

    def record_result(self, name: str, measured: str, target: str, passed: bool) -> None:
        self.results.append(BenchmarkResult(name=name, measured=measured, target=target, passed=bool(passed)))
        print(f"{'ok  ' if passed else 'MISS'} {name}: {measured}; target {target}", flush=True)
