"""Projects samples on CP factors, which gives the design matrix of every mode at once."""

from math import prod

import numpy as np
from array_api_compat import device

from tensorflow_free_tl.algebra.arrays import Array, like, namespace
from tensorflow_free_tl.algebra.cp import Shape, by_mode, halfway, khatri_rao, spans

# Up to this many cells, one product with the whole Jacobian beats a product per mode.
_FEW_CELLS = 100
# From this many components on, copying small samples into each mode's order pays for itself.
_MANY_COMPONENTS, _SMALL_SAMPLE = 24, 1024


class Projector:
    """Takes samples of (n, cells), on which `n_components` will be projected in all."""

    def __init__(self, samples: Array, shape: Shape, n_components: int) -> None:
        self.samples, self.shape, self.unfolded = samples, shape, []
        if len(shape) > 1 and n_components >= _MANY_COMPONENTS and prod(shape) <= _SMALL_SAMPLE:
            xp, n = namespace(samples), samples.shape[0]
            cube, modes = xp.reshape(samples, (n, *shape)), range(1, len(shape) + 1)
            for mode, size in zip(modes, shape, strict=True):
                order = (*(other for other in modes if other != mode), mode, 0)
                self.unfolded.append(xp.reshape(xp.permute_dims(cube, order), (-1, size * n)))

    def design(self, factors: Array, wanted: Shape | None = None) -> Array:
        """Return the derivative of each sample's inner product with each tensor, by its factors.

        The result is (models, components * entries, n), with the entries of the `wanted` modes
        or else of all.
        """
        samples, shape = self.samples, self.shape
        xp, n_models, n = namespace(samples), factors.shape[0], samples.shape[0]
        if len(shape) == 1:
            return xp.concat([samples[None, ...]] * n_models, axis=0).mT
        wanted = wanted or tuple(range(len(shape)))
        modes = by_mode(xp.reshape(factors, (-1, factors.shape[2])), shape)
        parts = (self._by_unfoldings if self.unfolded else self._by_halves)(modes, wanted)
        sizes = tuple(shape[mode] for mode in wanted)
        size = (modes[0].shape[0], sum(sizes), n)
        result = xp.empty(size, dtype=samples.dtype, device=device(samples))
        for span, part in zip(spans(sizes), parts, strict=True):
            result[:, span, :] = part
        return xp.reshape(result, (n_models, -1, n))

    def _by_unfoldings(self, modes: list[Array], wanted: Shape) -> list[Array]:
        return [
            namespace(self.samples).reshape(
                khatri_rao(modes[:mode] + modes[mode + 1 :]) @ self.unfolded[mode],
                (*modes[mode].shape, -1),
            )
            for mode in wanted
        ]

    def _by_halves(self, modes: list[Array], wanted: Shape) -> list[Array]:
        """Whatever the number of modes, the samples enter only two products, and are not copied."""
        cut, xp, n = halfway(self.shape), namespace(self.samples), self.samples.shape[0]
        view = xp.reshape(self.samples, (n, prod(self.shape[:cut]), -1))
        parts: dict[int, Array] = {}
        if min(wanted) < cut:
            on_left = khatri_rao(modes[cut:]) @ xp.reshape(view, (-1, view.shape[2])).T
            on_left = xp.reshape(on_left, (-1, *view.shape[:2]))
            parts.update(enumerate(_mode_designs(on_left, modes[:cut])))
        if max(wanted) >= cut:
            on_right = xp.permute_dims(khatri_rao(modes[:cut]) @ view, (1, 0, 2))
            parts.update(enumerate(_mode_designs(on_right, modes[cut:]), cut))
        return [parts[mode] for mode in wanted]


def _mode_designs(partial: Array, modes: list[Array]) -> list[Array]:
    """Go from (components, n, cells of these modes) to each one's (components, size, n)."""
    if len(modes) == 1:
        return [partial.mT]
    xp = namespace(partial)
    if partial.shape[2] <= _FEW_CELLS:
        return _split(_jacobian(modes) @ partial.mT, modes)
    first, rest = modes[0], khatri_rao(modes[1:])
    view = xp.reshape(partial, (*partial.shape[:2], first.shape[1], rest.shape[1]))
    on_first = (view @ rest[:, None, :, None])[..., 0]
    return [on_first.mT, *_mode_designs((first[:, None, None, :] @ view)[..., 0, :], modes[1:])]


def _split(designs: Array, modes: list[Array]) -> list[Array]:
    return [designs[:, span, :] for span in spans(tuple(mode.shape[1] for mode in modes))]


def _jacobian(modes: list[Array]) -> Array:
    """Return the derivative of the vectors' outer product, as (components, entries, cells)."""
    rows = []
    for mode, vector in enumerate(modes):
        vectors = [other[:, None, :] for other in modes]
        vectors[mode] = like(np.eye(vector.shape[1]), vector)[None, ...]
        rows.append(khatri_rao(vectors))
    return namespace(modes[0]).concat(rows, axis=1)
