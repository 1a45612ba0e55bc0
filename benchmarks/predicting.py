"""The throughput and memory of `predict`, against a loopback endpoint with a fixed latency."""

import asyncio
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import cycle
from pathlib import Path

import polars as pl

import vqadata as vd
from benchmarks.harness import BenchmarkRunner, Timing

_LATENCY_SECONDS = 0.05
_CONCURRENCY = 64
_IDEAL_RATE = _CONCURRENCY / _LATENCY_SECONDS
# As in VQA v2.
_QUESTIONS_PER_IMAGE = 5
_BODY = b'{"choices": [{"message": {"content": "yes"}, "finish_reason": "stop"}]}'
_RESPONSE = b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(_BODY), _BODY)


@dataclass
class _Stub:
    url: str = ""
    arrival_times: list[float] = field(default_factory=list)

    async def handle_connection(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                headers = (await reader.readuntil(b"\r\n\r\n")).lower()
                await reader.readexactly(int(headers.partition(b"content-length:")[2].split()[0]))
                self.arrival_times.append(time.perf_counter())
                asyncio.get_running_loop().call_later(_LATENCY_SECONDS, writer.write, _RESPONSE)
        writer.close()


@contextmanager
def _run_stub() -> Iterator[_Stub]:
    stub, loop = _Stub(), asyncio.new_event_loop()
    start_server = asyncio.start_server(stub.handle_connection, "127.0.0.1", 0, limit=2**22)
    server = loop.run_until_complete(start_server)
    stub.url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1"
    (thread := threading.Thread(target=loop.run_forever)).start()
    try:
        yield stub
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        server.close()
        loop.close()


def run_benchmarks(bench: BenchmarkRunner) -> None:
    small, large = (_make_dataset(bench, image_count) for image_count in (256, 2560))
    with _run_stub() as stub:
        options = [
            "--endpoint",
            stub.url,
            "--model",
            "stub",
            "--concurrency",
            _CONCURRENCY,
            "-o",
            bench.output_path,
        ]

        def time_predict(name: str, source: Path, *flags: str) -> Timing:
            stub.arrival_times.clear()
            timing = bench.time_cli("predict", source, *options, *flags)
            _record_throughput(bench, f"`predict`, {name}", stub.arrival_times, timing)
            return timing

        time_predict("blind", large, "--blind")
        large_timing = time_predict("with COCO photos", large)
        small_timing = bench.time_cli("predict", small, *options)
        stub.arrival_times.clear()
        arguments = f"endpoint={stub.url!r}, model='stub', concurrency={_CONCURRENCY}"
        timing = bench.time_python(
            f"vd.predict(data, {arguments})", f"import vqadata as vd\ndata = vd.load({str(large)!r})\n"
        )
        _record_throughput(bench, "`vd.predict`, with COCO photos", stub.arrival_times, timing)
    ratio = large_timing.peak_bytes / small_timing.peak_bytes
    measured = f"{ratio:.2f} times the memory ({large_timing}; {small_timing})"
    bench.record_result("`predict`, ten times the images", measured, "at most 1.2", ratio <= 1.2)


def _record_throughput(bench: BenchmarkRunner, name: str, arrival_times: list[float], timing: Timing) -> None:
    """Record the rate from the first request to the last reply, and also with start-up included."""
    ideal_seconds = len(arrival_times) / _IDEAL_RATE
    fraction = ideal_seconds / (arrival_times[-1] + _LATENCY_SECONDS - arrival_times[0])
    measured = (
        f"{fraction:.0%} of {_IDEAL_RATE:,.0f} per second; {ideal_seconds / timing.seconds:.0%} with "
        f"start-up ({len(arrival_times):,} requests, {timing})"
    )
    bench.record_result(f"{name}, throughput", measured, "at least 80%", fraction >= 0.8)


def _make_dataset(bench: BenchmarkRunner, image_count: int) -> Path:
    """Save distinct questions about `image_count` files, which are copies of a few real photos."""
    (directory := bench.scratch_directory / f"photos-{image_count}").mkdir()
    photos = [
        path.read_bytes() for path in sorted((bench.data_directory / "coco" / "train2014").glob("*.jpg"))
    ]
    for index, content in zip(range(image_count), cycle(photos), strict=False):
        (directory / f"{index}.jpg").write_bytes(content)
    rows = [
        {
            "image": f"{index // _QUESTIONS_PER_IMAGE}.jpg",
            "question": f"Is object {index} red?",
            "answer": "yes",
        }
        for index in range(image_count * _QUESTIONS_PER_IMAGE)
    ]
    pl.DataFrame(rows).write_csv(table_path := directory.with_suffix(".csv"))
    vd.load(table_path, images=directory).save(output := directory.with_suffix(".data"))
    return output
