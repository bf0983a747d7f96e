"""A complete convolutional sparse coder on one tile: encoder, ISTA steps, decoder and pixel shuffle.

The layers run down the tile one row apart, so each needs only a ring buffer of a few rows, which stays in cache.
Quantised weights take the integer path, which is bit-identical on every processor. Others take the float32 path.
"""
