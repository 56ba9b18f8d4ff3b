"""Losses: a value, slope and curvature for each residual."""

from dataclasses import dataclass
from typing import ClassVar, TypeAlias

import numpy as np

from tensorflow_free_tl.algebra.arrays import Array, like, namespace


@dataclass(frozen=True)
class Terms:
    """Arrays of (models, samples). Slope and curvature are by the prediction.

    `values` are summed over the samples. "exact" is the loss itself, "smooth" is the function
    that slope and curvature belong to, and "compared" is the one that the previous point had.
    "gap" bounds how much smoothing can cost.
    """

    values: dict[str, Array]
    slope: Array
    curvature: Array


@dataclass(frozen=True)
class Squared:
    """``r**2``."""

    degree: ClassVar[int] = 2
    quadratic: ClassVar[bool] = True

    def terms(self, residuals: list[Array], widths: np.ndarray) -> Terms:
        """Return the terms at ``residuals[0]``."""
        residual = residuals[0]
        return Terms({"exact": residual * residual}, -2 * residual, like([[2.0]], residual))


@dataclass(frozen=True)
class Insensitive:
    """``max(0, |r| - epsilon)``, with both kinks rounded by ``sqrt(t**2 + h**2)``."""

    degree: ClassVar[int] = 1
    quadratic: ClassVar[bool] = False

    def terms(self, residuals: list[Array], widths: np.ndarray) -> Terms:
        """Return the terms at ``residuals[0]``, reached from the point with ``residuals[1]``.

        `widths` is (models, 3): epsilon, h, and the previous point's h.
        """
        residual, previous = residuals
        xp = namespace(residual)
        epsilon, h, previous_h = (like(widths[:, i, None], residual) for i in range(3))
        kinks = xp.stack([epsilon, -epsilon])
        t, before = residual - kinks, previous - kinks
        square, size = t * t, xp.abs(t)
        rounded = xp.sqrt(square + h * h)
        sign = t / rounded
        # Newton's curvature all but vanishes away from a kink, so its steps overshoot. As in
        # primal-dual methods, one factor of sign is replaced by an estimate that lags behind.
        spread = before * before + previous_h * previous_h
        dual = (before + (t - before) * (previous_h * previous_h) / spread) / xp.sqrt(spread)
        dual = xp.clip(dual, -1.0, 1.0)
        both = {
            "smooth": h * h / (rounded + size),
            "compared": previous_h * previous_h / (xp.sqrt(square + previous_h**2) + size),
            "gap": size - t * sign,
        }
        # Summing only the excess over the exact loss keeps tiny objectives free of cancellation.
        exact = xp.clip(xp.abs(residual) - epsilon, 0.0, None)
        values = {name: _mean(value) for name, value in both.items()} | {"exact": exact}
        return Terms(values, -_mean(sign), _mean((1 - dual * sign) / rounded))


def _mean(pair: Array) -> Array:
    return 0.5 * (pair[0, ...] + pair[1, ...])


Loss: TypeAlias = Squared | Insensitive
