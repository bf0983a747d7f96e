import io

import pytest

from sparseup import upscale_file
from tests.fake_model import FakeModel


def convert_bytes(data, **options):
    """Upscale the file `data` with the fake model, and return the result as a stream."""
    upscale_file(io.BytesIO(data), output := io.BytesIO(), model=FakeModel(), threads=1, **options)
    output.seek(0)
    return output


@pytest.fixture
def upscale_fake(tmp_path):
    """Return a function that upscales a file with the fake model, to its own format or that of `suffix`."""

    def run(source, suffix=None, **options):
        target = tmp_path / f"out{suffix or source.suffix}"
        run.result = upscale_file(
            source, target, **{"model": FakeModel(), "overwrite": True, "threads": 1, **options}
        )
        return target

    return run


@pytest.fixture
def save_image(tmp_path):
    """Return a function that saves pixels with Pillow and returns the path."""
    from PIL import Image

    def save(pixels, suffix=".png", **options):
        image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
        image.save(tmp_path / f"in{suffix}", **options)
        return tmp_path / f"in{suffix}"

    return save
