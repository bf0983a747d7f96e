"""Upscaling of one array, file or stream."""
