import os

import pytest
from platformdirs import user_cache_path

import vqadata as vd
from vqadata.annotate.studio import client, install
from vqadata.synthetic.demo import generate_demo_pool


@pytest.fixture(scope="module", autouse=True)
def isolated_environment():
    """Ignore any server in the developer's environment, and reuse one Label Studio install across runs."""
    default = user_cache_path("vqadata") / "label-studio" / install.ENVIRONMENT_NAME
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv(client.URL_VARIABLE, raising=False)
        patch.delenv(client.TOKEN_VARIABLE, raising=False)
        patch.setenv(
            install.ENVIRONMENT_VARIABLE, os.environ.get(install.ENVIRONMENT_VARIABLE) or str(default)
        )
        yield


@pytest.fixture(scope="session")
def scenes():
    """60 synthetic scenes in train and test, with `pair_candidates`."""
    data = vd.split.iid(generate_demo_pool(scenes=60), validation=0, test=0.45)
    return vd.derive.pair_candidates(vd.enrich.embeddings(data, model="builtin"))


@pytest.fixture
def workdir(tmp_path):
    return tmp_path / "work"
