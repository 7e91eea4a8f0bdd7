"""Student's t distribution, which is not worth depending on SciPy for."""

import math

import numpy as np


def student_p_value(t: float, freedom: int) -> float:
    """The chance of a value at least as far from 0 as `t`."""
    return float(np.interp(math.atan(abs(t) / math.sqrt(freedom)), *_tails(freedom)))


def student_factor(freedom: int, p_value: float) -> float:
    """The `t` that has this p-value."""
    angles, tails = _tails(freedom)
    return math.sqrt(freedom) * math.tan(np.interp(-p_value, -tails, angles))


def _tails(freedom: int) -> tuple[np.ndarray, np.ndarray]:
    # With t = sqrt(freedom) * tan(angle), the density of the angle is a power of its cosine.
    angles = np.linspace(0, math.pi / 2, 20_001)
    areas = np.cos((angles[1:] + angles[:-1]) / 2) ** (freedom - 1)
    return angles, np.append(np.cumsum(areas[::-1])[::-1] / areas.sum(), 0)
