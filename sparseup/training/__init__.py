"""Training of models from images."""
