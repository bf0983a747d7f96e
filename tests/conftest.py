import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def data():
    """The directory of benchmark images and sample files, which is not part of the repository."""
    if not os.environ.get("SPARSEUP_DATA"):
        pytest.skip("SPARSEUP_DATA is not set")
    return Path(os.environ["SPARSEUP_DATA"])
