"""Datasets, and the degradations that produce their low-resolution images."""
