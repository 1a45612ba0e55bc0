"""A thread-pool `map` with bounded memory, for work that releases the GIL."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

THREAD_COUNT = min(8, os.process_cpu_count() or 1)


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result]:
    """Yield `function(item)` in input order, reading at most `2 * THREAD_COUNT` items ahead."""
    with ThreadPoolExecutor(THREAD_COUNT) as executor:
        yield from executor.map(function, items, buffersize=2 * THREAD_COUNT)
