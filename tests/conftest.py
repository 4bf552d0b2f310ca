import pytest
import torch
from reference import random_model

import qgraph

torch.set_num_threads(1)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keep the tests out of the user's cache folder."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def model():
    """Seven entities, three relations and random embeddings."""
    return random_model()


@pytest.fixture(scope="session")
def countries():
    """A model of the embedded graph with default settings."""
    return qgraph.train("countries", progress=False, device="cpu")
