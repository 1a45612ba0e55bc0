import os
import tempfile
from importlib.metadata import EntryPoint
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, settings

import vqadata as vd
from vqadata.cli.main import main

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=25,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_configure(config):
    """Point the caches at a temporary directory, before any test module imports `datasets`."""
    caches = tempfile.TemporaryDirectory(prefix="vqadata-tests-", ignore_cleanup_errors=True)
    config.add_cleanup(caches.cleanup)
    for variable in ("VQADATA_CACHE", "HF_DATASETS_CACHE"):
        os.environ[variable] = str(Path(caches.name, variable.lower()))
    os.environ["VQADATA_KEY"] = "a key that only the tests use, 0001"


@pytest.fixture(scope="session")
def real_data_directory():
    """The directory of published annotations and images."""
    directory = Path(os.environ.get("VQADATA_TEST_DATA") or Path(__file__).parents[2] / "shared" / "data")
    if not directory.is_dir():
        pytest.skip("the published data is absent; set VQADATA_TEST_DATA")
    return directory.resolve()


@pytest.fixture(scope="session")
def sample(real_data_directory):
    """32,723 real VQA v2 questions."""
    return vd.load(real_data_directory / "vqa_v2" / "Val.zip")


@pytest.fixture(scope="session")
def demo():
    """400 rendered scenes with embedded images and 2,000 questions, all in train."""
    from vqadata.synthetic.demo import generate_demo_pool

    return generate_demo_pool(scenes=400)


@pytest.fixture(scope="session")
def demo_directory(demo, tmp_path_factory):
    """`demo`, saved. Tests must not write to it."""
    demo.save(directory := tmp_path_factory.mktemp("demo") / "demo")
    return directory


@pytest.fixture
def cli():
    """Run a command in this process, check its exit code, and return its `stdout` and `stderr`."""

    def run(*arguments, code=0):
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result

    return run


@pytest.fixture
def chat_stub(monkeypatch):
    """A scripted chat endpoint on loopback, with short retry delays and no key or URL in the environment."""
    from tests.chat_stub import ChatStub

    monkeypatch.setattr("vqadata.inference.transport.INITIAL_BACKOFF_SECONDS", 0.002)
    for variable in ("VQADATA_API_KEY", "OPENAI_API_KEY", "OPENAI_BASE_URL"):
        monkeypatch.delenv(variable, raising=False)
    with ChatStub() as stub:
        yield stub


@pytest.fixture
def install_plugin(monkeypatch):
    """Make a registry see an entry point, as if a package that declares it were installed."""

    def install(registry, group, name, target):
        point = EntryPoint(name, target, group)
        monkeypatch.setattr("importlib.metadata.entry_points", lambda group: [point] * (group == point.group))
        # setattr would first fill the cached property with the plugin, and then restore that.
        monkeypatch.setitem(vars(registry), "_entry_points", type(registry)._entry_points.func(registry))

    return install
