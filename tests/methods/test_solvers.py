import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Lasso, orthogonal_mp

import sparseup
from sparseup.methods.patch import extract_patches, make_corner_grid
from sparseup.methods.solvers import Dictionary, Solver
from tests import reference
from tests.samples import load_photograph


def normalise_rows(rows):
    return np.float32(rows / np.linalg.norm(rows, axis=1, keepdims=True))


def solve_dense(signals, atoms, **settings):
    return reference.to_dense(Dictionary(atoms).encode(signals, Solver(**settings)), len(atoms))


@pytest.fixture(params=["random", "real"])
def problem(request):
    if request.param == "random":
        random = np.random.default_rng(0)
        return normalise_rows(random.standard_normal((30, 25))), normalise_rows(
            random.standard_normal((100, 25))
        )
    dictionary = sparseup.load_model("patch").dictionaries[2]
    patches = extract_patches(
        np.float32(load_photograph()[..., 1:2]), make_corner_grid(range(0, 90, 15), range(0, 90, 18)), 5
    )
    return normalise_rows(patches @ dictionary.analysis), dictionary.atoms


@pytest.mark.parametrize("count", [1, 3, 8])
def test_omp_agrees_with_scikit_learn(problem, count):
    signals, atoms = problem
    expected = orthogonal_mp(atoms.T.astype(float), signals.T.astype(float), n_nonzero_coefs=count).T
    np.testing.assert_allclose(
        solve_dense(signals, atoms, name="omp", atoms_per_patch=count), expected, atol=1e-4
    )


@pytest.mark.parametrize(("length", "count"), [(9, 40), (25, 300)])
@given(st.sampled_from([3, 0.1, 0.01]), st.sampled_from([0.4, 1, 5]), st.integers(0, 999))
def test_omp_takes_the_best_atom_however_close_the_next(length, count, spread, norm, seed):
    """Atoms in a narrow cone have correlations that int16 cannot distinguish, and coefficients that overflow it."""
    random = np.random.default_rng(seed)
    atoms = norm * normalise_rows(1 + spread * random.standard_normal((count, length)))
    signals = 7 * normalise_rows(random.standard_normal((26, length)))
    codes = Dictionary(atoms).encode(signals, Solver("omp", 4))
    assert (codes.counts == 4).all()
    for signal, indices, values in zip(np.float64(signals), codes.indices, codes.values, strict=True):
        residual, best = signal, 0
        for k, index in enumerate(indices):
            matches = np.abs(atoms @ residual)
            assert matches[index] > matches.max() - 3e-7 * norm * (7 + norm * np.abs(best).sum())
            chosen = np.float64(atoms[indices[: k + 1]])
            best = np.linalg.lstsq(chosen.T, signal)[0]
            residual = signal - best @ chosen
        np.testing.assert_allclose(values, best, atol=1e-4 * np.abs(best).max())


@pytest.mark.parametrize(
    ("name", "tolerance", "excess"),
    [("fista", 1e-5, 1e-5), ("ista", 1e-5, 1e-5), ("fista", Solver.tolerance, 1e-3)],
)
def test_l1_solvers_match_scikit_learns_objective(problem, name, tolerance, excess):
    signals, atoms = problem
    theirs = (
        Lasso(0.15 / 2 / 25, fit_intercept=False, tol=1e-8, max_iter=100_000)
        .fit(atoms.T.astype(float), signals.T)
        .coef_
    )
    ours = solve_dense(signals, atoms, name=name, tolerance=tolerance)
    actual, best = (
        reference.compute_lasso_objective(signals, codes, atoms, 0.15).sum() for codes in (ours, theirs)
    )
    assert actual == pytest.approx(best, rel=excess)


@given(st.integers(0, 999))
def test_a_planted_code_is_recovered(seed):
    random = np.random.default_rng(seed)
    atoms, planted = normalise_rows(random.standard_normal((41, 25))), np.zeros((1, 41))
    planted[0, random.permutation(41)[:3]] = [1, -0.4, 0.15]
    signals = np.float32(planted @ atoms)
    np.testing.assert_allclose(solve_dense(signals, atoms, name="omp", atoms_per_patch=6), planted, atol=1e-4)
    np.testing.assert_allclose(solve_dense(signals, atoms, penalty=0.002, tolerance=1e-4), planted, atol=0.01)


def test_omp_stops_at_repeated_and_dependent_atoms():
    basis = np.eye(25)
    atoms, signals = (
        normalise_rows(np.array([basis[0], basis[0], basis[1], basis[0] + basis[1]])),
        normalise_rows(np.ones((1, 25)) + basis[0]),
    )
    codes = Dictionary(atoms).encode(signals, Solver("omp", 4))
    assert codes.counts[0] == 2
    np.testing.assert_allclose((reference.to_dense(codes, 4) @ atoms)[0, :2], signals[0, :2], atol=1e-6)


@pytest.mark.parametrize("name", ["omp", "fista"])
def test_a_code_depends_on_its_signal_alone_and_zero_has_none(problem, name):
    signals, atoms = problem
    signals[7] = 0
    all_codes = solve_dense(signals, atoms, name=name)
    assert not all_codes[7].any()
    np.testing.assert_array_equal(solve_dense(signals[5:12], atoms, name=name), all_codes[5:12])
