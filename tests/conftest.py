import logging

import pytest
from reference import random_model

import qgraph


@pytest.fixture(scope="session")
def model():
    """Seven entities, three relations and random embeddings."""
    return random_model()


@pytest.fixture(scope="session")
def countries():
    """A model of the embedded graph with default settings."""
    return qgraph.train("countries", progress=False, device="cpu")


@pytest.fixture(autouse=True)
def _forget_the_commands_log():
    """A command logs to the standard error of its test, which is closed when that test ends."""
    yield
    logging.getLogger("qgraph").handlers.clear()
