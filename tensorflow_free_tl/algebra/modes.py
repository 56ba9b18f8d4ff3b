"""Unfoldings and mode products. Everything is in C order, as NumPy stores it."""

from collections.abc import Sequence
from math import prod
from typing import Any

from tensorflow_free_tl.algebra.arrays import Array, like, namespace


def unfold(tensor: Array, mode: int) -> Array:
    """Return the (size of mode, everything else) matrix; this copies unless mode is 0 or last."""
    xp = namespace(tensor)
    return xp.reshape(xp.moveaxis(tensor, mode, 0), (tensor.shape[mode], -1))


def around(tensor: Array, mode: int) -> Array:
    """View the tensor as (modes before, mode, modes after)."""
    shape = tensor.shape
    return namespace(tensor).reshape(
        tensor, (prod(shape[:mode]), shape[mode], prod(shape[mode + 1 :]))
    )


def mode_product(tensor: Array, matrix: Array, mode: int) -> Array:
    """Replace each fibre f along `mode` by ``matrix @ f``, without unfolding the tensor."""
    view = around(tensor, mode)
    product = view[:, :, 0] @ matrix.T if view.shape[2] == 1 else matrix @ view
    shape = (*tensor.shape[:mode], matrix.shape[0], *tensor.shape[mode + 1 :])
    return namespace(tensor).reshape(product, shape)


def mode_inner(left: Array, right: Array, mode: int) -> Array:
    """Return one unfolding along `mode` times the transpose of another."""
    a = around(left, mode)
    b = a if right is left else around(right, mode)
    before, size, after = a.shape
    if after == 1:
        return a[:, :, 0].T @ b[:, :, 0]
    if before > 1 and after >= max(16, 2 * min(size, b.shape[1])):
        return namespace(left).sum(a @ b.mT, axis=0)
    matrix = unfold(left, mode)
    return matrix @ (matrix if right is left else unfold(right, mode)).T


def mode_gram(tensor: Array, mode: int) -> Array:
    """Return the unfolding along `mode` times its own transpose."""
    return mode_inner(tensor, tensor, mode)


def project(tensor: Array, bases: Sequence[Any], modes: Sequence[int] | None = None) -> Array:
    """Return the coordinates in a basis of (size, width) for each mode, or for some `modes`.

    A basis that is None leaves its mode alone. Bases are brought to the tensor's type and device.
    """
    chosen = [m for m in (range(tensor.ndim) if modes is None else modes) if bases[m] is not None]
    # This order of products takes the fewest multiplications.
    for mode in sorted(chosen, key=lambda m: 1 / bases[m].shape[0] - 1 / bases[m].shape[1]):
        tensor = mode_product(tensor, like(bases[mode].T, tensor), mode)
    return tensor


def expand(core: Array, bases: Sequence[Any]) -> Array:
    """Return the tensor that has these coordinates; the reverse of `project`."""
    return project(core, [None if basis is None else basis.T for basis in bases])


def project_others(tensor: Array, bases: Sequence[Any], modes: Sequence[int]) -> list[Array]:
    """For each of `modes`, return the tensor projected along every other mode.

    Partial products are shared, so that only two are of full size however many modes there are.
    """

    def halves(partial: Array, free: Sequence[int]) -> list[Array]:
        if len(free) < 2:
            return [partial] * len(free)
        left, right = free[: len(free) // 2], free[len(free) // 2 :]
        first = halves(project(partial, bases, right), left)
        return first + halves(project(partial, bases, left), right)

    rest = [mode for mode in range(tensor.ndim) if mode not in modes]
    return halves(project(tensor, bases, rest), modes)


def squared_norm(tensor: Array) -> float:
    """Return the sum of squares, good to the last digits of float32 however large the tensor."""
    xp = namespace(tensor)
    flat = xp.reshape(tensor, (-1,))
    whole = flat.shape[0] // 2048 * 2048
    rows = xp.reshape(flat[:whole], (whole // 2048, 2048))
    total = float(xp.sum(xp.vecdot(rows, rows), dtype=xp.float64))
    return total + (float(flat[whole:] @ flat[whole:]) if whole < flat.shape[0] else 0.0)
