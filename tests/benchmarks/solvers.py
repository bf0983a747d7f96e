"""Beside SPAMS and SPORCO.

python -m tests.benchmarks.solvers [coding] [end-to-end] [limited] [learning] [convolutional]
"""

import os
import subprocess
import sys
import time
from functools import partial

import numpy as np
import spams
from threadpoolctl import threadpool_limits

import sparseup
from sparseup.methods.patch import extract_patches, make_corner_grid
from sparseup.methods.solvers import Dictionary, Solver
from sparseup.runtime.thread_pool import ThreadPool
from sparseup.training import fista
from sparseup.training.patch import DictionaryLearner
from tests import reference
from tests.benchmarks.workload import (
    UPSCALE,
    make_patchwork,
    measure_command,
    run_parts,
    save_png,
    time_interleaved,
)
from tests.kernels.test_processors import TARGETS

THREADS = 2


def _extract_signals(plane, analysis, stride=1):
    """Return the patches that are not flat, at unit norm."""
    corners = make_corner_grid(*(range(0, side - 4, stride) for side in plane.shape))
    signals = extract_patches(np.float32(plane[..., None]), corners, 5) @ np.float32(analysis)
    norms = np.linalg.norm(signals, axis=1)
    return signals[norms > 1] / norms[norms > 1, None]


def _encode(atoms, signals, solver):
    with ThreadPool(THREADS) as pool:
        parts = np.array_split(signals, len(signals) // 2048 + 2)
        return list(pool.map(partial(Dictionary(atoms).encode, solver=solver), parts))


def _solve_spams_omp(atoms, signals):
    return spams.omp(np.asfortranarray(signals.T), np.asfortranarray(atoms.T), L=3, numThreads=THREADS)


def _solve_spams_lasso(atoms, signals, penalty):
    return spams.lasso(
        np.asfortranarray(signals.T), np.asfortranarray(atoms.T), lambda1=penalty / 2, numThreads=THREADS
    )


def _compute_objective(atoms, signals, codes=None):
    """Return the lasso objective at the paper's lambda, of our `codes`, or else of SPAMS's."""
    if codes is None:
        matrix = _solve_spams_lasso(atoms, signals, 0.15).T.toarray()
    else:
        matrix = np.vstack([reference.to_dense(part, len(atoms)) for part in codes])
    return reference.compute_lasso_objective(signals, matrix, atoms, 0.15).mean()


def benchmark_coding(scratch):
    """the same 5x5 patches over the shipped 1,024 atoms, on two threads"""
    dictionary = sparseup.load_model("patch").dictionaries[2]
    atoms, signals = (
        dictionary.atoms,
        _extract_signals(make_patchwork(768, 1152)[..., 1], dictionary.analysis, 4),
    )
    ours, theirs = time_interleaved(
        partial(_encode, atoms, signals, Solver("omp")), partial(_solve_spams_omp, atoms, signals), rounds=8
    )
    print(
        f"  OMP: {len(signals) / ours:,.0f} a second against {len(signals) / theirs:,.0f}: {theirs / ours:.1f}x"
    )
    signals = signals[::6].copy()
    ours, theirs = time_interleaved(
        partial(_encode, atoms, signals, Solver()),
        partial(_solve_spams_lasso, atoms, signals, 0.15),
        rounds=1,
    )
    excess = (
        _compute_objective(atoms, signals, _encode(atoms, signals, Solver()))
        / _compute_objective(atoms, signals)
        - 1
    )
    print(
        f"  FISTA: {len(signals) / ours:,.0f} a second against {len(signals) / theirs:,.0f}: {theirs / ours:.1f}x"
    )
    print(f"  its objective is {excess:.3%} above the lasso's")


def benchmark_end_to_end(scratch):
    """upscaling a grey image, against SPAMS's coding of its patches alone"""
    model = sparseup.load_model("patch")
    dictionary, plane = model.dictionaries[2], make_patchwork(1000, 1000)[..., 1].copy()
    crop = plane[200:600, 200:600].copy()
    signals = _extract_signals(crop, dictionary.analysis)
    (ours,) = time_interleaved(partial(sparseup.upscale, crop, model=model, threads=THREADS))
    for penalty in (0.15, model.solver_settings.penalty):
        start = time.perf_counter()
        _solve_spams_lasso(dictionary.atoms, signals, penalty)
        theirs = time.perf_counter() - start
        print(
            f"  400x400: {ours:.2f} s against {theirs:.2f} s for the lasso at {penalty}: {ours / theirs:.3f}"
        )
    _compare_command(scratch, 1000, 1000)


def _compare_command(scratch, height, width):
    dictionary, plane = (
        sparseup.load_model("patch").dictionaries[2],
        make_patchwork(height, width)[..., 1].copy(),
    )
    files = [save_png(scratch / "grey.png", plane), scratch / "out.png", "--overwrite"]
    arguments = [*UPSCALE, *files, "-m", "patch", "-j", THREADS, "--solver", "omp", "--atoms-per-patch", 3]
    signals, rounds = _extract_signals(plane, dictionary.analysis), []
    measure_command(*arguments)
    for _ in range(3):
        ours, start, cpu_seconds = (
            measure_command(*arguments),
            time.perf_counter(),
            time.process_time(),
        )
        _solve_spams_omp(dictionary.atoms, signals)
        theirs = time.perf_counter() - start, time.process_time() - cpu_seconds
        rounds.append([(ours.seconds, theirs[0]), (ours.processor_seconds, theirs[1])])
    for clock, (ours, theirs) in zip(("elapsed", "processor"), np.min(rounds, 0), strict=True):
        figures = f"{ours:.2f} s against {theirs:.2f} s: {theirs / ours:.1f}x"
        print(f"  the command on {width}x{height} with OMP, {clock} time: {figures}", flush=True)


def benchmark_limited(scratch):
    """the command with OMP against SPAMS's coding alone, with both limited to AVX2"""
    name, features, _ = TARGETS["avx2"]
    # SPAMS leaves its vector work to its own OpenBLAS.
    limits = {"NUMBA_CPU_NAME": name, "NUMBA_CPU_FEATURES": features, "OPENBLAS_CORETYPE": "Haswell"}
    script = f"""
from pathlib import Path
from tests.benchmarks import solvers
with solvers.threadpool_limits(1, "blas"):
    for size in ((1000, 1000), (540, 1920)):
        solvers._compare_command(Path({str(scratch)!r}), *size)
"""
    subprocess.run([sys.executable, "-c", script], env=os.environ | limits, check=True)


def benchmark_learning(scratch):
    """1,024 atoms from 80,000 mean-removed patches at lambda 0.15: time to the objective of one pass of trainDL"""
    random = np.random.default_rng(0)
    signals = random.permutation(_extract_signals(make_patchwork(1536, 1920)[..., 1], np.eye(25) - 1 / 25, 5))
    signals, held_out, first = signals[:80_000], signals[80_000:83_000], signals[:1024]
    start = time.perf_counter()
    options = {"lambda1": 0.075, "numThreads": THREADS, "batchsize": 512, "iter": 157, "verbose": False}
    atoms = spams.trainDL(np.asfortranarray(signals.T), D=np.asfortranarray(first.T), **options).T
    theirs, goal = time.perf_counter() - start, _compute_objective(atoms, held_out)
    DictionaryLearner(first.copy(), 0.15).update(signals[:100], 0)
    learner, ours = DictionaryLearner(first.copy(), 0.15), 0
    with ThreadPool(THREADS) as pool:
        for step in range(200):
            start = time.perf_counter()
            learner.update(signals[step % 40 * 2000 :][:2000], step, pool.map)
            ours += time.perf_counter() - start
            if (
                step % 10 == 9
                and (
                    objective := _compute_objective(
                        learner.atoms, held_out, _encode(learner.atoms, held_out, Solver())
                    )
                )
                <= goal
            ):
                break
    print(f"  {objective:.5f} in {ours:.1f} s against {goal:.5f} in {theirs:.1f} s: {theirs / ours:.1f}x")


def benchmark_convolutional(scratch):
    """the objective of FISTA and of SPORCO's ADMM, on one small problem"""
    from sporco.admm.cbpdn import ConvBPDN

    random = np.random.default_rng(0)
    filters, target = (
        random.standard_normal((3, 3, 8, 1), np.float32) / 3,
        np.zeros((1, 40, 40, 1), np.float32),
    )
    # SPORCO's convolutions wrap around. With a wide empty border, no code is near enough the edge to tell.
    target[0, 14:26, 14:26] = random.standard_normal((12, 12, 1))
    options = ConvBPDN.Options(
        {"MaxMainIter": 2000, "RelStopTol": 1e-7, "rho": 1.0, "AutoRho": {"Enabled": False}}
    )
    solver = ConvBPDN(
        np.float64(filters[::-1, ::-1, :, 0]), np.float64(target[0, ..., 0]), 0.1, options, dimK=0
    )
    solver.solve()
    decoder, target = fista.Decoder(filters), fista.pad_outputs(target)
    codes = fista.solve_fista(decoder, target, np.zeros((1, 40, 40, 8), np.float32), 0.1, 0, 3000)
    objective = np.square(decoder(codes) - target).sum() / 2 + 0.1 * np.abs(codes).sum()
    print(f"  {objective:.5f} against {solver.getitstat().ObjFun[-1]:.5f}")


if __name__ == "__main__":
    with threadpool_limits(1, "blas"):
        run_parts(
            [
                benchmark_coding,
                benchmark_end_to_end,
                benchmark_limited,
                benchmark_learning,
                benchmark_convolutional,
            ]
        )
