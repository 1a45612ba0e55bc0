import threading

import polars as pl
import pytest

import vqadata as vd
from tests.hub.fake_hub import TOKEN, FakeHub


@pytest.fixture(autouse=True)
def isolated_datasets_cache(monkeypatch, tmp_path):
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "datasets cache")


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """A running `FakeHub`, with the real client configured to use it."""
    from huggingface_hub import constants

    with FakeHub() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, server.url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", True)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub cache"))
        monkeypatch.setenv("HF_TOKEN", TOKEN)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        yield server
        server.shutdown()


@pytest.fixture(scope="session")
def scenes(demo):
    """Thirty of the demo's scenes, in three splits."""
    data = demo.filter(pl.col("image_id") < "scene00030").with_metadata(steps=demo.history)
    return vd.split.iid(data, validation=0.2)
