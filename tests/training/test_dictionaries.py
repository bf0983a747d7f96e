from dataclasses import replace

import numpy as np

import sparseup
from sparseup.image.resample import downscale
from sparseup.methods.patch import extract_patches, make_corner_grid
from sparseup.methods.solvers import Solver
from sparseup.training import regression
from sparseup.training.patch import DictionaryLearner
from tests import reference
from tests.samples import load_photograph


def normalise_rows(rows):
    return np.float32(rows / np.linalg.norm(rows, axis=1, keepdims=True))


def test_planted_atoms_are_learned_even_from_a_start_of_dead_ones():
    random = np.random.default_rng(0)
    planted = normalise_rows(random.standard_normal((16, 25)))
    learner = DictionaryLearner(normalise_rows(np.tile(np.linalg.svd(planted)[2][-1], (32, 1))), penalty=0.3)
    for step in range(40):
        codes = random.standard_normal((400, 16)) * (random.random((400, 16)).argsort(1) < 2)
        learner.update(normalise_rows(codes @ planted), step)
    assert np.abs(planted @ learner.atoms.T).max(1).min() > 0.98
    np.testing.assert_allclose(np.linalg.norm(learner.atoms, axis=1), 1, atol=1e-5)


def make_coded_examples():
    shipped, high_res = (
        sparseup.load_model("patch").dictionaries[2],
        np.float32(load_photograph(size=128)[..., 1:2] / 255),
    )
    dictionary = replace(shipped, atoms=shipped.atoms[:32], linear=np.full((25, 100), 1 / 25, np.float32))
    corners = make_corner_grid(range(60), range(60))
    low_res, high_res = (
        extract_patches(downscale(high_res, 2), corners, 5),
        extract_patches(high_res, corners * 2, 10),
    )
    examples = regression.Examples(
        *(patches - low_res.mean(1, keepdims=True) for patches in (low_res, high_res))
    )
    return dictionary, regression.CodedExamples(examples, *dictionary.encode(examples.low_res, Solver()))


def test_high_res_dictionary_is_the_pseudo_inverse_solution(monkeypatch):
    monkeypatch.setattr(regression, "_RIDGE", 0)
    dictionary, coded = make_coded_examples()
    expected = np.linalg.pinv(reference.to_dense(coded.codes, 32)) @ (
        coded.examples.high_res / coded.norms[:, None]
    )
    np.testing.assert_allclose(
        regression.fit_high_res_atoms(dictionary, lambda: [coded], plain=True, ssim=False).large_atoms,
        expected,
        atol=1e-4,
    )


def test_fitting_for_ssim_raises_it():
    dictionary, coded = make_coded_examples()
    codes, high_res, scores = (
        reference.to_dense(coded.codes, 32) * coded.norms[:, None],
        coded.examples.high_res,
        [],
    )
    for ssim in (False, True):
        reconstructed = (
            codes
            @ regression.fit_high_res_atoms(dictionary, lambda: [coded], plain=True, ssim=ssim).large_atoms
        )
        scores.append(
            np.mean(
                (2 * (reconstructed * high_res).mean(1) + 0.03**2)
                / ((reconstructed**2 + high_res**2).mean(1) + 0.03**2)
            )
        )
    assert scores[1] > scores[0] + 0.002
