"""Kernels of the patch method: patch extraction, sparse solvers and dictionary updates."""
