import numpy as np

from sparseup.pipeline.buffers import BufferPool


def test_memory_is_reused_only_after_its_last_view_is_collected():
    buffers, shape, dtype = BufferPool(), (1024, 1024), np.dtype(np.uint16)
    view = buffers.allocate(shape, dtype)[:3, :3]
    address = view.ctypes.data
    second = buffers.allocate(shape, dtype)
    assert second.ctypes.data != address
    del view
    assert buffers.allocate((1025, 1024), dtype).ctypes.data == address
