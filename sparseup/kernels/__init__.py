"""Compiled kernels. They write to buffers that the caller owns, and do not validate their arguments."""
