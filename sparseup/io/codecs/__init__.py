"""One module or package for each image format."""
