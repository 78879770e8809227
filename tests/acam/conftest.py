import pytest

from helpers import acam


@pytest.fixture(scope="session")
def data():
    return acam.load_dataset("scenes", n_images=36)
