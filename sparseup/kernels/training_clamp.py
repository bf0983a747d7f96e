"""The coder's output clamps and their gradient, on one training patch."""

import numpy as np

from sparseup.kernels import clamp
from sparseup.kernels.compiler.kernel import run
from sparseup.kernels.compiler.vector import Array, Code


class PatchClamp:
    """The clamps for RGB patches of `size` pixels a side, a multiple of `clamp.LANES`.

    `phases` are float32 (3, phase, size, size).
    """

    def __init__(self, size: int) -> None:
        assert size % clamp.LANES == 0
        self._planes = np.zeros((1 << (size + 1).bit_length(), 3, size + 2), np.float32)
        self._bounds = np.empty((clamp.BOUND_ROWS, size + 2 * clamp.LANES), np.float32)
        self._size, self._clamp_plateaus = size, True

    def set_input(self, low_res: np.ndarray, clamp_plateaus: bool) -> None:
        """`low_res` is (size + 2, size + 2, 3): the patch with a border of one pixel."""
        self._planes[: self._size + 2] = low_res.swapaxes(1, 2)
        self._clamp_plateaus = clamp_plateaus

    def apply(self, phases: np.ndarray) -> np.ndarray:
        """Return the clamped `phases`."""
        out = np.empty_like(phases)
        run(_emit_clamp, (self._clamp_plateaus, False), self._planes, self._bounds, phases, out)
        return out

    def backpropagate(self, phases: np.ndarray, gradient: np.ndarray) -> None:
        """Convert `gradient` in place, from that of `apply(phases)` to that of `phases`."""
        run(_emit_clamp, (self._clamp_plateaus, True), self._planes, self._bounds, phases, gradient)


def _emit_clamp(
    code: Code, spec: tuple[bool, bool], planes: Array, bounds: Array, phases: Array, out: Array
) -> None:
    (clamp_plateaus, is_backward), (_, phase_count, height, width) = spec, phases.shape
    clamp.reset_value_bounds(code, planes, 3, bounds)
    with code.loop(height) as y:
        neighbourhood = clamp.Neighbourhood(code, planes, 3, y + 1, (code.make_constant(1), width + 1))
        if clamp_plateaus:
            clamp.compute_value_bounds(neighbourhood, bounds)
        clamp.compute_chroma_bounds(neighbourhood, bounds)
        with code.loop(phase_count) as phase, code.loop(width, step=clamp.LANES) as x:
            colours = [phases[colour, phase, y, x].load(clamp.LANES) for colour in range(3)]
            pointers = [out[colour, phase, y, x] for colour in range(3)]
            if is_backward:
                gradients = [pointer.load(clamp.LANES) for pointer in pointers]
                results = clamp.backpropagate_bounds(colours, gradients, bounds, x + 1)
            else:
                results = clamp.apply_bounds(colours, bounds, x + 1)
            for pointer, result in zip(pointers, results, strict=True):
                pointer.store(result)
