"""Installing and stopping the managed server, without running Label Studio."""

import signal
import subprocess
import threading

import pytest

import vqadata as vd
from vqadata.annotate.studio import install
from vqadata.annotate.studio.server import wait_for_exit


def test_install_rejects_a_non_empty_directory(tmp_path, monkeypatch):
    (directory := tmp_path / "existing").mkdir()
    (directory / "notes.txt").touch()
    monkeypatch.setenv(install.ENVIRONMENT_VARIABLE, str(directory))
    with pytest.raises(vd.VqadataError, match="has no Label Studio"):
        install.ensure_server_environment()


@pytest.mark.full
def test_missing_python_version_gives_the_install_command(tmp_path, monkeypatch):
    monkeypatch.setenv(install.ENVIRONMENT_VARIABLE, str(tmp_path / "environment"))
    monkeypatch.setattr(install, "_PYTHON_VERSION", "3.99")
    with pytest.raises(vd.VqadataError, match=r"uv python install 3\.99"):
        install.ensure_server_environment()


def test_sigint_interrupts_wait_for_exit(request):
    # A background job inherits an ignored SIGINT.
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, previous_handler))
    with subprocess.Popen(["sleep", "10"]) as process:
        timer = threading.Timer(0.1, signal.pthread_kill, [threading.get_ident(), signal.SIGINT])
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            wait_for_exit(process)
        assert process.poll() is None
        process.kill()
