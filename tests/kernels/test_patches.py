import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparseup.kernels import samples
from sparseup.kernels.sparse import dictionary, patches
from sparseup.methods.patch import extract_patches, make_corner_grid
from sparseup.methods.solvers import Codes
from tests import reference


def make_random_codes(random, signals=20, atoms=12):
    index = np.stack([random.permutation(atoms)[:5] for _ in range(signals)]).astype(np.int32)
    return Codes(
        index, random.standard_normal(index.shape, np.float32), random.integers(0, 6, signals, np.int32)
    )


@given(st.integers(1, 6), st.integers(1, 4), st.integers(0, 99))
def test_extraction_copies_patches_and_overlap_add_is_its_adjoint(size, stride, seed):
    random = np.random.default_rng(seed)
    plane, corners = (
        random.random((11, 14, 1), np.float32),
        make_corner_grid(range(0, 12 - size, stride), range(0, 15 - size, stride)),
    )
    extracted = extract_patches(plane, corners, size)
    np.testing.assert_array_equal(extracted, [plane[y : y + size, x : x + size].ravel() for y, x in corners])
    others, total = random.random(extracted.shape, np.float32), np.zeros((11, 14), np.float32)
    patches.overlap_add(others, corners, size, total)
    assert np.vdot(total, plane) == pytest.approx(np.vdot(others, extracted), rel=1e-5)


def test_signals_get_unit_norm_and_flat_ones_are_zeroed():
    signals, norms = np.float32([[3, 4], [0.03, 0.04]]), np.empty(2, np.float32)
    patches.normalise(signals, 0.1, norms)
    np.testing.assert_allclose(signals, [[0.6, 0.8], [0, 0]])
    np.testing.assert_allclose(norms, [5, 0.05])


def test_synthesis_and_moments_equal_their_dense_products():
    random = np.random.default_rng(0)
    codes, atoms, gains = (
        make_random_codes(random),
        random.random((12, 9), np.float32),
        random.random(20, np.float32),
    )
    matrix, out = reference.to_dense(codes, 12), np.ones((20, 9), np.float32)
    patches.synthesise(atoms, *codes, gains, out)
    np.testing.assert_allclose(out, 1 + gains[:, None] * matrix @ atoms, atol=1e-5)
    gram, cross = np.zeros((12, 12), np.float32), np.zeros((12, 9), np.float32)
    dictionary.add_moments(*codes, gains, out, gram, cross)
    np.testing.assert_allclose(gram, matrix.T * gains @ matrix, atol=1e-5)
    np.testing.assert_allclose(cross, matrix.T @ out, atol=1e-4)


def test_the_atom_update_gives_each_atom_the_direction_of_its_residual():
    random = np.random.default_rng(0)
    matrix, signals = reference.to_dense(make_random_codes(random), 12), random.standard_normal((20, 9))
    atoms = random.standard_normal((12, 9), np.float32)
    expected = atoms.astype(float)
    for a in range(12):
        expected[a] = 0
        best = matrix[:, a] @ (signals - matrix @ expected)
        expected[a] = best / np.linalg.norm(best)
    dictionary.update_atoms(np.float32(matrix.T @ matrix), np.float32(matrix.T @ signals), atoms)
    np.testing.assert_allclose(atoms, expected, atol=1e-4)


@given(st.integers(-9, 9), st.integers(-9, 9), st.integers(0, 7), st.sampled_from([1, 3]))
def test_a_crop_is_mirrored_at_the_edges_and_oriented(top, left, orientation, channel_count):
    pixels, out = (
        np.arange(35 * channel_count, dtype=np.uint8).reshape(5, 7, channel_count),
        np.empty((8, 8, channel_count), np.uint8),
    )
    samples.copy_crop(pixels, top, left, orientation, out)
    square = np.pad(pixels, ((20, 20), (20, 20), (0, 0)), "symmetric")[20 + top :, 20 + left :][:8, :8]
    square = square[:: -1 if orientation & 1 else 1, :: -1 if orientation & 2 else 1]
    np.testing.assert_array_equal(out, square.swapaxes(0, 1) if orientation & 4 else square)
