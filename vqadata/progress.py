"""The logger and progress bars. Both write to stderr; bars appear only in a terminal or notebook."""

import logging
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

logger = logging.getLogger("vqadata")

DISPLAY_DELAY_SECONDS = 1.0
_REFRESH_INTERVAL_SECONDS = 0.5

_display_lock = threading.RLock()
_active_bars: set[Any] = set()


def log_lines(lines: list[str]) -> None:
    """Log `lines` at a level that Python shows without any configuration."""
    logger.warning("\n".join(lines))


@contextmanager
def suspend_progress() -> Iterator[None]:
    """Clear the progress bars and pause their refresh while the block prints or waits."""
    with _display_lock:
        for bar in list(_active_bars):
            bar.clear()
        yield


@contextmanager
def report_progress(
    description: str, total: int | None = None, unit: str = ""
) -> Iterator[Callable[[int], object]]:
    """Show a progress bar, and yield a function that advances it by a number of units.

    With neither `total` nor `unit`, the bar shows only the elapsed time.
    """
    if not (sys.stderr.isatty() or "ipykernel" in sys.modules):
        yield lambda unit_count: None
        return
    from tqdm import tqdm

    finished = threading.Event()
    bar_format = None if total or unit else "{desc}: {elapsed}"
    bar = tqdm(
        desc=description, total=total, unit=unit, unit_scale=True, bar_format=bar_format,
        delay=DISPLAY_DELAY_SECONDS, miniters=0, leave=False,
    )  # fmt: skip

    def update_until_finished() -> None:
        while not finished.wait(_REFRESH_INTERVAL_SECONDS):
            if _display_lock.acquire(blocking=False):
                bar.update(0)
                _display_lock.release()

    refresh_thread = threading.Thread(target=update_until_finished, daemon=True)
    refresh_thread.start()
    _active_bars.add(bar)
    try:
        yield bar.update
    finally:
        finished.set()
        refresh_thread.join()
        _active_bars.remove(bar)
        bar.close()
