"""Alpha bleeding: replace the colours of transparent pixels, so that they do not show in the upscaled image."""

import numpy as np

from sparseup.kernels.compiler.kernel import kernel

MAX_DISTANCE = 32
"""How far colours are propagated, in pixels. Transparent pixels that are further away are zero."""


@kernel
def bleed_colours(
    pixels: np.ndarray,
    opacity: np.ndarray,
    wrap: bool,
    rounding: float,
    distances: np.ndarray,
    queue: np.ndarray,
    out: np.ndarray,
) -> None:
    """Give transparent and nearly transparent pixels the colour of their more opaque neighbours.

    A pixel with under a quarter of the opacity of a neighbour moves towards the opacity-weighted mean of its 3x3
    neighbourhood. Then a breadth-first search gives each transparent pixel the mean of its neighbours that are
    closer to an opaque one.

    `pixels` is (height, width, channel), and `out` a copy of it with the transparent pixels zeroed. `opacity` is
    (height, width) uint8, `distances` has the same shape and is zero, and `queue` has an element for every
    transparent pixel. `rounding` is 0.5 for integer pixels.
    """
    height, width, channel_count = pixels.shape
    last_channel = channel_count - 1
    cursor = head = tail = 0
    while cursor < height * width or head < tail:
        if cursor < height * width:
            index = cursor
            cursor += 1
            if opacity.flat[index] >= 64:
                continue
        else:
            index = queue[head]
            head += 1
        y, x = index // width, index % width
        distance = distances[y, x] if head else 0
        total = max_weight = 0
        sum_0 = sum_1 = sum_2 = 0.0
        for j in range(y - 1, y + 2):
            v = j if 0 <= j < height else j % height if wrap else y
            for i in range(x - 1, x + 2):
                u = i if 0 <= i < width else i % width if wrap else x
                weight = 0
                if distance == 0:
                    weight = opacity[v, u]
                elif opacity[v, u] == 0:
                    if distances[v, u] == 0 and distance < MAX_DISTANCE:
                        distances[v, u] = distance + 1
                        queue[tail] = v * width + u
                        tail += 1
                    weight = 1 if 0 < distances[v, u] < distance else 0
                if weight:
                    source = out if distance else pixels
                    sum_0 += weight * np.float64(source[v, u, 0])
                    sum_1 += weight * np.float64(source[v, u, last_channel // 2])
                    sum_2 += weight * np.float64(source[v, u, last_channel])
                    total += weight
                    max_weight = max(max_weight, weight)
        if total == 0 or 4 * opacity[y, x] >= max_weight:
            continue
        own_weight = 4 * opacity[y, x] / max_weight
        for channel in range(channel_count):
            mean = (sum_0 if channel == 0 else sum_1 if channel == 1 else sum_2) / total
            out[y, x, channel] = (
                mean + own_weight * (pixels[y, x, channel] - mean) if own_weight else mean
            ) + rounding
        if distance == 0 and opacity[y, x] == 0:
            distances[y, x] = 1
            queue[tail] = index
            tail += 1
