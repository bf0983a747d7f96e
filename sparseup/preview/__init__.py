"""Previews for `sparseup compare`: one crop of an image, upscaled with several sets of options."""
