import numpy as np
import pytest

from sparseup.kernels.compiler.kernel import kernel, run


@kernel
def scale_array(source, factor, negate, out):
    for y in range(source.shape[0]):
        for x in range(source.shape[1]):
            out[y, x] = source[y, x] * factor * (-1 if negate else 1)


@pytest.mark.parametrize(
    "window", [np.s_[:], np.s_[::-1, 1::2], np.s_[:0]], ids=["contiguous", "strided", "empty"]
)
@pytest.mark.parametrize(("factor", "negate"), [(3, False), (np.float32(0.5), True)])
def test_a_kernel_sees_its_arguments_as_python_does(window, factor, negate):
    source = np.arange(12, dtype=np.uint16).reshape(3, 4)[window]
    source.flags.writeable = False
    scale_array(source, factor, negate, out := np.zeros(source.shape))
    assert np.array_equal(out, source * float(factor) * (-1 if negate else 1))


def copy_first_column(code, _, source, out):
    with code.loop(source.shape[0]) as y:
        out[y].store(source[y].load())


def test_a_routine_follows_strides():
    source = np.arange(12, dtype=np.int32).reshape(3, 4).T[::-1]
    run(copy_first_column, None, source, out := np.zeros(4, np.int32))
    assert out.tolist() == [3, 2, 1, 0]
