import os
import pty
import subprocess
import sys
import termios

SCRIPT = """
import time
from vqadata import progress
progress.DISPLAY_DELAY_SECONDS = 0.1
with progress.report_progress("Working"):
    time.sleep(0.8)
"""
COMMAND = [sys.executable, "-c", SCRIPT]


def test_progress_is_not_written_to_a_pipe():
    process = subprocess.run(COMMAND, capture_output=True, check=True)
    assert (process.stdout, process.stderr) == (b"", b"")


def test_progress_is_written_to_stderr_on_a_terminal():
    controller, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    process = subprocess.run(COMMAND, stdout=subprocess.PIPE, stderr=terminal, check=True)
    os.write(terminal, b".")  # so that the read cannot block
    assert b"Working" in os.read(controller, 1000)
    assert process.stdout == b""
